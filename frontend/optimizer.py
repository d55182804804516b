"""An optimizer's step as one compiled call.

Paddle's own Python still decides each weight's state, rate and decay, at every step. The kernels that it then asks for
are collected in place of being run, and become one program together with the clipping and the regularizers.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
import paddle
from paddle import nn, optimizer, regularizer

from ..api.tracing import InputSpec, trace
from ..api.transforms import decompose
from ..dialects import pd
from ..dialects.collector import no_garbage_collection
from ..dialects.core.dtypes import DType
from ..dialects.core.tensor import Tensor
from ..dialects.errors import need
from ..dialects.ir.signature import main_function
from ..native.in_place import InPlaceFunction
from .graph.autograd import before_writing
from .report import Report
from .tensors import dtype_of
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
# The places of each kernel's arguments: its tensors, with those that it only reads first, and its settings.
_PASSED = {kernel: [names.index(name) for name in _TENSORS if name in names] for kernel, names in _NAMES.items()}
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
    is_scalar: bool
    decay: tuple[type, float] | None

    @property
    def op(self) -> Any:
        return getattr(pd, self.kernel.removesuffix("_"))


class _Binding(NamedTuple):
    """An update for one weight."""

    key: object  # what it was made from
    update: Update
    number: int  # the same for equal updates
    size: int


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
        self._programs: dict[object, InPlaceFunction] = {}
        self._bindings: dict[int, _Binding] = {}  # by the ids of the weights
        self._numbers: dict[Update, int] = {}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return CompiledStep, (self.owner, self.full_graph, self.threads)

    def stays_eager(self, reason: str) -> None:
        name = f"{type(self.owner).__name__}.step"
        need(not self.full_graph, f"to_static cannot compile {name}: {reason}")
        self.report.eager[name] = reason

    @no_garbage_collection()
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
        if None in bindings:
            self.stays_eager(
                "a weight, its gradient or its state is complex, strided, of another size or not on the CPU"
            )
            return eager()
        bindings = cast(list[_Binding], bindings)
        key = (tuple([each.number for each in bindings]), _clip_of(clip))
        if key not in self._programs:
            if len(self._programs) >= MAX_COMPILATIONS:
                self.stays_eager("its settings, or the weights that have gradients, keep changing")
                return eager()
            self._programs[key] = _compiled([each.update for each in bindings], key[1], self.threads)
            self.report.compilations += 1
        before_writing(*(weight for weight, _ in pairs))
        addresses = [
            args[place].data_ptr() for kernel, args in calls for place in _PASSED[kernel] if args[place] is not None
        ]
        self._programs[key](addresses, {f"n{place}": each.size for place, each in enumerate(bindings)})
        return []

    def _bound(self, kernel: str, args: Sequence[Any], decay: Any) -> _Binding | None:
        """Return the weight's binding, which is made again only if a setting or a tensor has changed.

        It is None if native code cannot work in the tensors' own memory.
        """
        gradient, rate, *state = (args[place] for place in _PASSED[kernel])
        settings = [args[place] for place in _SETTINGS[kernel]]
        settings = [each.item() if type(each) is paddle.Tensor else each for each in settings]
        decay = decay and (type(decay), decay._coeff)
        is_clipped = getattr(args[0], "need_clip", True) is not False
        memory = [(x.data_ptr(), x.shape, x.dtype) for x in state if x is not None]
        key = (memory, gradient.shape, gradient.dtype, rate.dtype, decay, is_clipped, settings)
        binding = self._bindings.get(id(args[0]))
        if binding is None or binding.key != key:
            named = {_NAMES[kernel][place]: args[place] for place in _PASSED[kernel]}
            given = {name: x for name, x in named.items() if x is not None}
            size = prod(args[0].shape)
            if not all(_is_plain(x, 1 if name in _SCALARS else size) for name, x in given.items()):
                return None
            options = {name: None for name in named if name not in given}
            options |= {_NAMES[kernel][place]: value for place, value in zip(_SETTINGS[kernel], settings, strict=True)}
            tensors = tuple((name, dtype_of(x)) for name, x in given.items())
            update = Update(kernel, tensors, tuple(options.items()), is_clipped, not args[0].shape, decay)
            number = self._numbers.setdefault(update, len(self._numbers))
            binding = self._bindings[id(args[0])] = _Binding(key, update, number, size)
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
        if len({weight.data_ptr() for weight, _ in pairs}) < len(pairs):
            return "two of its weights have the same memory"
        for _, gradient in pairs:
            if gradient is None or not (
                gradient.is_dense() and gradient._is_initialized() and gradient.is_contiguous()
            ):
                return "a gradient is sparse, empty or strided"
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


def _is_plain(x: paddle.Tensor, size: int) -> bool:
    return x.is_contiguous() and x.place.is_cpu_place() and not x.is_complex() and prod(x.shape) == size


def _clip_of(clip: Any) -> Clip:
    if clip is None:
        return None
    if type(clip) is nn.ClipGradByValue:
        return type(clip), clip.min, clip.max
    return type(clip), 0, clip.clip_norm


def _compiled(updates: Sequence[Update], clip: Clip, threads: int | None) -> InPlaceFunction:
    """Return the function that takes each update's tensors, and writes over those that change."""
    tensors = [(place, name, dtype) for place, update in enumerate(updates) for name, dtype in update.tensors]
    specs = [InputSpec([1 if name in _SCALARS else f"n{place}"], dtype) for place, name, dtype in tensors]
    # Paddle clips by the global norm in place, where a script may see it, unless the gradient is 0-d.
    writes_gradients = clip is not None and clip[0] is nn.ClipGradByGlobalNorm
    written = [
        (*_WRITTEN, "grad") if writes_gradients and x.is_clipped and not x.is_scalar else _WRITTEN for x in updates
    ]
    targets = [position for position, (place, name, _) in enumerate(tensors) if name in written[place]]

    def step(*inputs: Tensor) -> list[Tensor]:
        operands: list[dict[str, Tensor]] = [{} for _ in updates]
        for (place, name, _), x in zip(tensors, inputs, strict=True):
            operands[place][name] = x
        _clip([named for update, named in zip(updates, operands, strict=True) if update.is_clipped], clip)
        new = list(map(_updated, updates, operands))
        return [new[place][name].astype(dtype) for place, name, dtype in map(tensors.__getitem__, targets)]

    program = trace(step, specs)
    return InPlaceFunction(str(program), lambda: main_function(decompose(program).module), targets, threads)


