"""Reverse-mode differentiation: one walk back over the function, which adds a grad op for each op on the way."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from xdsl.dialects.func import FuncOp

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import Handler, current
from ...dialects.core.schema import Call
from ...dialects.core.tape import Tape, pull_back
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies
from ...dialects.errors import Error, need, suggest
from ...dialects.ir.emitter import map_bodies
from ...dialects.ir.functions import FunctionEditor
from ...dialects.ir.signature import Argument, unique, unnamed_dim
from ...dialects.shapes.dims import depends_on_data
from ..rules.rule import Rule
from ..rules.rulebook import Rulebook
from .cut_off import warn_if_cut_off


class HigherOrderTape(Tape):
    """Grad ops have no grad ops of their own, so it records the ops that their rules give."""

    def __init__(self, inner: Handler, rulebook: Rulebook | None = None):
        super().__init__(inner)
        self.rulebook = rulebook or Rulebook()

    def emit(self, call: Call) -> list[Tensor]:
        if isinstance(call.op, GradOp):
            return self.rulebook.gradients(call.op, call)
        if call.op.has(HasBodies):
            call = map_bodies(call, lambda: HigherOrderTape(current(), self.rulebook))
        return super().emit(call)


def differentiate(
    func: FuncOp,
    wrt: Sequence[str] | None = None,
    rules: Sequence[Rule] = (),
    *,
    scalar_loss: bool = False,
    loss: int | None = None,
) -> None:
    """Turn `(*inputs) -> (*outputs)` into `(*inputs, *cotangents) -> (*outputs, *gradients)`.

    A scalar loss takes no cotangent: it is 1. `loss` is its position, where other outputs are floating point too.
    """
    with FunctionEditor(func) as editor:
        signature = editor.signature
        signature.need_slopes()
        names = targets_of(signature.arguments, wrt)
        warn_if_cut_off(func, signature, names)
        primals = {argument.name: x for argument, x in zip(signature.arguments, editor.inputs, strict=True)}
        with HigherOrderTape(editor.emitter, Rulebook(rules)) as tape:
            outputs = editor.emitter.rewrite(editor.inputs)
        signature.arguments = [argument.for_next_transformation() for argument in signature.arguments]
        signature.gradients = dict(enumerate(names, len(outputs)))
        signature.saved = ()
        losses = {i: out for i, out in enumerate(outputs) if out.dtype in FLOATS and i not in signature.updates}
        if scalar_loss:
            out = outputs[loss_position({i: x for i, x in enumerate(outputs) if i not in signature.updates}, loss)]
            seeds = [(out, pd.full(out.shape, 1, out.dtype))]
        else:
            seeds = [(out, _add_cotangent(editor, f"out{index}_grad", out)) for index, out in losses.items()]
        editor.finish([*outputs, *pull_back(tape.steps, seeds, [primals[name] for name in names])])


def loss_position(outputs: Mapping[int, Tensor], loss: int | None) -> int:
    floating = [position for position, out in outputs.items() if out.dtype in FLOATS]
    if loss is None:
        advice = "choose it with value_and_grad(loss=), or use vjp"
        need(len(floating) == 1, f"a loss is the one floating-point output, and there are {len(floating)}; {advice}")
        loss = floating[0]
    need(type(loss) is int and loss in floating, f"loss must be the position of a floating-point output: {floating}")
    need(outputs[loss].size == 1, f"a loss must be a scalar, not {outputs[loss]}; use vjp")
    return loss


def targets_of(arguments: Sequence[Argument], wrt: Sequence[str] | None) -> list[str]:
    floating = {argument.name: argument for argument in arguments if argument.dtype in FLOATS}
    if wrt is None:
        wrt = [name for name, argument in floating.items() if argument.role != "buffer"]
    for name in wrt:
        if not isinstance(name, str) or name not in floating:
            match = [argument for argument in arguments if argument.name == name]
            if match:
                why = f"{match[0]} is not floating point"
            else:
                why = f"there is no input or parameter named {name!r}"
            raise Error(f"wrt: {why}; {suggest(name, floating)}")
    for first, second in pairwise(sorted(wrt)):
        need(first != second, f"wrt names {first!r} twice")
    need(wrt, "there is nothing to differentiate with respect to: it takes a floating-point input or parameter")
    return list(wrt)


def _add_cotangent(editor: FunctionEditor, name: str, primal: Tensor) -> Tensor:
    """A cotangent has the dims of its primal. The call checks that, and ops check the dims that depend on data."""
    name = unique(name, (argument.name for argument in editor.signature.arguments))
    shape = tuple(unnamed_dim(name, axis) if depends_on_data(dim) else dim for axis, dim in enumerate(primal.shape))
    cotangent = editor.add_argument(len(editor.signature.inputs), Argument(name, shape, primal.dtype, "cotangent"))
    if shape == primal.shape:
        return cotangent
    return pd.reshape(cotangent, primal.shape)
