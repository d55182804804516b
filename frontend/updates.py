"""Native code for one weight's update, at any size. Weights that are updated alike share it."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from paddle import nn, regularizer

from ..api.tracing import InputSpec, trace
from ..api.transforms import decompose
from ..dialects import pd
from ..dialects.core.dtypes import FLOAT32, DType
from ..dialects.core.tensor import Tensor
from ..dialects.ir.signature import main_function
from ..native.in_place import LENGTH, InPlaceFunction

WRITTEN = ("param", "velocity", "moment1", "moment2", "moment2_max", "beta1_pow", "beta2_pow", "master_param")
SCALARS = ("learning_rate", "beta1_pow", "beta2_pow")


class Update(NamedTuple):
    """What is done for one weight. Its gradient is the first of its tensors."""

    kernel: str
    tensors: tuple[tuple[str, DType], ...]
    options: tuple[tuple[str, object], ...]
    is_clipped: bool
    is_scalar: bool
    decay: tuple[type, float] | None

    @property
    def gradient_dtype(self) -> DType:
        return self.tensors[0][1]

    @property
    def op(self) -> Any:
        return getattr(pd, self.kernel.removesuffix("_"))


class Clip(NamedTuple):
    kind: type
    low: float
    high: float
    dtype: DType = FLOAT32  # of the global norm

    @staticmethod
    def of(clip: Any, updates: Sequence[Update]) -> "Clip | None":
        if clip is None:
            return None
        if type(clip) is nn.ClipGradByValue:
            return Clip(type(clip), clip.min, clip.max)
        gradients = (update.gradient_dtype for update in updates if update.is_clipped)
        return Clip(type(clip), 0, clip.clip_norm, np.result_type(FLOAT32, *(x for x in gradients if x.itemsize > 2)))

    def __call__(self, gradient: Tensor, squares: Tensor) -> Tensor:
        if self.kind is nn.ClipGradByValue:
            return pd.clip(gradient, self.low, self.high)
        if self.kind is nn.ClipGradByNorm:
            return pd.clip_by_norm(gradient, self.high)
        return gradient * (self.high / pd.maximum(pd.sqrt(squares), self.high)).astype(gradient.dtype)


class CompiledUpdate:
    """`add_squares` takes the gradient, and `apply` the update's tensors. Both then take the sum of all squares."""

    def __init__(self, update: Update, clip: Clip | None, threads: int | None):
        names = [name for name, _ in update.tensors]
        specs = [InputSpec([1 if name in SCALARS else LENGTH], dtype) for name, dtype in update.tensors]
        wide = clip.dtype if clip else FLOAT32
        if not update.is_clipped:
            clip = None
        is_global = clip is not None and clip.kind is nn.ClipGradByGlobalNorm
        written = [name for name in names if name in WRITTEN]
        if is_global and not update.is_scalar:  # Paddle then clips in place, where a script may see it
            written.append("grad")

        def apply(*inputs: Tensor) -> list[Tensor]:
            *tensors, squares = inputs
            old = dict(zip(names, tensors, strict=True))
            if clip:
                old["grad"] = clip(old["grad"], squares)
            new = _updated(update, old)
            return [new[name].astype(old[name].dtype) for name in written]

        self.apply = _in_place(apply, [*specs, InputSpec([], wide)], list(map(names.index, written)), threads)
        self.add_squares = _sum_of_squares(update.gradient_dtype, wide, threads) if is_global else None


def _in_place(
    function: Callable[..., object], specs: list[InputSpec], targets: list[int], threads: int | None
) -> InPlaceFunction:
    program = trace(function, specs)
    return InPlaceFunction(str(program), lambda: main_function(decompose(program).module), targets, threads)


def _sum_of_squares(dtype: DType, wide: DType, threads: int | None) -> InPlaceFunction:
    def add_squares(gradient: Tensor, squares: Tensor) -> Tensor:
        gradient = gradient.astype(wide)
        return squares + pd.sum(gradient * gradient)

    return _in_place(add_squares, [InputSpec([LENGTH], dtype), InputSpec([], wide)], [1], threads)


def _updated(update: Update, named: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the new value of each tensor. That of the gradient is as it was given."""
    gradient = named["grad"]
    if update.decay:
        kind, coefficient = update.decay
        weight = named["param"] if kind is regularizer.L2Decay else pd.sign(named["param"])
        named = named | {"grad": gradient + (coefficient * weight).astype(gradient.dtype)}
    results = zip(update.op.results, update.op(**named, **dict(update.options)), strict=True)
    return {name.removesuffix("_out"): x for name, x in results} | {"grad": gradient}