def _updated(update: Update, named: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the new value of each tensor. That of the gradient is as it was given."""
    gradient = named["grad"]
    if update.decay:
        kind, coefficient = update.decay
        weight = named["param"] if kind is regularizer.L2Decay else pd.sign(named["param"])
        named = named | {"grad": gradient + (coefficient * weight).astype(gradient.dtype)}
    results = zip(update.op.results, update.op(**named, **dict(update.options)), strict=True)
    return {name.removesuffix("_out"): x for name, x in results} | {"grad": gradient}


def _clip(operands: list[dict[str, Tensor]], clip: Clip) -> None:
    """Replace each gradient with its clipped one."""
    if clip is None or not operands:
        return
    kind, low, high = clip
    gradients = [each["grad"] for each in operands]
    if kind is nn.ClipGradByValue:
        clipped = [pd.clip(g, low, high) for g in gradients]
    elif kind is nn.ClipGradByNorm:
        clipped = [pd.clip_by_norm(g, high) for g in gradients]
    else:
        dtype = np.result_type("float32", *(g.dtype for g in gradients if g.dtype.itemsize > 2))
        wide = [g.astype(dtype) for g in gradients]
        shrink = high / pd.maximum(pd.sqrt(pd.add_n([pd.sum(g * g) for g in wide])), high)
        clipped = [g * shrink.astype(g.dtype) for g in gradients]
    for each, g in zip(operands, clipped, strict=True):
        each["grad"] = g
