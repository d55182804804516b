"""Random ops. Each is a pure function of its `seed` and of the seed that the program is called with."""

import math
from typing import Literal

from ..core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, as_dtype, widened
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Axis, Reference, Scalar, Seed, Size, Sizes
from ..core.tensor import Tensor
from ..core.traits import Costly, NoGradient, Random
from ..errors import need
from .arithmetic import maximum
from .assertions import asserted
from .casts import share_data
from .constraints import require_rank
from .logic import where
from .normalization import softmax
from .order_statistics import searchsorted
from .ordering import argmax, topk
from .ranges import positions
from .scans import cumsum
from .sources import full, scalar
from .trigonometry import cos
from .unary import floor, log, log1p, sqrt

UINT8 = as_dtype("uint8")


@primitive(Costly, Random, NoGradient)
def uniform(
    shape: Sizes,
    min: Scalar = 0.0,
    max: Scalar = 1.0,
    dtype: DType = FLOAT32,
    seed: Seed = 0,
    call_seed: Seed | None = None,
) -> Tensor | ResultType:
    """Random numbers from `min` up to but not including `max`. The same seed gives the same numbers.

    A seed of 0 gets a negative one of its own as the program is built. `call_seed` stands in for the seed that the
    program is called with. Core form: float32 or float64, from 0 to 1.
    """
    need(dtype in FLOATS, f"it makes floating-point values, not {dtype}")
    work = widened(dtype)
    if dtype == work and not isinstance(min, Tensor) and not isinstance(max, Tensor) and (min, max) == (0, 1):
        return ResultType(current().facts.sizes(shape), dtype)
    low = scalar(min, work)
    high = scalar(max, work)
    draws = (low + (high - low) * uniform(shape, dtype=work, seed=seed, call_seed=call_seed)).astype(dtype)
    return where(draws == high.astype(dtype), low.astype(dtype), draws)  # rounding can reach the bound


@primitive(Random, NoGradient)
def seed_of_call(dtype: DType = INT64) -> ResultType:
    """The seed that the program is called with, wrapped to `dtype`. `split` saves it if the backward half draws."""
    need(dtype in (INT32, INT64), f"a seed is int32 or int64, not {dtype}")
    return ResultType((), dtype)


@op(Random, NoGradient)
def gaussian(shape: Sizes, mean: float = 0.0, std: float = 1.0, seed: Seed = 0, dtype: DType = FLOAT32) -> Tensor:
    """Normally distributed numbers, by the method of Box and Muller."""
    radius, turn = uniform([2, *shape], dtype=widened(dtype), seed=seed)
    return (mean + std * sqrt(-2 * log1p(-radius)) * cos(2 * math.pi * turn)).astype(dtype)


@op(Random, NoGradient)
def randint(shape: Sizes, low: int, high: int, dtype: DType = INT64, seed: Seed = 0) -> Tensor:
    """Random integers from `low` up to but not including `high`."""
    need(low < high, "low must be less than high")
    return (floor(uniform(shape, dtype=FLOAT64, seed=seed) * float(high - low)).astype(INT64) + low).astype(dtype)


@op(Random, NoGradient)
def bernoulli(x: Tensor, seed: Seed = 0) -> Tensor:
    """1 with probability `x`, and otherwise 0."""
    return (uniform(x.shape, dtype=x.dtype, seed=seed) < x).astype(x.dtype)


@op(Random, NoGradient)
def multinomial(x: Tensor, num_samples: Size = 1, replacement: bool = False, seed: Seed = 0) -> Tensor:
    """Indices into the last axis, each drawn with a probability in proportion to its element of `x`.

    Without `replacement`, a row needs `num_samples` positive elements. A negative one is an error.
    """
    require_rank(x, 1, 2)
    weights = x.astype(FLOAT64)
    weights = asserted(weights, weights >= 0)
    weights = asserted(weights, (weights > 0).sum(-1) >= (1 if replacement else num_samples))
    if replacement:
        totals = cumsum(weights, -1)
        draws = uniform([*x.shape[:-1], num_samples], dtype=FLOAT64, seed=seed) * totals[..., -1:]
        return searchsorted(totals, draws, right=True)
    # Each waits an exponential time at its own rate, and they are taken as they arrive.
    waits = -log1p(-uniform(x.shape, dtype=FLOAT64, seed=seed))
    return topk(where(weights > 0, waits / weights, math.inf), num_samples, largest=False)[1]


