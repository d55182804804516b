"""Gathers and scatters. A negative index counts from the end, and one that is out of range is an error."""

import math
from typing import Literal

import numpy as np

from ..core.dtypes import BOOL, FLOAT32, FLOATS, INT64, Array, DType, lowest
from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Axis, Indices, Ints, Mask, Size, Sizes, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Accumulates, Exact, MayFail, MovesData, NoGradient, ProductOrGather, ShapeFromData
from ..errors import need
from ..shapes.dims import Shape, holds_any_integer, largest, static
from .constraints import (
    broadcast_shape,
    common_dtype,
    following,
    replaced,
    require_at_most,
    require_equal,
    require_rank,
    require_shape,
)
from .logic import mirror, where
from .movement import broadcast_tensors, expand
from .ranges import positions
from .scans import cumsum
from .slicing import from_front, narrow, strided_slice
from .sources import full

# Out of range for every size. It stands for a negative index in an op that does not count from the end.
FORBIDDEN_INDEX = -(2**63)


def _require_within(indices: Tensor, arr: Tensor, axis: int) -> None:
    require_rank(indices, arr.ndim)
    for count, size in zip(replaced(indices.shape, axis), replaced(arr.shape, axis), strict=True):
        require_at_most(count, size)


@primitive(MovesData, MayFail, saves=[shape_of("arr"), "indices"])
def take_along_axis(arr: Tensor, indices: Indices, axis: Axis) -> Tensor | ResultType:
    """For axis 1 of a matrix, `out[i, j] = arr[i, indices[i, j]]`.

    The result has the shape of `indices`, which on the other axes may be smaller than `arr`, but not larger.
    """
    _require_within(indices, arr, axis)
    return ResultType(indices.shape, arr.dtype)


@primitive(Accumulates, MayFail, saves=["arr", "indices", "values", "out"])
def put_along_axis(
    arr: Tensor,
    indices: Indices,
    values: Tensor,
    axis: Axis,
    reduce: Literal["assign", "add", "mul", "multiply", "amax", "amin", "mean"] = "assign",
    include_self: bool = True,
) -> Tensor | ResultType:
    """`arr`, with each of `values` combined into the element that `take_along_axis` would read for it.

    Core form: `values` has the shape of `indices`, `include_self` is true, and `reduce` is "add", "mul", "amax" or
    "assign", for which the last of repeated indices wins.
    """
    _require_within(indices, arr, axis)
    dtype = common_dtype(arr, values)
    if values.shape != indices.shape:
        values = _cut_or_stretched(values, indices.shape)
        if values.shape == indices.shape:
            return put_along_axis(arr, indices, values, axis, reduce, include_self)
    if reduce == "amin":
        return mirror(put_along_axis(mirror(arr), indices, mirror(values), axis, "amax", include_self))
    if reduce == "mean":
        total = put_along_axis(arr, indices, values, axis, "add", include_self)
        count = put_along_axis(full(arr.shape, 1, INT64), indices, 1, axis, "add", include_self).astype(dtype)
        if dtype in FLOATS:
            return total / count
        return total // count
    if reduce == "multiply":
        return put_along_axis(arr, indices, values, axis, "mul", include_self)
    if include_self:
        return ResultType(arr.shape, dtype)
    if reduce == "assign":
        return put_along_axis(arr, indices, values, axis)
    identity = {"add": 0, "mul": 1, "amax": lowest(dtype)}[reduce]
    out = put_along_axis(put_along_axis(arr, indices, identity, axis), indices, values, axis, reduce)
    if reduce == "amax" and dtype in FLOATS:
        # Values of -inf would share their gradient with the identity. Their mean is -inf too, and does not.
        return where(out == identity, put_along_axis(arr, indices, values, axis, "mean", include_self=False), out)
    return out


def _cut_or_stretched(values: Tensor, shape: Shape) -> Tensor:
    if values.ndim == len(shape):
        for axis, size in enumerate(shape):
            if values.shape[axis] not in (1, size):
                values = strided_slice(values, axis, 0, size, 1)
    return expand(values, shape)


@primitive(ProductOrGather, MovesData, MayFail, saves=[shape_of("x"), "index"])
def index_select(x: Tensor, index: Indices, axis: Axis = 0) -> Tensor | ResultType:
    """The slices of `x` along `axis` that the vector `index` names."""
    require_rank(index, 1)

    def pick(sizes: Array, places: Array) -> Array | None:
        size = x.shape[axis]
        in_range = all(isinstance(place, int) and -size <= place < size for place in places)  # pyright: ignore
        if not in_range:
            return None
        return np.take(sizes, places.astype(int), axis)

    return following(replaced(x.shape, axis, index.size), x.dtype, pick, x, index)


