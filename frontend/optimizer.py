"""An optimizer's step as one compiled call.

Paddle's own Python still decides each weight's state, rate and decay, at every step. The kernels that it then asks for
are collected in place of being run, and become one program together with the clipping and the regularizers.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import nn, optimizer, regularizer

from ..api.compiling import compile
from ..api.program import Program
from ..api.tracing import InputSpec, trace
from ..dialects import pd
from ..dialects.core.dtypes import Array, DType
from ..dialects.core.tensor import Tensor
from ..dialects.errors import need
from .graph.autograd import before_writing
from .report import Report
from .tensors import View, as_array
from .workarounds import replacing

MAX_COMPILATIONS = 8
_OPTIMIZERS = (optimizer.SGD, optimizer.Momentum, optimizer.Adam, optimizer.AdamW, optimizer.Lamb)
_CLIPS = (type(None), nn.ClipGradByGlobalNorm, nn.ClipGradByNorm, nn.ClipGradByValue)
_REGULARIZERS = (type(None), regularizer.L1Decay, regularizer.L2Decay)
_ADAM = "param grad learning_rate moment1 moment2 moment2_max beta1_pow beta2_pow master_param skip_update"
# The arguments of Paddle's kernels, by the names that our ops give them. Ours lack those named `_`.
_KERNELS = {
    "sgd_": "param learning_rate grad master_param multi_precision",
    "momentum_": "param grad velocity learning_rate master_param mu use_nesterov regularization_method "
    "regularization_coeff multi_precision rescale_grad",
    "adam_": f"{_ADAM} beta1 beta2 epsilon _ _ multi_precision use_global_beta_pow amsgrad",
    "adamw_": f"{_ADAM} beta1 beta2 epsilon lr_ratio coeff with_decay _ _ multi_precision use_global_beta_pow amsgrad",
    "lamb_": "param grad learning_rate moment1 moment2 beta1_pow beta2_pow master_param skip_update weight_decay "
    "beta1 beta2 epsilon always_adapt multi_precision",
}
_ORIGINALS = {name: getattr(paddle._C_ops, name) for name in _KERNELS}
_NAMES = {kernel: names.split() for kernel, names in _KERNELS.items()}
_SCALARS = ("learning_rate", "beta1_pow", "beta2_pow")


class Update(NamedTuple):
    """What the program does for one weight."""

    kernel: str
    tensors: tuple[tuple[str, DType], ...]
    options: tuple[tuple[str, object], ...]
    is_clipped: bool
    decay: tuple[type, float] | None

    @property
    def op(self) -> Any:
        return getattr(pd, self.kernel.removesuffix("_"))

    @property
    def written(self) -> list[str]:
        return [name for name, _ in self.tensors if name not in ("grad", "learning_rate")]


Clip = tuple[type, float, float] | None


def convert_optimizer(converted: optimizer.Optimizer, *, full_graph: bool, threads: int | None) -> optimizer.Optimizer:
    """Replace the method behind `step` and `minimize`, which `GradScaler` also comes to."""
    converted._apply_optimize = step = CompiledStep(converted, full_graph, threads)
    if type(converted) not in _OPTIMIZERS:
        step.stays_eager(f"only {', '.join(each.__name__ for each in _OPTIMIZERS)} are compiled")
    return converted


class CompiledStep:
    def __init__(self, owner: optimizer.Optimizer, full_graph: bool, threads: int | None):
        self.owner = owner
        self.full_graph = full_graph
        self.threads = threads
        self.report = Report()
        self._programs: dict[object, tuple[Program, list[list[str]]]] = {}
        self._views: dict[tuple[int, str], View] = defaultdict(View)  # by a weight's id, and the name of a state

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return CompiledStep, (self.owner, self.full_graph, self.threads)

    def stays_eager(self, reason: str) -> None:
        name = f"{type(self.owner).__name__}.step"
        need(not self.full_graph, f"to_static cannot compile {name}: {reason}")
        self.report.eager[name] = reason

    def __call__(self, loss: object, startup_program: object, params_grads: Any, param_group_idx: int = 0) -> object:
        owner = self.owner
        is_group = isinstance(params_grads, dict)
        pairs = params_grads["params"] if is_group else params_grads
        clip = params_grads["grad_clip"] if is_group else owner._grad_clip
        eager = partial(type(owner)._apply_optimize, owner, loss, startup_program, params_grads, param_group_idx)
        if type(owner) not in _OPTIMIZERS or not pairs or not paddle.in_dynamic_mode():
            return eager()
        decays = [self._regularizer(weight) for weight, _ in pairs]
        if reason := self._obstacle(pairs, clip, decays):
            self.stays_eager(reason)
            return eager()
        calls = self._collected(params_grads, param_group_idx)
        if not calls:  # `GradScaler` has found an infinity
            return []
        by_weight = {id(weight): decay for (weight, _), decay in zip(pairs, decays, strict=True)}
        updates: list[Update] = []
        arrays: list[dict[str, Array]] = []
        for kernel, args in calls:
            update, named = self._update(kernel, args, by_weight[id(args[0])])
            updates.append(update)
            arrays.append(named)
        key = (tuple(updates), _clip_of(clip))
        if key not in self._programs:
            if len(self._programs) >= MAX_COMPILATIONS:
                self.stays_eager("its settings, or the weights that have gradients, keep changing")
                return eager()
            self._programs[key] = compile(_program(*key), threads=self.threads), [each.written for each in updates]
            self.report.compilations += 1
        before_writing(*(weight for weight, _ in pairs))
        self._run(*self._programs[key], updates, arrays)
        return []

    def _run(
        self, program: Program, written: list[list[str]], updates: list[Update], arrays: list[dict[str, Array]]
    ) -> None:
        shrink, *results = program(*(array for named in arrays for array in named.values()))
        targets = (named[name] for named, names in zip(arrays, written, strict=True) for name in names)
        for target, result in zip(targets, results, strict=True):
            target[...] = result
        if shrink != 1:  # Paddle clips by the global norm in place, where a script may see it
            for update, named in zip(updates, arrays, strict=True):
                if update.is_clipped:
                    named["grad"] *= shrink.astype(named["grad"].dtype)

    def _regularizer(self, weight: paddle.Tensor) -> Any:
        own = getattr(weight, "regularizer", None)
        if type(self.owner) is optimizer.Momentum and isinstance(own, regularizer.L2Decay):
            return None  # its kernel does that
        return own or self.owner.regularization

    def _obstacle(self, pairs: Sequence[Any], clip: object, decays: Sequence[object]) -> str | None:
        if type(clip) not in _CLIPS or any(type(each) not in _REGULARIZERS for each in decays):
            return "it has a clip or a regularizer of the user's own"
        if self.owner._use_multi_tensor:
            return "it has use_multi_tensor"
        if len({id(weight) for weight, _ in pairs}) < len(pairs):
            return "it lists a weight twice"
        for weight, gradient in pairs:
            if gradient is None or not gradient.is_dense() or not gradient._is_initialized():
                return "a gradient is sparse or empty"
            if not (weight.is_contiguous() and gradient.is_contiguous() and weight.place.is_cpu_place()):
                return "a weight is not contiguous, or not on the CPU"
            if weight.is_complex():
                return "a weight is complex"
        return None

    def _collected(self, params_grads: object, group: int) -> list[tuple[str, tuple[Any, ...]]]:
        calls: list[tuple[str, tuple[Any, ...]]] = []
        thread = threading.get_ident()

        def collect(kernel: str, *args: object) -> object:
            if threading.get_ident() != thread:
                return _ORIGINALS[kernel](*args)
            calls.append((kernel, args))
            return (None,) * 7  # as many results as Adam's unpacks

        with replacing(paddle._C_ops, {kernel: partial(collect, kernel) for kernel in _KERNELS}):
            self.owner._create_optimization_pass(params_grads, param_group_idx=group)
        return calls

    def _update(self, kernel: str, args: Sequence[Any], decay: Any) -> tuple[Update, dict[str, Array]]:
        arrays: dict[str, Array] = {}
        options: list[tuple[str, object]] = []
        for name, value in zip(_NAMES[kernel], args, strict=True):
            if isinstance(value, paddle.Tensor):
                if name in ("beta1", "beta2", "epsilon", "coeff"):
                    options.append((name, value.item()))
                else:
                    view = as_array if name in ("grad", "learning_rate") else self._views[id(args[0]), name]
                    arrays[name] = view(value).reshape(-1)
            elif name != "_":
                options.append((name, value))
        tensors = tuple([(name, array.dtype) for name, array in arrays.items()])
        is_clipped = getattr(args[0], "need_clip", True) is not False
        return Update(kernel, tensors, tuple(options), is_clipped, decay and (type(decay), decay._coeff)), arrays


def _clip_of(clip: Any) -> Clip:
    if clip is None:
        return None
    if type(clip) is nn.ClipGradByValue:
        return type(clip), clip.min, clip.max
    return type(clip), 0, clip.clip_norm


def _program(updates: Sequence[Update], clip: Clip) -> Program:
    """Return the program from each update's tensors to the global clip's factor, and then all that they write."""
    specs = [
        InputSpec([1 if name in _SCALARS else f"n{place}"], dtype)
        for place, update in enumerate(updates)
        for name, dtype in update.tensors
    ]

    def step(*inputs: Tensor) -> list[Tensor]:
        rest = iter(inputs)
        operands = [{name: next(rest) for name, _ in update.tensors} for update in updates]
        results = [_clip([each for update, each in zip(updates, operands, strict=True) if update.is_clipped], clip)]
        for update, named in zip(updates, operands, strict=True):
            if update.decay:
                kind, coefficient = update.decay
                weight = named["param"] if kind is regularizer.L2Decay else pd.sign(named["param"])
                named["grad"] = named["grad"] + (coefficient * weight).astype(named["grad"].dtype)
            new = dict(zip(update.op.results, update.op(**named, **dict(update.options)), strict=True))
            results += [new[f"{name}_out"].astype(named[name].dtype) for name in update.written]
        return results

    return trace(step, specs)


def _clip(operands: list[dict[str, Tensor]], clip: Clip) -> Tensor:
    """Replace each gradient with its clipped one, and return the factor of a clip by the global norm."""
    shrink = pd.full((), 1, "float32")
    if clip is None or not operands:
        return shrink
    kind, low, high = clip
    if kind is nn.ClipGradByGlobalNorm:
        dtype = np.result_type("float32", *(each["grad"].dtype for each in operands if each["grad"].dtype.itemsize > 2))
        gradients = [each["grad"].astype(dtype) for each in operands]
        norm = pd.sqrt(pd.add_n([pd.sum(g * g) for g in gradients]))
        shrink = high / pd.maximum(norm, high)
    for each in operands:
        g = each["grad"]
        if kind is nn.ClipGradByValue:
            each["grad"] = pd.clip(g, low, high)
        elif kind is nn.ClipGradByNorm:
            each["grad"] = pd.clip_by_norm(g, high)
        else:
            each["grad"] = g * shrink.astype(g.dtype)
    return shrink
