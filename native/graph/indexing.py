"""Gathers, scatters, scans and sorts."""

from math import prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOATS, INT32, INT64
from ...dialects.core.schema import Schema
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.shapes.dims import Dim, Shape, bounds
from .builder import GraphBuilder, OneHot, Pick, Sort, checked, gather, lowers, positions_along
from .nodes import Compute, Constant, Load, Measure, Node, Sequential
from .reductions import reduce
from .scatter import scatter
from .splitting import split_that_saves_a_copy
from .views import View


def _around(shape: Shape, axis: int) -> Shape:
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def _is_at(builder: GraphBuilder, shape: Shape, indices: Node, axis: int) -> Node:
    """Whether an element is the one that its row's index names. The indices have been checked."""
    dtype = INT32 if bounds(shape[axis])[1] <= np.iinfo(INT32).max else INT64  # which compares twice as many at once
    pair = (builder.cast(node, dtype) for node in (positions_along(shape, axis), indices))
    return builder.compute(pd.equal, shape, BOOL, *pair)


@lowers(pd.take_along_axis)
def _take_along_axis(builder: GraphBuilder, arr: Node, indices: Node, axis: int) -> Node:
    has_no_memory = isinstance(arr, Compute) or split_that_saves_a_copy(builder, arr)
    if has_no_memory and arr.dtype in FLOATS and indices.shape == replaced(arr.shape, axis, 1):
        # With one index for each row, as in a loss, it is a selection, and the rows need no memory.
        chosen = _is_at(builder, arr.shape, checked(builder, pd.take_along_axis, indices, arr.shape[axis]), axis)
        others = Constant(arr.shape, arr.dtype, [], -np.inf)
        return reduce(builder, pd.max, builder.compute(pd.where, arr.shape, arr.dtype, chosen, arr, others), [axis])
    return take_along_axis(builder, arr, indices, axis)


def take_along_axis(builder: GraphBuilder, arr: Node, indices: Node, axis: int) -> Node:
    return gather(builder, pd.take_along_axis, indices.shape, builder.view(arr), indices, axis)


@lowers(pd.index_select)
def _index_select(builder: GraphBuilder, out: Tensor, x: Node, index: Node, axis: int) -> Node:
    if any(bounds(size)[0] <= 0 for other, size in enumerate(x.shape) if other != axis):
        # The result may be empty when the index is not. The gather then reads no index, so another kernel checks them.
        index = Load.of(builder.view(checked(builder, pd.index_select, index, x.shape[axis])))
    along = builder.reshape(index, index.shape + (1,) * (out.ndim - axis - 1))
    picked = gather(builder, pd.index_select, out.shape, builder.view(x), along, axis)
    builder.picks[picked] = Pick(x, index, axis)
    return picked


@lowers(pd.put_along_axis)
def _put_along_axis(
    builder: GraphBuilder, out: Tensor, arr: Node, indices: Node, values: Node, axis: int, reduce: str
) -> Node:
    if indices.shape == replaced(out.shape, axis, 1) and (out.dtype != BOOL or reduce == "assign"):
        # With one index for each row, as in a loss or a pooling, none repeats. It is then a selection, which fuses.
        indices = checked(builder, pd.put_along_axis, indices, out.shape[axis])
        chosen = _is_at(builder, out.shape, indices, axis)
        changed = values
        if combine := {"add": pd.add, "mul": pd.multiply, "amax": pd.maximum}.get(reduce):
            changed = builder.compute(combine, out.shape, out.dtype, arr, values)
        result = builder.compute(pd.where, out.shape, out.dtype, chosen, changed, arr)
        if reduce == "add" and isinstance(arr, Constant) and arr.value == 0:
            builder.one_hots[result] = OneHot(indices, values, axis)
        return result
    return scatter(builder, arr, indices, values, axis, reduce)


def _scan(builder: GraphBuilder, op: Schema, combine: str, out: Tensor, x: Node, axis: int) -> Node:
    result = View.new(out.shape, out.dtype)
    builder.add(Sequential(_around(out.shape, axis), out.dtype, [], op, [builder.dense(x)], result, combine))
    return Load.of(result)


@lowers(pd.cumsum)
def _cumsum(builder: GraphBuilder, out: Tensor, x: Node, axis: int) -> Node:
    return _scan(builder, pd.cumsum, "add", out, x, axis)


@lowers(pd.cumprod)
def _cumprod(builder: GraphBuilder, out: Tensor, x: Node, dim: int) -> Node:
    return _scan(builder, pd.cumprod, "mul", out, x, dim)


@lowers(pd.logcumsumexp)
def _logcumsumexp(builder: GraphBuilder, out: Tensor, x: Node, axis: int) -> Node:
    return _scan(builder, pd.logcumsumexp, "log_add_exp", out, x, axis)


@lowers(pd.argsort)
def _argsort(builder: GraphBuilder, x: Node, axis: int, descending: bool) -> list[Node]:
    sort = Sort(x, axis, descending)
    indices = first_indices(builder, sort, x.shape[axis])
    builder.sorts[indices] = sort
    return [take_along_axis(builder, x, indices, axis), indices]


def first_indices(builder: GraphBuilder, sort: Sort, count: Dim) -> Node:
    """The first `count` of the indices that an `argsort` gives."""
    x, axis, descending = sort
    order = (*(other for other in range(len(x.shape)) if other != axis), axis)
    rows = builder.dense(builder.transpose(x, order))
    indices = View.new(replaced(x.shape, axis, count), INT64, order)
    direction = "descending" if descending else "ascending"
    shape = _around(rows.shape, len(order) - 1)
    builder.add(Sequential(shape, x.dtype, [], pd.argsort, [rows], indices, direction, extent=count))
    return Load.of(indices)


@lowers(pd.nonzero)
def _nonzero(builder: GraphBuilder, out: Tensor, condition: Node) -> Node:
    """Count the elements, let Python read the count, list their flat positions, and turn those into coordinates."""
    count = out.shape[0]
    shape = condition.shape
    total = reduce(builder, pd.sum, builder.cast(condition, INT64), range(len(shape)))
    builder.add(Measure((), INT64, [Load.of(builder.view(total))], [count]))
    flat = View.new((count, 1), INT64)
    builder.add(Sequential((1, prod(shape), 1), BOOL, [], pd.nonzero, [builder.dense(condition)], flat, extent=count))
    if len(shape) == 1:
        return Load.of(flat)

    def row(dims: Shape) -> Node:
        return Load.of(View.new((len(dims),), INT64, contents=np.array(dims, object)))

    strides = row(tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))
    steps = builder.compute(pd.floor_divide, out.shape, INT64, Load.of(flat), strides)
    return builder.compute(pd.remainder, out.shape, INT64, steps, row(shape))
