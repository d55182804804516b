"""An optimizer's step as one compiled call.

Paddle's own Python still decides each weight's state, rate and decay, at every step. The kernels that it then asks for
are collected in place of being run, and each is compiled together with the clipping and the regularizer.
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import threading
from collections import Counter
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
import paddle
from paddle import nn, optimizer, regularizer

from ..dialects.collector import no_garbage_collection
from ..dialects.core.dtypes import FLOAT32
from ..dialects.errors import need
from ..native.runtime.arena import Arenas
from ..native.runtime.series import PlanSeries
from .graph.autograd import before_writing
from .report import Report
from .tensors import dtype_of
from .updates import SCALARS, WRITTEN, Clip, CompiledUpdate, Update
from .workarounds import replacing

MAX_COMPILATIONS = 8  # steps that find something new to compile, in one parameter group
MAX_SERIES = 32  # sets of weights whose plans are kept
NO_SEED = 0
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
_TENSORS = (*_GIVEN, *WRITTEN)
# The places of each kernel's arguments: its tensors, with those that it only reads first, and its settings.
_PASSED = {kernel: [names.index(name) for name in _TENSORS if name in names] for kernel, names in _NAMES.items()}
_SETTINGS = {
    kernel: [i for i, name in enumerate(names) if name not in (*_TENSORS, "_")] for kernel, names in _NAMES.items()
}
KernelCall = tuple[str, tuple[Any, ...]]


class _Binding(NamedTuple):
    """An update for one weight."""

    key: object  # what it was made from
    update: Update
    number: int  # the same for equal updates
    size: int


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
        self._compiled: dict[tuple[int, Clip | None], CompiledUpdate] = {}  # by the updates' numbers
        self._compilations = Counter[int]()  # by parameter group
        self._series: dict[object, PlanSeries] = {}
        self._arenas = Arenas()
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
        updates = {each.number: each.update for each in bindings}
        clip = Clip.of(clip, list(updates.values()))
        if new := [number for number in updates if (number, clip) not in self._compiled]:
            group = id(pairs[0][0])  # AdamW does not number its groups
            if self._compilations[group] >= MAX_COMPILATIONS:
                self.stays_eager("its settings keep changing")
                return eager()
            self._compiled |= {(number, clip): CompiledUpdate(updates[number], clip, self.threads) for number in new}
            self._compilations[group] += 1
            self.report.compilations += 1
        before_writing(*(weight for weight, _ in pairs))
        self._run(calls, bindings, clip)
        return []

    def _run(self, calls: Sequence[KernelCall], bindings: Sequence[_Binding], clip: Clip | None) -> None:
        """First sum the squares of the gradients, if the clip needs that, and then update each weight."""
        compiled = [self._compiled[each.number, clip] for each in bindings]
        key = (clip, *[(each.number, each.size) for each in bindings])
        if key not in self._series:
            if len(self._series) >= MAX_SERIES:
                self._series.clear()
            pairs = list(zip(compiled, bindings, strict=True))
            sums = [code.add_squares.at_length(each.size) for code, each in pairs if code.add_squares]
            self._series[key] = PlanSeries(sums + [code.apply.at_length(each.size) for code, each in pairs])
        squares = np.zeros((), clip.dtype if clip else FLOAT32)
        last = squares.ctypes.data, NO_SEED
        for_sums: list[int] = []
        for_updates: list[int] = []
        for (kernel, args), code in zip(calls, compiled, strict=True):
            addresses = [args[place].data_ptr() for place in _PASSED[kernel] if args[place] is not None]
            for_updates += *addresses, *last
            if code.add_squares:
                for_sums += addresses[0], *last
        self._series[key].run(for_sums + for_updates, self._arenas)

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
            if not all(_is_plain(x, 1 if name in SCALARS else size) for name, x in given.items()):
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
        for _, gradient in pairs:
            if gradient is None or not (
                gradient.is_dense() and gradient._is_initialized() and gradient.is_contiguous()
            ):
                return "a gradient is sparse, empty or strided"
        if len({weight.data_ptr() for weight, _ in pairs}) < len(pairs):
            return "two of its weights have the same memory"
        return None

    def _collected(self, params_grads: object, group: int) -> list[KernelCall]:
        calls: list[KernelCall] = []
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
