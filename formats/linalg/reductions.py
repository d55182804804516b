"""Sums, maxima, matrix products and scans."""

import operator
from collections.abc import Callable, Collection
from functools import partial
from math import inf, prod

from xdsl.dialects import math

from ...dialects import pd
from ...dialects.core.dtypes import MAX_PLAIN_SUM, DType, lowest, widened
from ...dialects.core.handler import ResultType
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Dim, Shape
from .scalars import Scalar, constant, select
from .sizes import as_dim, size
from .state import conversion, converts
from .tensors import (
    Access,
    Read,
    at,
    broadcast,
    cast,
    doubling,
    filled,
    generic,
    moved,
    positions,
    reshape,
    split_axis,
    stored,
)

Combine = Callable[[Scalar, Scalar], Scalar]


def _reduce(x: Tensor, axes: Collection[int], combine: Combine, start: Scalar) -> Tensor:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    totals = Access(filled(tuple(x.shape[axis] for axis in kept), start), kept)
    if 0 in x.shape:
        return cast(totals.tensor, x.dtype)
    source = Access(x, range(x.ndim))
    return cast(generic(x.ndim, [source], totals, lambda new, total: combine(total, new.astype(start.dtype))), x.dtype)


def accumulator(dtype: DType, count: Dim) -> DType:
    """The dtype in which `count` terms add up accurately."""
    short = isinstance(count, int) and count <= MAX_PLAIN_SUM
    if short:
        return widened(dtype)
    return conversion().precise(dtype)


def summed(x: Tensor, axes: Collection[int]) -> Tensor:
    dtype = accumulator(x.dtype, prod(x.shape[axis] for axis in axes))
    if not axes:
        return x
    return _reduce(x, axes, operator.add, constant(0, dtype))


@converts(pd.sum)
def _sum(out: ResultType, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    return reshape(summed(x, axis), out.shape)


@converts(pd.max)
def _max(out: ResultType, x: Tensor, axis: tuple[int, ...]) -> Tensor:
    return reshape(_reduce(x, axis, Scalar.maximum, constant(lowest(x.dtype), widened(x.dtype))), out.shape)


@converts(pd.reduce_as)
def _reduce_as(out: ResultType, x: Tensor, target: Shape) -> Tensor:
    """An axis of size `n` that only run time decides becomes `[n, 1]` or `[1, n]`, and the second one is summed."""
    target = (1,) * (x.ndim - len(target)) + target
    x = summed(x, [axis for axis, dim in enumerate(target) if dim == 1])
    for axis, dim in enumerate(dim for dim in target if dim != 1):
        if dim != x.shape[axis]:
            count = as_dim(select(size(dim) == 1, size(x.shape[axis]), 1))
            x = summed(split_axis(x, axis, dim, count), [axis + 1])
    return reshape(x, out.shape)


@converts(pd.matmul)
def _matmul(out: ResultType, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """One contraction. Only a batch axis that may or may not broadcast costs a copy."""
    rank = len(out.shape)
    dtype = widened(out.dtype)
    row = rank - 2
    column = rank - 1
    inner = rank

    def operand(side: Tensor, matrix: list[int], transposed: bool) -> Access:
        sizes = dict(enumerate(side.shape[:-2], rank - side.ndim))
        batch = [loop for loop, dim in sizes.items() if dim != 1 or out.shape[loop] == 1]
        side = reshape(side, (*(sizes[loop] for loop in batch), *side.shape[-2:]))
        side = broadcast(side, (*(out.shape[loop] for loop in batch), *side.shape[-2:]))
        return Access(side, batch + (matrix[::-1] if transposed else matrix))

    totals = filled(out.shape, constant(0, dtype))
    if 0 not in x.shape + y.shape:
        sides = [operand(x, [row, inner], transpose_x), operand(y, [inner, column], transpose_y)]
        totals = generic(rank + 1, sides, Access(totals, range(rank)), lambda a, b, c: c + a.widened() * b.widened())
    return cast(totals, out.dtype)


def scan(x: Tensor, axis: int, combine: Combine, dtype: DType) -> Tensor:
    """Each pass combines an element with the one `width` before it, so `log2(n)` parallel passes do."""

    def step(read: Read, width: Scalar) -> Scalar:
        place = positions(x.ndim)
        own = read(place)
        before = place[axis] - width
        return select(before < 0, own, combine(read(moved(place, axis, before.maximum(0))), own))

    return doubling(x.shape, dtype, axis, partial(at, stored(x)), step)


def _log_add_exp(x: Scalar, y: Scalar) -> Scalar:
    larger = x.maximum(y)
    return select(abs(larger) == inf, larger, larger + (x.minimum(y) - larger).apply(math.ExpOp).apply(math.Log1pOp))


@converts(pd.cumsum)
def _cumsum(x: Tensor, axis: int) -> Tensor:
    return cast(scan(x, axis, operator.add, widened(x.dtype)), x.dtype)


@converts(pd.logcumsumexp)
def _logcumsumexp(x: Tensor, axis: int) -> Tensor:
    return cast(scan(x, axis, _log_add_exp, widened(x.dtype)), x.dtype)


@converts(pd.cumprod)
def _cumprod(x: Tensor, dim: int) -> Tensor:
    """In float64, since the product of a stretch can overflow where no running product does."""
    return cast(scan(x, dim, operator.mul, conversion().precise(x.dtype)), x.dtype)
