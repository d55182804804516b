"""An optimizer's step as one compiled call.

Paddle's own Python still decides each weight's state, rate and decay, at every step. The kernels that it then asks for
are collected in place of being run, and become one program together with the clipping and the regularizers.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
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
from .tensors import as_array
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
_GIVEN = ("grad", "learning_rate")
_WRITTEN = ("param", "velocity", "moment1", "moment2", "moment2_max", "beta1_pow", "beta2_pow", "master_param")
_TENSORS = (*_GIVEN, *_WRITTEN)
# The places of each kernel's arguments: those that are new at each step, those that it writes, and its settings.
_FRESH = {kernel: [names.index(name) for name in _GIVEN] for kernel, names in _NAMES.items()}
_STATE = {kernel: [i for i, name in enumerate(names) if name in _WRITTEN] for kernel, names in _NAMES.items()}
_SETTINGS = {
    kernel: [i for i, name in enumerate(names) if name not in (*_TENSORS, "_")] for kernel, names in _NAMES.items()
}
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
        return [name for name, _ in self.tensors if name in _WRITTEN]


class _Binding(NamedTuple):
    """An update, with flat views of what it writes."""

    key: object  # what it was made from
    update: Update
    number: int  # the same for equal updates
    state: dict[str, Array]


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
        self._programs: dict[object, Program] = {}
        self._bindings: dict[int, _Binding] = {}  # by the ids of the weights
        self._numbers: dict[Update, int] = {}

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
        bindings = [self._bound(kernel, args, by_weight[id(args[0])]) for kernel, args in calls]
        key = (tuple([each.number for each in bindings]), _clip_of(clip))
        if key not in self._programs:
            if len(self._programs) >= MAX_COMPILATIONS:
                self.stays_eager("its settings, or the weights that have gradients, keep changing")
                return eager()
            program = _program([each.update for each in bindings], key[1])
            self._programs[key] = compile(program, threads=self.threads)
            self.report.compilations += 1
        before_writing(*(weight for weight, _ in pairs))
        _run(self._programs[key], bindings, [args for _, args in calls])
        return []

    def _bound(self, kernel: str, args: Sequence[Any], decay: Any) -> "_Binding":
        """Return the weight's binding, which is made again only if a setting or an address has changed."""
        settings = [args[place] for place in _SETTINGS[kernel]]
        addresses = [args[place].data_ptr() for place in _STATE[kernel] if args[place] is not None]
        decay = decay and (type(decay), decay._coeff)
        is_clipped = getattr(args[0], "need_clip", True) is not False
        key = (
            addresses,
            decay,
            is_clipped,
            [each.item() if type(each) is paddle.Tensor else each for each in settings],
        )
        binding = self._bindings.get(id(args[0]))
        if binding is None or binding.key != key:
            named = dict(zip(_NAMES[kernel], args, strict=True))
            arrays = {name: as_array(x).reshape(-1) for name, x in named.items() if name in _TENSORS and x is not None}
            options = {name: None for name in named if name in _TENSORS and name not in arrays}
            options |= {_NAMES[kernel][place]: value for place, value in zip(_SETTINGS[kernel], key[3], strict=True)}
            tensors = tuple((name, array.dtype) for name, array in arrays.items())
            update = Update(kernel, tensors, tuple(options.items()), is_clipped, decay)
            number = self._numbers.setdefault(update, len(self._numbers))
            state = {name: arrays[name] for name in update.written}
            binding = self._bindings[id(args[0])] = _Binding(key, update, number, state)
        return binding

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


def _run(program: Program, bindings: list[_Binding], calls: list[tuple[Any, ...]]) -> None:
    inputs: list[Array] = []
    gradients: list[Array] = []
    rates: dict[int, Array] = {}  # most weights share one
    for binding, args in zip(bindings, calls, strict=True):
        gradient, rate = (args[place] for place in _FRESH[binding.update.kernel])
        if id(rate) not in rates:
            rates[id(rate)] = as_array(rate).reshape(1)
        gradients.append(as_array(gradient).reshape(-1))
        inputs += [gradients[-1], rates[id(rate)], *binding.state.values()]
    shrink, *results = program(*inputs)
    for target, result in zip((x for each in bindings for x in each.state.values()), results, strict=True):
        target[...] = result
    if shrink != 1:  # Paddle clips by the global norm in place, where a script may see it
        for binding, gradient in zip(bindings, gradients, strict=True):
            if binding.update.is_clipped:
                gradient *= shrink.astype(gradient.dtype)


def _clip_of(clip: Any) -> Clip:
    if clip is None:
        return None
    if type(clip) is nn.ClipGradByValue:
        return type(clip), clip.min, clip.max
    return type(clip), 0, clip.clip_norm


def _program(updates: Sequence[Update], clip: Clip) -> Program:
    """Return the program from each update's tensors to the global clip's factor, and then all that they write."""
    specs = [
        InputSpec([1 if name in _SCALARS else f"n{place}"], dict(update.tensors)[name])
        for place, update in enumerate(updates)
        for name in (*_GIVEN, *update.written)
    ]

    def step(*inputs: Tensor) -> list[Tensor]:
        rest = iter(inputs)
        operands = [{name: next(rest) for name in (*_GIVEN, *update.written)} for update in updates]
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
