"""Comparisons, and arithmetic that is exact or rounds once."""

from math import inf, nan, prod

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS
from ....dialects.core.handler import ResultType
from ....dialects.core.tensor import Tensor
from ....dialects.pd.factorizations import transposed
from .registry import current_target, expands, offered, precisely

QUOTIENT_BITS = 28  # times a float32, such a quotient is exact in float64


@expands(pd.share_data, keeps_slopes=False)
def share_data(x: Tensor) -> Tensor:
    """Nothing."""
    return x


@expands(pd.abs)
def magnitude(x: Tensor) -> Tensor:
    """Four elementwise ops."""
    return pd.where(x < 0, -x, x + 0)  # adding 0 turns -0 into 0


@expands(pd.subtract)
def subtract(x: Tensor, y: Tensor) -> Tensor:
    """A product and a sum."""
    if x.dtype.kind == "u":
        return x + y * 255  # which wraps around as -1 would
    return x + y * -1


@expands(pd.maximum)
def maximum(x: Tensor, y: Tensor) -> Tensor:
    """A comparison and a `where`, and for floats two more ops."""
    larger = pd.where(x < y, y, x)
    if x.dtype not in FLOATS:
        return larger
    return pd.where(y == y, larger, y)


@expands(pd.less_equal)
def less_equal(x: Tensor, y: Tensor) -> Tensor:
    """Two comparisons and a `where`."""
    if not offered(pd.less_than):
        return NotImplemented
    return (x < y) | (x == y)


@expands(pd.less_than)
def less_than(x: Tensor, y: Tensor) -> Tensor:
    """Two `less_equal` and a `where`."""
    if not offered(pd.less_equal):
        return NotImplemented
    return pd.where(y <= x, pd.full((), False, "bool"), x <= y)


@expands(pd.equal)
def equal(x: Tensor, y: Tensor) -> Tensor:
    """Two `less_equal` and a `where`."""
    if not offered(pd.less_equal):
        return NotImplemented
    return (x <= y) & (y <= x)


@expands(pd.floor, keeps_slopes=False)
def floor(x: Tensor) -> Tensor:
    """About 15 elementwise ops, which must not be reassociated."""
    whole = 2.0 ** np.finfo(x.dtype).nmant  # from here on, every float is whole
    shift = pd.where(x < 0, pd.full((), -whole, x.dtype), whole)
    nearest = (x + shift) - shift
    return pd.where((abs(x) < whole) & (x != 0), pd.where(x < nearest, nearest - 1, nearest), x)


@expands(pd.remainder, keeps_slopes=False)
def remainder(x: Tensor, y: Tensor) -> Tensor:
    """Long division in float64, about 100 elementwise ops. There is none for float64, or for a target without it."""
    if x.dtype != FLOAT32 or not current_target().has(FLOAT64):
        return NotImplemented
    limits = np.finfo(FLOAT32)
    rest = abs(x).astype(FLOAT64)
    unit = abs(y).astype(FLOAT64)
    for shift in reversed(range(0, limits.maxexp - limits.minexp + limits.nmant, QUOTIENT_BITS)):
        part = unit * 2.0**shift
        rest = pd.where(rest < part, rest, rest - pd.floor(rest / part) * part)
        rest = pd.where(rest < 0, rest + part, rest)  # the quotient was rounded up to a whole number
    rest = pd.where((rest != 0) & ((x < 0) ^ (y < 0)), unit - rest, rest).astype(FLOAT32)
    return pd.where((abs(x) < inf) & (abs(y) > 0), pd.where(y < 0, -rest, rest), nan)


@expands(pd.matmul)
def matmul(out: ResultType, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """A product and a sum. All `m * k * n` terms are in memory at once, unless the two are fused."""
    rows = pd.unsqueeze(transposed(x) if transpose_x else x, -2)
    columns = pd.unsqueeze(y if transpose_y else transposed(y), -3)
    return (rows * columns).sum(-1).astype(out.dtype)


@expands(pd.sum)
def total(out: ResultType, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    """A `matmul` with ones, in float64 where the target has it, so that long sums stay accurate."""
    if not offered(pd.matmul):
        return NotImplemented
    kept = [place for place in range(x.ndim) if place not in axis]
    count = prod(x.shape[place] for place in axis)
    rows = precisely(x).transpose([*kept, *axis]).reshape([prod(out.shape), count])
    return (rows @ pd.full([count, 1], 1, rows.dtype)).reshape(out.shape).astype(x.dtype)
