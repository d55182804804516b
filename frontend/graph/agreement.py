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
# How hard the inputs are shaken, as a share of their tolerance, and how many times the effect of that is allowed.
# A rounding can move a value across the kink of a ReLU, so that a gradient jumps. Only the hard shake is sure to do so.
SHAKES = {0.01: 30, 1: 3}
MIN_ELEMENT = 1e-3


def random_like(x: paddle.Tensor) -> paddle.Tensor:
    """Return a cotangent that depends only on the shape, and leaves Paddle's generator alone."""
    return placed_like(np.asarray(np.random.default_rng(0).uniform(0.5, 1.5, x.shape)).astype(dtype_of(x)), x)


def _shaken(x: paddle.Tensor, share: float) -> paddle.Tensor:
    if dtype_of(x) not in FLOATS:
        return x
    noise = np.random.default_rng(1).uniform(-1, 1, x.shape) * TOLERANCES[dtype_of(x).name] * share
    return placed_like(np.asarray(copied(x).astype(np.float64) * (1 + noise)).astype(dtype_of(x)), x)


def first_difference(
    actual: Observed,
    expected: Observed,
    eager: Callable[[list[paddle.Tensor]], Observed],
    inputs: Sequence[paddle.Tensor],
) -> str | None:
    """Describe the first pair that differs. An ill-conditioned one may differ as much as shaking `inputs` moves it."""

    @cache
    def when_shaken(share: float) -> Observed:
        return eager([_shaken(x, share) for x in inputs])

    def movement(place: int, share: float) -> float:
        if expected[place] is None:
            return 0
        a, b = _arrays(when_shaken(share)[place], expected[place])
        return _distance(a, b) if a.shape == b.shape else 0

    small_element = cache(lambda: _small_element(expected))
    for place, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours is None and theirs is None:
            continue
        a, b = _arrays(ours, theirs)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"it gives {a.dtype}{list(a.shape)} for {b.dtype}{list(b.shape)}"
        if np.array_equal(a, b):
            continue
        gap = _distance(a, b)
        tolerance = TOLERANCES.get(b.dtype.name, 0)
        if gap <= tolerance * _norm(b):
            continue
        allowed = tolerance * (_norm(b) + small_element() * np.sqrt(b.size))
        if gap <= allowed or any(gap <= allowed + margin * movement(place, share) for share, margin in SHAKES.items()):
            continue
        return f"value {place} of {len(actual)}, a {b.dtype}{list(b.shape)}, is off by {gap:.3g}"
    return None


def _small_element(values: Observed) -> float:
    """The size of an element in the smaller of these. A value that should be zero holds the rounding of such ones."""
    arrays = (copied(x) for x in values if x is not None and dtype_of(x) in FLOATS and 0 not in x.shape)
    sizes = sorted(_norm(x) / np.sqrt(x.size) for x in arrays)
    return max([MIN_ELEMENT, *sizes[len(sizes) // 4 :][:1]])


def _norm(x: Array) -> float:
    """That of its finite elements."""
    return _distance(x, np.where(np.isfinite(x), 0, x))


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
