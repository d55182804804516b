"""Whether two computations differ by more than rounding."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import paddle

from ...dialects.core.dtypes import FLOATS, Array
from ..tensors import copied, dtype_of, placed_like

Observed = Sequence[paddle.Tensor | None]
# Relative to a tensor's norm. Paddle keeps some options of float64 ops in float32.
TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
MARGIN = 30  # times the effect of shaking the inputs


def random_like(x: paddle.Tensor) -> paddle.Tensor:
    """Return a cotangent that depends only on the shape, and leaves Paddle's generator alone."""
    return placed_like(np.asarray(np.random.default_rng(0).uniform(0.5, 1.5, x.shape)).astype(dtype_of(x)), x)


def shaken(x: paddle.Tensor) -> paddle.Tensor:
    """Return a tensor with each element changed by a few roundings."""
    if dtype_of(x) not in FLOATS:
        return x
    noise = np.random.default_rng(1).uniform(-1, 1, x.shape) * TOLERANCES[dtype_of(x).name] / 100
    return placed_like(np.asarray(copied(x).astype(np.float64) * (1 + noise)).astype(dtype_of(x)), x)


def first_difference(actual: Observed, expected: Observed, when_shaken: Callable[[], Observed]) -> str | None:
    """Describe the first pair that differs. An ill-conditioned one may differ as much as shaking moves it."""
    when_shaken = cache(when_shaken)
    for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours is None and theirs is None:
            continue
        a, b = _arrays(ours, theirs)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"it gives {a.dtype}{list(a.shape)} for {b.dtype}{list(b.shape)}"
        if np.array_equal(a, b):
            continue
        gap = _distance(a, b)
        allowed = TOLERANCES.get(b.dtype.name, 0) * _distance(b, np.where(np.isfinite(b), 0, b))
        if gap <= allowed:
            continue
        other = b if theirs is None else _arrays(when_shaken()[place], theirs)[0]
        if other.shape == b.shape and gap <= allowed + MARGIN * _distance(other, b) + _floor(b):
            continue
        return f"value {place} of {len(actual)}, a {b.dtype}{list(b.shape)}, is off by {gap:.3g}"
    return None


def _floor(like: Array) -> float:
    """A value that should be zero holds only the rounding of larger ones."""
    if like.dtype not in FLOATS:
        return 0
    return TOLERANCES[like.dtype.name] / 1000 * np.sqrt(like.size)


def _arrays(ours: paddle.Tensor | None, theirs: paddle.Tensor | None) -> tuple[Array, Array]:
    """An absent gradient counts as zeros."""
    present = copied(theirs if ours is None else ours)
    a, b = (np.zeros_like(present) if x is None else copied(x) for x in (ours, theirs))
    return a, b


def _distance(a: Array, b: Array) -> float:
    """Return the norm of the difference. Where eager mode's `b` is NaN, any value will do."""
    with np.errstate(all="ignore"):
        a = a.astype(np.float64)
        b = b.astype(np.float64)
        gaps = np.where((a == b) | np.isnan(b), 0, a - b)
        return float(np.nan_to_num(np.linalg.norm(gaps.ravel()), nan=np.inf, posinf=np.inf))
