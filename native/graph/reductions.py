"""Sums and maxima. Along the innermost axis they are rows of a kernel, and across it they accumulate in memory."""

from collections.abc import Sequence
from itertools import accumulate
from math import prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, lowest, widened
from ...dialects.core.params import Ints
from ...dialects.core.schema import Schema
from ...dialects.core.tensor import Tensor
from ...dialects.pd.reduction import reduced
from ...dialects.shapes.dims import Shape, bounds
from .builder import GraphBuilder, lowers
from .nodes import Compute, Constant, Load, Node, Reduce, RowQuotient, Store
from .products import multiply
from .sparse import sum_of_picks
from .splitting import split_that_saves_a_copy, with_axes_split
from .views import Buffer, View

# A reduction across this few rows keeps them all in the cache, whichever way they lie.
FEW_ROWS = 64


def _in_rows(builder: GraphBuilder, op: Schema, x: Node, axes: Sequence[int]) -> Node:
    """Reductions that differ only in whether they keep their axes are one node."""
    shape = reduced(x.shape, tuple(axes), keepdim=True)
    from_end = tuple(axis - len(shape) for axis in axes)
    if (op, x, from_end) not in builder.reductions:
        builder.reductions[op, x, from_end] = builder.add(Reduce(shape, widened(x.dtype), [x], op, from_end))
    return builder.reductions[op, x, from_end]


def accumulating_store(op: Schema, x: Node, shape: Shape, dtype: DType, *, may_be_plain: bool = False) -> Store:
    """A store that sums or maximises `x` into new memory of that shape."""
    view = View.new(shape, dtype, fill=0 if op is pd.sum else lowest(dtype))
    total = widened(dtype)
    if op is pd.sum and dtype in FLOATS:
        total = FLOAT64
    return Store(x.shape, dtype, [x], view, op, total, may_be_plain, source=x.source)


def _in_memory(
    builder: GraphBuilder, op: Schema, x: Node, shape: Shape, dtype: DType, *, may_be_plain: bool = False
) -> Node:
    return Load.of(builder.add(accumulating_store(op, x, shape, dtype, may_be_plain=may_be_plain)).view)


def reduce(builder: GraphBuilder, op: Schema, x: Node, axes: Sequence[int]) -> Node:
    """The sum or the maximum of `x` along some axes, which stay with size 1."""
    if split := split_that_saves_a_copy(builder, x):
        starts = [0, *accumulate(map(len, split))]
        fine_axes = [fine for axis in axes for fine in range(starts[axis], starts[axis + 1])]
        total = _reduce(builder, op, with_axes_split(builder, x, split), fine_axes)
        return builder.reshape(total, reduced(x.shape, tuple(axes), keepdim=True))
    return _reduce(builder, op, x, axes)


def _reduce(builder: GraphBuilder, op: Schema, x: Node, axes: Sequence[int]) -> Node:
    filled = [axis for axis in x.order or range(len(x.shape)) if x.shape[axis] != 1]
    axes = [axis for axis in axes if axis in filled]
    count = prod(x.shape[axis] for axis in axes)
    if not axes:
        return x
    if filled[-1] not in axes and not (isinstance(count, int) and count <= FEW_ROWS):
        return _in_memory(builder, op, x, reduced(x.shape, tuple(axes), keepdim=True), x.dtype)
    rows = _in_rows(builder, op, x, axes)
    if len(axes) == len(filled):  # a single row is accumulated, so that threads can share it
        return _in_memory(builder, op, rows, rows.shape, x.dtype)
    return builder.cast(rows, x.dtype)


def _summed_product(builder: GraphBuilder, x: Node, shape: Shape) -> Node | None:
    if x in builder.factors and x in builder.used_once:
        return multiply(builder, builder.factors[x], View.new(shape, x.dtype))
    return None


@lowers(pd.sum)
def _sum(builder: GraphBuilder, out: Tensor, x: Node, axis: Ints) -> Node:
    total = _summed_product(builder, x, reduced(x.shape, axis, keepdim=True)) or sum_of_picks(builder, x, axis)
    return builder.reshape(total or reduce(builder, pd.sum, x, axis), out.shape)


@lowers(pd.divide)
def _divide(builder: GraphBuilder, out: Tensor, x: Node, y: Node) -> Node:
    if isinstance(y, Reduce) and y.op is pd.sum and out.dtype == FLOAT32 and y.shape != out.shape:
        return builder.add(RowQuotient(out.shape, out.dtype, [x, y], pd.divide))
    return builder.compute(pd.divide, out.shape, out.dtype, x, y)


@lowers(pd.max)
def _max(builder: GraphBuilder, out: Tensor, x: Node, axis: Ints) -> Node:
    if x.dtype == INT64 and _fits_int32(x):  # as the ranks in an `argmax` do. Few CPUs have a maximum of int64
        x = builder.cast(x, INT32)
    return builder.reshape(builder.cast(reduce(builder, pd.max, x, axis), out.dtype), out.shape)


def _fits_int32(node: Node) -> bool:
    """Whether it is a constant that does, or a choice between two."""
    choices = node.operands[1:] if isinstance(node, Compute) and node.op is pd.where else [node]
    return all(map(_is_small_constant, choices))


def _is_small_constant(node: Node) -> bool:
    match node:
        case Constant(value=numbers) | Load(view=View(buffer=Buffer(contents=np.ndarray() as numbers))):
            return all(low >= -(2**31) and high < 2**31 for low, high in map(bounds, np.ravel(numbers).tolist()))
    return False


@lowers(pd.reduce_as)
def _reduce_as(builder: GraphBuilder, out: Tensor, x: Node) -> Node:
    if product := _summed_product(builder, x, out.shape):
        return product
    target = (1,) * (len(x.shape) - out.ndim) + out.shape
    last = max((axis for axis, size in enumerate(target) if size != 1), default=-1)
    if trailing := [axis for axis, size in enumerate(x.shape) if axis > last and size != 1]:
        x = _in_rows(builder, pd.sum, x, trailing)
    return _in_memory(builder, pd.sum, x, out.shape, out.dtype, may_be_plain=True)