def dropped(x: Tensor, kept: Tensor, p: Scalar, is_test: bool, mode: str) -> Tensor:
    share = 1 - scalar(p, x.dtype)
    if is_test:
        if mode == "upscale_in_train":
            return x
        return x * share
    if mode == "upscale_in_train":
        x = x / where(share == 0, 1, share)
    return where(kept, x, 0)


@op(Random, saves=["mask"], results=["out", "mask"])
def dropout(
    x: Tensor,
    p: Scalar = 0.5,
    is_test: bool = False,
    mode: Literal["upscale_in_train", "downgrade_in_infer", "downscale_in_infer"] = "upscale_in_train",
    seed: Seed = 0,
    mask_dtype: DType = UINT8,
) -> tuple[Tensor, Tensor]:
    """`x` with each element set to 0 with probability `p`, and the mask of those kept. `p` has no gradient.

    `mode` says whether training divides by `1 - p`, or inference multiplies by it.
    """
    need(isinstance(p, Tensor) or 0 <= p <= 1, "p must be between 0 and 1")
    if is_test:
        kept = full(x.shape, True, BOOL)
    else:
        kept = uniform(x.shape, seed=seed) >= scalar(p, FLOAT32)
    if isinstance(p, Tensor):
        p = share_data(p)
    return dropped(x, kept, p, is_test, mode), kept.astype(mask_dtype)


@op(Random, results=["out", "noise"])
def rrelu(
    x: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False, seed: Seed = 0
) -> tuple[Tensor, Tensor]:
    """`x` times `noise`: 1 from 0 up, and below 0 a random slope between the bounds, or if `is_test` their mean."""
    need(x.dtype in FLOATS and lower <= upper, "it needs floating-point values, and lower must not exceed upper")
    if is_test:
        slope = full((), (lower + upper) / 2, x.dtype)
    else:
        slope = uniform(x.shape, lower, upper, x.dtype, seed)
    noise = where(x < 0, slope, 1)
    return x * noise, noise


@op(Random, NoGradient)
def exponential(x: Reference, lam: float = 1.0, seed: Seed = 0) -> Tensor:
    """Exponentially distributed numbers with the rate `lam`, in the type of `x`."""
    return (-log1p(-uniform(x.shape, dtype=widened(x.dtype), seed=seed)) / lam).astype(x.dtype)


@op(Random, NoGradient)
def gaussian_inplace(x: Reference, mean: float = 0.0, std: float = 1.0, seed: Seed = 0) -> Tensor:
    """`gaussian`, in the type of `x`."""
    return gaussian(x.shape, mean, std, seed, x.dtype)


@op(Random, NoGradient)
def uniform_inplace(
    x: Reference,
    min: float = -1.0,
    max: float = 1.0,
    seed: Seed = 0,
    diag_num: Literal[0] = 0,
    diag_step: int = 0,
    diag_val: float = 1.0,
) -> Tensor:
    """`uniform`, in the type of `x`."""
    return uniform(x.shape, min, max, x.dtype, seed)


@op(Random, NoGradient)
def random(x: Reference, low: int, high: int, seed: Seed = 0) -> Tensor:
    """`randint`, in the type of `x`."""
    return randint(x.shape, low, high, x.dtype, seed)


@op(Random)
def gumbel_softmax(x: Tensor, temperature: float = 1.0, hard: bool = False, axis: Axis = -1, seed: Seed = 0) -> Tensor:
    """The softmax of `x` plus Gumbel noise. If `hard`, it is the one-hot largest, with the gradient of the softmax."""
    noise = -log(maximum(exponential(x, seed=seed), 1e-30))
    soft = softmax((x + noise) / temperature, axis)
    if not hard:
        return soft
    chosen = positions(x.shape[axis], axis, x.ndim) == argmax(soft, axis, keepdims=True)
    return chosen.astype(x.dtype) + (soft - share_data(soft))
