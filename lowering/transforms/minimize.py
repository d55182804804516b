"""A loss as one step of training: `(inputs, weights, state) -> (outputs, new weights, new state)`."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOATS, INT32, Array, DType, read_type
from ...dialects.core.schema import widen
from ...dialects.core.tensor import Tensor
from ...dialects.errors import need, printable
from ...dialects.ir.functions import FunctionEditor
from ...dialects.ir.signature import Argument, Signature
from ...dialects.shapes.dims import Shape, is_static, static
from .autodiff import differentiate
from .optimizers import Optimizer
from .seeds import draws_numbers

LEARNING_RATE = "learning_rate"
NEXT_SEED = "next_seed"  # the seed of the next step. It is a buffer, so that a saved step resumes where it was


def minimize(
    func: FuncOp, optimizer: Optimizer, wrt: Sequence[str] | None, clip_norm: float | None
) -> dict[str, Array]:
    """Make `func` also return its weights after one step, as updates. Return the first values of the new buffers.

    The loss is the first floating-point output.
    """
    signature = Signature.read(func)
    _differentiate(func, signature, wrt)
    with FunctionEditor(func) as editor:
        results = editor.emitter.rewrite(editor.inputs)
        buffers = _Buffers(editor)
        weights = {argument.name: x for argument, x in zip(editor.signature.arguments, editor.inputs, strict=True)}
        updates = {name: results[position] for position, name in signature.updates.items()}
        # As in Paddle, a weight that gets no gradient does not decay either.
        gradients = {
            name: widen(results[position])
            for position, name in editor.signature.gradients.items()
            if not _is_zero(results[position])
        }
        need(gradients, "the loss depends on none of the weights that are to be trained")
        if clip_norm is not None:
            gradients = _clipped(gradients, clip_norm)
        dtype = np.result_type(*(gradient.dtype for gradient in gradients.values()))
        rate = optimizer.learning_rate
        rate = buffers.add(LEARNING_RATE, (), dtype, rate() if callable(rate) else rate)
        for name, gradient in gradients.items():
            weight = updates.get(name, weights[name])
            state = _State(buffers, name, gradient.dtype)
            updates[name] = optimizer.step(name, widen(weight), gradient, rate, state).astype(weight.dtype)
        if draws_numbers(func):
            seed = buffers.add(NEXT_SEED, (), INT32, 0)
            buffers.updates[NEXT_SEED] = seed + 1
        updates |= buffers.updates
        left_out = {*signature.updates, *editor.signature.gradients}
        outputs = [x for position, x in enumerate(results) if position not in left_out]
        editor.signature.gradients = {}
        editor.signature.updates = dict(enumerate(updates, len(outputs)))
        editor.finish([*outputs, *updates.values()])
    return buffers.arrays


def _differentiate(func: FuncOp, signature: Signature, wrt: Sequence[str] | None) -> None:
    if wrt is None:
        wrt = [each.name for each in signature.weights if each.role == "parameter" and each.dtype in FLOATS]
    need(wrt, "the loss has no trainable weights; minimize trains those of a program that was loaded or called")
    for argument in signature.inputs:
        need(argument.name not in wrt, f"wrt: {argument} is an input, and only weights can be trained")
    types = enumerate(map(read_type, func.function_type.outputs))
    floating = [position for position, (_, dtype) in types if dtype in FLOATS and position not in signature.updates]
    need(floating, "the program has no floating-point output to be the loss")
    differentiate(func, wrt, scalar_loss=True, loss=floating[0])


def _is_zero(gradient: Tensor) -> bool:
    return gradient.source is not None and gradient.source.op is pd.full and gradient.source.args["value"] == 0


def _clipped(gradients: dict[str, Tensor], limit: float) -> dict[str, Tensor]:
    """Scale all gradients alike, so that their joint Euclidean norm is at most `limit`."""
    dtype = np.result_type(*(gradient.dtype for gradient in gradients.values()))
    norm = pd.sqrt(pd.add_n([(g * g).sum().astype(dtype) for g in gradients.values()]))
    scale = limit / pd.maximum(norm, limit)
    return {name: g * scale.astype(g.dtype) for name, g in gradients.items()}


class _Buffers:
    """The arguments that are added to the function, with their first values and their updates."""

    def __init__(self, editor: FunctionEditor):
        self.editor = editor
        self.taken = {argument.name for argument in editor.signature.arguments}
        self.tensors: dict[str, Tensor] = {}
        self.arrays: dict[str, Array] = {}
        self.updates: dict[str, Tensor] = {}

    def add(self, name: str, shape: Shape, dtype: DType, initial: float) -> Tensor:
        if name not in self.tensors:
            need(name not in self.taken, f"the program has a {printable(name)!r} already; is it a training step?")
            need(is_static(shape), f"{printable(name)} needs a weight whose sizes are fixed")
            argument = Argument(name, shape, dtype, "buffer")
            self.tensors[name] = self.editor.add_argument(len(self.editor.signature.arguments), argument)
            self.arrays[name] = np.full(static(*shape), initial, dtype)
        return self.tensors[name]


class _State:
    """The buffers of the weight `w` are named as `w.moment1` is, and those that are shared as `beta1_pow`."""

    def __init__(self, buffers: _Buffers, weight: str, dtype: DType):
        self.buffers = buffers
        self.weight = weight
        self.dtype = dtype
        self.names: dict[Tensor, str] = {}

    def read(self, name: str, shape: Shape, initial: float = 0.0, *, shared: bool = False) -> Tensor:
        if not shared:
            name = f"{self.weight}.{name}"
        elif self.dtype != FLOAT32:
            name = f"{name}.{self.dtype}"
        tensor = self.buffers.add(name, shape, self.dtype, initial)
        self.names[tensor] = name
        return tensor

    def write(self, old: Tensor, new: Tensor) -> None:
        self.buffers.updates.setdefault(self.names[old], new)
