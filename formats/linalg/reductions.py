"""Sums, maxima, matrix products and scans."""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from math import inf, prod

from xdsl.dialects import math
from xdsl.dialects.linalg.ops import MatmulOp

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, DType, lowest, widened
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import widen
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.pd.factorizations import transposed
from ...dialects.shapes.dims import Shape
from ..export.accumulation import BLOCK, may_drift, scaled_cumprod, sum_in_blocks
from .scalars import Scalar, constant, select, sum_range
from .sizes import as_dim, size
from .state import converts
from .tensors import (
    Access,
    Read,
    at,
    broadcast,
    cast,
    compute,
    doubling,
    filled,
    generic,
    moved,
    positions,
    reshape,
    split_axis,
    stored,
    wrap,
)

Combine = Callable[[Scalar, Scalar], Scalar]


def _reduce(x: Tensor, axes: Collection[int], combine: Combine, start: Scalar) -> Tensor:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    totals = Access(filled(tuple(x.shape[axis] for axis in kept), start), kept)
    if 0 in x.shape:
        return cast(totals.tensor, x.dtype)
    source = Access(x, range(x.ndim))
    return cast(generic(x.ndim, [source], totals, lambda new, total: combine(total, new.astype(start.dtype))), x.dtype)


def _plain_sum(x: Tensor, axes: Collection[int]) -> Tensor:
    return _reduce(x, axes, operator.add, constant(0, widened(x.dtype)))


def _long_sum(x: Tensor, axis: int) -> Tensor:
    """For a dynamic axis. Stretches of it are summed in parallel, and then their sums, each in nested blocks."""
    stretch = BLOCK**2
    length = x.shape[axis]
    count = (length + stretch - 1) // stretch
    zero = constant(0, widened(x.dtype))
    terms = stored(x)

    def part() -> Scalar:
        place = positions(x.ndim)
        first = place[axis] * stretch
        end = size(length).minimum(first + stretch)
        return sum_range(first, end, zero, lambda total, i: total + at(terms, moved(place, axis, i)).widened(), [BLOCK])

    parts = stored(compute(replaced(x.shape, axis, count), zero.dtype, part))

    def whole() -> Scalar:
        place = positions(x.ndim - 1)

        def add(total: Scalar, index: Scalar) -> Scalar:
            return total + at(parts, [*place[:axis], index, *place[axis:]])

        return sum_range(constant(0), size(count), zero, add, [stretch, BLOCK])

    return compute(replaced(x.shape, axis), zero.dtype, whole)


def summed(x: Tensor, axes: Sequence[int]) -> Tensor:
    if not axes:
        return x
    if 0 in x.shape or not may_drift(x, prod(x.shape[axis] for axis in axes)):
        return _plain_sum(x, axes)
    static = [axis for axis in axes if isinstance(x.shape[axis], int)]
    total = sum_in_blocks(widen(x), static, _plain_sum)
    kept = [axis for axis in range(x.ndim) if axis not in static]
    for axis in sorted(set(axes) - set(static), reverse=True):
        total = _long_sum(total, kept.index(axis))
    return cast(total, x.dtype)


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


def _by_one_matrix(out: ResultType, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """`linalg.matmul`, with any batch of `x` as more rows."""
    dtype = widened(out.dtype)
    if transpose_x:
        x = transposed(x)
    if transpose_y:
        y = transposed(y)
    rows = prod(x.shape[:-1])
    operands = [cast(reshape(x, (rows, x.shape[-1])), dtype).value, cast(y, dtype).value]
    totals = filled((rows, y.shape[1]), constant(0, dtype))
    return cast(reshape(wrap(MatmulOp(operands, [totals.value]), totals.shape, dtype), out.shape), out.dtype)


@converts(pd.matmul)
def _matmul(out: ResultType, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """One contraction. Only a batch axis that may or may not broadcast costs a copy."""
    if y.ndim == 2 and out.dtype in FLOATS and 0 not in x.shape + y.shape:
        return _by_one_matrix(out, x, y, transpose_x, transpose_y)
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
    def plain(x: Tensor, axis: int) -> Tensor:
        return cast(scan(x, axis, operator.mul, widened(x.dtype)), x.dtype)

    return scaled_cumprod(x, dim, plain)