@primitive(Accumulates, MayFail, saves=["index", shape_of("add_value")])
def index_add(x: Tensor, index: Indices, add_value: Tensor, axis: Axis = 0) -> Tensor | ResultType:
    """`x`, with slice `i` of `add_value` added to slice `index[i]`, along `axis`. Repeated indices add up."""
    require_rank(index, 1)
    require_shape(add_value, replaced(x.shape, axis, index.size))
    return ResultType(x.shape, common_dtype(x, add_value))


@primitive(Exact, ShapeFromData, NoGradient)
def nonzero(condition: Tensor, dtype: DType = INT64) -> Tensor | ResultType:
    """The coordinates of the elements that are not 0, one row each, in row-major order.

    Core form: booleans, and int64 coordinates.
    """
    if (condition.dtype, dtype) != (BOOL, INT64):
        return nonzero(condition.astype(BOOL)).astype(dtype)
    return ResultType((current().facts.fresh(), condition.ndim), INT64)


@op(ProductOrGather, saves=[shape_of("x"), "index"])
def gather(x: Tensor, index: Indices, axis: Axis = 0) -> Tensor:
    """`index_select`, where `index` may also be a column, or 0-d to drop the axis."""
    require_rank(index, 0, 1, 2)
    if index.ndim == 2:
        require_equal(index.shape[1], 1)
    return index_select(x, index.reshape([-1]), axis).reshape(replaced(x.shape, axis, *index.shape[:1]))


@op(saves=[shape_of("x"), "index"])
def index_sample(x: Tensor, index: Indices) -> Tensor:
    """`out[i, j] = x[i, index[i, j]]`."""
    require_rank(x, 2)
    require_equal(x.shape[0], index.shape[0])
    return take_along_axis(x, from_front_only(index), 1)


