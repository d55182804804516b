"""Paddle's views and fills. Here each gives a new tensor, as every op does."""

import typing
from typing import Annotated

from ..core.dtypes import INT64
from ..core.grad_op import shape_of
from ..core.op import op
from ..core.params import INT, Axis, Indices, Ints, Kind, Reference, Scalar, Sizes
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, MovesData
from ..errors import need
from . import indexing
from .casts import with_slope
from .indexing import embedding, from_front_only, index_add, index_select, take_along_axis
from .movement import expand, stack
from .ranges import positions
from .slicing import flip, from_front, narrow
from .sources import full, full_like


def _itemsize(given: object, x: Tensor | None) -> int:
    """It is written out, so that the op keeps its meaning where a target or `check` computes in another dtype."""
    itemsize = typing.cast(int, INT.coerce(given, x))
    if itemsize or x is None:
        return itemsize
    return x.dtype.itemsize


@op(MovesData, saves=[shape_of("input")])
def as_strided(
    input: Tensor, dims: Sizes, stride: Sizes, offset: int = 0, itemsize: Annotated[int, Kind(INT.name, _itemsize)] = 0
) -> Tensor:
    """The elements of `input`, in row-major order, at `offset + sum(index * stride)`.

    `offset` counts bytes, of which an element takes `itemsize`: by default, as many as its dtype has.
    """
    need(len(dims) == len(stride), "dims and stride differ in length")
    need(itemsize > 0 and offset % itemsize == 0, "offset must be a whole number of elements, in bytes")
    places = full(dims, offset // itemsize, INT64)
    for axis, (size, step) in enumerate(zip(dims, stride, strict=True)):
        places = places + positions(size, axis, len(dims)) * step
    elements = index_select(input.reshape([input.size]), from_front_only(places).reshape([places.size]))
    return elements.reshape(places.shape)


@op(MovesData, saves=[shape_of("input")])
def view_shape(input: Tensor, dims: Sizes) -> Tensor:
    """The same as `reshape`."""
    return input.reshape(dims)


@op(MovesData, saves=[shape_of("x")])
def trans_layout(x: Tensor, perm: Ints) -> Tensor:
    """The same as `transpose`."""
    return x.transpose(perm)


@op(MovesData, saves=[])
def reverse(x: Tensor, axis: Ints) -> Tensor:
    """The same as `flip`."""
    return flip(x, axis)


@op(MovesData, saves=[shape_of("x")])
def index_select_strided(x: Tensor, index: int, axis: Axis = 0) -> Tensor:
    """One slice of `x`, without `axis`."""
    return indexing.slice(x, axis, index, index + 1, axis)


@op(MovesData, saves=[shape_of("x")])
def crop(x: Tensor, shape: Sizes, offsets: Sizes = ()) -> Tensor:
    """The block of this shape that starts at `offsets`. A size of -1 runs to the end."""
    starts = offsets or (0,) * x.ndim
    need(len(shape) == len(starts) == x.ndim, "shape and offsets must hold a size for each axis")
    for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
        x = narrow(x, axis, start, from_front(size, x.shape[axis] - start + 1))
    return x


@op(KeepsHalves)
def fill(x: Reference, value: Scalar = 0.0) -> Tensor:
    """The same as `full_like`."""
    return full_like(x, value)


@op(MovesData)
def multiplex(inputs: list[Tensor], index: Indices) -> Tensor:
    """Row `i` of the input that `index[i]` names."""
    need(inputs[0].ndim, "it needs rows")
    choices = stack(inputs)
    rows = from_front_only(index).reshape([1, index.shape[0], *[1] * (choices.ndim - 2)])
    return take_along_axis(choices, expand(rows, [1, index.shape[0], *choices.shape[2:]]), 0)[0]


@op
def embedding_with_scaled_gradient(x: Indices, weight: Tensor, padding_idx: int = -1) -> Tensor:
    """`embedding`, where the gradient of each row is divided by the number of times that it is read."""
    rows = embedding(x, weight, padding_idx)
    ids = x.reshape([x.size])
    reads = index_add(full(weight.shape[:1], 0, weight.dtype), ids, full(ids.shape, 1, weight.dtype))
    return with_slope(rows, 1 / index_select(reads, ids).reshape([*x.shape, 1]))