def _as_table(x: Tensor, coordinates: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`x` with its leading axes merged, and the rows of it that `coordinates` name."""
    leading = x.shape[: len(coordinates)]
    need(0 < len(coordinates) <= x.ndim, f"{len(coordinates)} coordinates do not index {x}")
    rows = coordinates[0].reshape([-1])
    if len(coordinates) > 1:
        # Looking each one up in 0, 1, 2, ... checks its range and counts it from the front.
        rows, *others = (index_select(positions(n), c.reshape([-1])) for n, c in zip(leading, coordinates, strict=True))
        for size, coordinate in zip(leading[1:], others, strict=True):
            rows = rows * size + coordinate
    return x.reshape([math.prod(leading), *x.shape[len(leading) :]]), rows


def _columns(index: Tensor) -> list[Tensor]:
    need(index.ndim, "the index needs an axis of coordinates")
    return [index[..., column] for column in range(min(static(index.shape[-1])[0], 64))]


def put_at_places(x: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """`x`, with `values` at `places`, which count its elements in row-major order. `values` broadcasts to them."""
    updates = expand(values, places.shape).reshape([places.size])
    return put_along_axis(x.reshape([x.size]), places.reshape([places.size]), updates, 0).reshape(x.shape)


def _put_rows(table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    shape = (rows.size, *table.shape[1:])
    return put_along_axis(table, expand(rows.reshape([-1, *[1] * (table.ndim - 1)]), shape), values, 0)


@op(saves=[shape_of("x"), "index"])
def gather_nd(x: Tensor, index: Indices) -> Tensor:
    """The elements or slices of `x` whose leading coordinates the last axis of `index` holds."""
    if index.shape[-1:] == (0,):
        return expand(x, index.shape[:-1] + x.shape)
    table, rows = _as_table(x, _columns(index))
    return index_select(table, rows).reshape(index.shape[:-1] + table.shape[1:])


@op(saves=["index", shape_of("updates")])
def scatter_nd_add(x: Tensor, index: Indices, updates: Tensor) -> Tensor:
    """`x`, with `updates` added where `gather_nd` would read them."""
    if index.shape[-1:] == (0,):
        require_shape(updates, index.shape[:-1] + x.shape)
        return x + updates.reshape([math.prod(index.shape[:-1]), *x.shape]).sum(0).astype(x.dtype)
    table, rows = _as_table(x, _columns(index))
    require_shape(updates, index.shape[:-1] + table.shape[1:])
    return index_add(table, rows, updates.reshape([rows.size, *table.shape[1:]])).reshape(x.shape)


@op(saves=["index", shape_of("updates")])
def scatter(x: Tensor, index: Indices, updates: Tensor, overwrite: bool = True) -> Tensor:
    """`x` with the rows that `index` names replaced: by the last update of each, or else by their sum."""
    rows = index.reshape([-1])
    if not index.ndim:
        updates = updates.reshape([1, *x.shape[1:]])
    require_shape(updates, (rows.size, *x.shape[1:]))
    if overwrite:
        return _put_rows(x, rows, updates)
    written = put_along_axis(full(x.shape[:1], False, BOOL), rows, True, 0).reshape([-1, *[1] * (x.ndim - 1)])
    return index_add(where(written, 0, x), rows, updates)


@op
def index_put(x: Tensor, indices: list[Tensor], value: Tensor, accumulate: bool = False) -> Tensor:
    """`x` after `x[indices] = value`, or `+=`. Each index holds integers, or is a mask."""
    coordinates: list[Tensor] = []
    for index in indices:
        need(index.dtype not in FLOATS, "indices must be integers or booleans")
        if index.dtype == BOOL:
            require_shape(index, x.shape[len(coordinates) :][: index.ndim])
            coordinates += _columns(nonzero(index))
        else:
            coordinates.append(index)
    if len(coordinates) > 1:
        coordinates = broadcast_tensors(coordinates)
    table, rows = _as_table(x, coordinates)
    updates = expand(value, coordinates[0].shape + table.shape[1:]).reshape([rows.size, *table.shape[1:]])
    if accumulate:
        return index_add(table, rows, updates).reshape(x.shape)
    return _put_rows(table, rows, updates).reshape(x.shape)


@op(saves=[shape_of("x"), "mask"])
def masked_select(x: Tensor, mask: Mask) -> Tensor:
    """The elements of `x` where `mask` holds, as a vector. The two broadcast."""
    shape = broadcast_shape(x.shape, mask.shape)
    return index_select(expand(x, shape).reshape([-1]), nonzero(expand(mask, shape).reshape([-1])).reshape([-1]))


@op(ProductOrGather, saves=["x", shape_of("weight")])
def embedding(x: Indices, weight: Tensor, padding_idx: int = -1, sparse: bool = False) -> Tensor:
    """The rows of `weight` that `x` names. Row `padding_idx` reads as zeros; -1 means none. The gradient is dense."""
    require_rank(weight, 2)
    rows = index_select(weight, from_front_only(x).reshape([-1])).reshape([*x.shape, weight.shape[1]])
    if padding_idx == -1:
        return rows
    return where((x == padding_idx).reshape([*x.shape, 1]), 0, rows)


@op(NoGradient)
def one_hot(x: Indices, num_classes: Size) -> Tensor:
    """A float32 row for each element of `x`, with 1 at that index."""
    return put_along_axis(full([*x.shape, num_classes], 0, FLOAT32), from_front_only(x).reshape([*x.shape, 1]), 1, -1)


def from_front_only(index: Tensor) -> Tensor:
    """`index` as int64, with each negative one put out of range, so that using it is an error."""
    return where(index < 0, FORBIDDEN_INDEX, index.astype(INT64))


@op(MovesData, saves=[shape_of("x"), "repeats"])
def repeat_interleave_with_tensor_index(x: Tensor, repeats: Indices, axis: Axis = 0, output_size: int = -1) -> Tensor:
    """Slice `i` along `axis`, `repeats[i]` times in a row. `output_size`, unless -1, must be their sum."""
    require_shape(repeats, [x.shape[axis]])
    total = largest(current().elements(repeats.sum())[0], 0)
    # A slice's index is the number of runs that have ended by its place.
    ends = where(repeats < 0, FORBIDDEN_INDEX, cumsum(repeats))
    ended = cumsum(index_add(full([total + 1], 0, INT64), ends, full(ends.shape, 1, INT64)))
    sources = narrow(ended, 0, 0, total)
    if output_size != -1:
        sources = sources.reshape([output_size])
    return index_select(x, sources, axis)


@op(ProductOrGather, MovesData, saves=[shape_of("input")])
def slice(input: Tensor, axes: Ints, starts: Sizes, ends: Sizes, decrease_axis: Ints = ()) -> Tensor:
    """`input[start:end]` along each of `axes`. Those in `decrease_axis` hold one element, and are dropped."""
    need(len(axes) == len(starts) == len(ends), "axes, starts and ends differ in length")
    dropped = {wrap_axis(axis, input.ndim) for axis in decrease_axis}
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if wrap_axis(axis, input.ndim) in dropped and holds_any_integer(start):
            input = index_select(input, current().sizes((start,)), axis)  # whose shape does not depend on the index
        elif wrap_axis(axis, input.ndim) in dropped:
            input = narrow(input, axis % input.ndim, from_front(start, input.shape[axis]), 1)
        else:
            input = strided_slice(input, axis, start, end, 1)
    for axis in dropped:
        require_equal(input.shape[axis], 1)
    if not dropped:
        return input
    return input.reshape([dim for axis, dim in enumerate(input.shape) if axis not in dropped])
