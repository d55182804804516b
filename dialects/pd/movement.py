"""Ops that rearrange or repeat elements."""

import math
import typing
from typing import Annotated

import numpy as np

from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import INTS, Axis, Ints, Kind, Reference, Sizes, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import MovesData
from ..errors import need
from ..shapes.dims import Dim, Shape, bounds, divide_exactly, holds_any_integer, is_static
from .constraints import (
    broadcast_shape,
    common_dtype,
    following,
    replaced,
    require_equal,
    require_rank,
    require_shape,
    require_stretches,
)


def _may_be_minus_one(dim: Dim) -> bool:
    return bounds(dim)[0] < 0 and holds_any_integer(dim)


def is_as_asked(result: Shape, asked: Shape) -> bool:
    """Whether a shape operand is what the result has. One that depends on data may turn out to hold -1."""
    return all(given in (-1, dim) for given, dim in zip(asked, result, strict=True))


@primitive(MovesData, saves=[shape_of("x")])
def reshape(x: Tensor, shape: Sizes) -> Tensor | ResultType:
    """The elements of `x`, in row-major order, in a new shape.

    One size may be -1, for whatever is left. A 0 copies that dim of `x`, unless `x` is empty.
    """
    facts = current().facts
    if 0 in shape[: x.ndim] and x.size != 0:
        return reshape(x, [x.shape[axis] if dim == 0 and axis < x.ndim else dim for axis, dim in enumerate(shape)])
    if any(map(_may_be_minus_one, shape)):
        return ResultType(
            tuple(facts.fresh() if dim == -1 or _may_be_minus_one(dim) else dim for dim in shape), x.dtype
        )
    if -1 in shape:
        axis = shape.index(-1)
        others = facts.sizes(replaced(shape, axis))
        # Equal factors cancel first, so that the rest is known even where they are 0.
        mine = list(x.shape)
        theirs = list(others)
        for dim in others:
            if dim in mine:
                mine.remove(dim)
                theirs.remove(dim)
        need(0 not in theirs, "-1 beside a size of 0 could stand for any size")
        rest = divide_exactly(math.prod(mine), math.prod(theirs))
        if rest is None:
            rest = math.prod(mine) // math.prod(theirs)
        shape = replaced(shape, axis, rest)
        if not is_static(others) or 0 in others:
            return reshape(x, shape)
    shape = facts.sizes(shape)
    require_equal(x.size, math.prod(shape))
    return following(shape, x.dtype, lambda sizes: sizes, x)


@primitive(MovesData, saves=[shape_of("x")])
def transpose(x: Tensor, perm: Ints) -> Tensor | ResultType:
    """`x` with its axes reordered: axis `i` of the result is axis `perm[i]` of `x`. Core form: no negative axis."""
    order = tuple(wrap_axis(axis, x.ndim) for axis in perm)
    need(sorted(order) == list(range(x.ndim)), "perm must name each axis once")
    if order == perm:
        return ResultType(tuple(x.shape[axis] for axis in order), x.dtype)
    return transpose(x, order)


@primitive(MovesData, saves=[shape_of("x")])
def expand(x: Tensor, shape: Sizes) -> Tensor | ResultType:
    """`x` broadcast to `shape`. A size of -1 keeps that dim of `x`; in core form it can arise only at run time."""
    facts = current().facts
    new = len(shape) - x.ndim
    need(new >= 0, "the shape has fewer dims than x")
    if -1 in shape[new:]:
        return expand(x, [x.shape[axis - new] if dim == -1 and axis >= new else dim for axis, dim in enumerate(shape)])
    if any(map(_may_be_minus_one, shape)):
        return ResultType(tuple(facts.fresh() if _may_be_minus_one(dim) else dim for dim in shape), x.dtype)
    shape = facts.sizes(shape)
    require_stretches(x.shape, shape)
    return following(shape, x.dtype, lambda sizes: np.broadcast_to(sizes, shape), x)  # pyright: ignore


@primitive(MovesData)
def concat(x: list[Tensor], axis: Axis = 0) -> Tensor | ResultType:
    """The tensors joined along `axis`. Their other dims must be equal."""
    for part in x:
        require_rank(part, x[0].ndim)
        require_shape(part, replaced(x[0].shape, axis, part.shape[axis]))
    shape = replaced(x[0].shape, axis, sum(part.shape[axis] for part in x))
    return following(shape, common_dtype(*x), lambda *parts: np.concatenate(parts, axis), *x)


@op(MovesData)
def stack(x: list[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    return concat([unsqueeze(part, axis) for part in x], axis)


@op(MovesData, saves=[shape_of("x")])
def flatten(x: Tensor, start_axis: int = 0, stop_axis: int = -1) -> Tensor:
    """`x` with the axes from `start_axis` to `stop_axis` merged. A 0-d tensor becomes a vector."""
    start = wrap_axis(start_axis, x.ndim)
    stop = wrap_axis(stop_axis, x.ndim) + 1
    need(start < stop, "start_axis comes after stop_axis")
    return x.reshape([*x.shape[:start], math.prod(x.shape[start:stop]), *x.shape[stop:]])


@op(MovesData, saves=[shape_of("x")])
def unsqueeze(x: Tensor, axis: Ints) -> Tensor:
    """`x` with axes of size 1 inserted, one after another."""
    shape = list(x.shape)
    for place in axis:
        shape.insert(wrap_axis(place, len(shape) + 1), 1)
    return x.reshape(shape)


def _squeezed_axes(axis: object, x: Tensor | None) -> tuple[int, ...]:
    """No axis stands for the static ones, which are written out, since arrays do not tell which those were."""
    given = typing.cast(Ints, INTS.coerce(axis, x))
    if given or x is None or is_static(x.shape):
        return given
    return tuple(place for place, dim in enumerate(x.shape) if isinstance(dim, int))


@op(MovesData)  # the grad op takes `x`, since a shape value does not tell which dims are static
def squeeze(x: Tensor, axis: Annotated[tuple[int, ...], Kind(INTS.name, _squeezed_axes)] = ()) -> Tensor:
    """`x` without the given axes. One of another static size than 1 stays, and a dynamic one must be 1.

    With no axis given, every static 1 goes.
    """
    chosen = {wrap_axis(place, x.ndim) for place in axis} & set(range(x.ndim))
    for place in chosen:
        if not isinstance(x.shape[place], int):
            require_equal(x.shape[place], 1)
    if not axis:
        return x.reshape([dim for dim in x.shape if dim != 1])
    gone = {place for place in chosen if x.shape[place] == 1 or not isinstance(x.shape[place], int)}
    return x.reshape([dim for place, dim in enumerate(x.shape) if place not in gone])


@op(MovesData, saves=[shape_of("x"), "y"])
def expand_as(x: Tensor, y: Reference | None = None, target_shape: Sizes = ()) -> Tensor:
    """`x` broadcast to the shape of `y`, or without `y` to `target_shape`."""
    if y is None:
        return expand(x, target_shape)
    return expand(x, y.shape)


@op(MovesData)
def broadcast_tensors(input: list[Tensor]) -> list[Tensor]:
    """The tensors, each broadcast to their common shape."""
    shape = broadcast_shape(*(tensor.shape for tensor in input))
    return [expand(tensor, shape) for tensor in input]


@op(MovesData)
def meshgrid(inputs: list[Tensor]) -> list[Tensor]:
    """A grid for each vector: the `i`-th varies along axis `i`."""
    shape = [vector.size for vector in inputs]
    for vector in inputs:
        require_rank(vector, 0, 1)
    return [expand(v.reshape([v.size, *[1] * (len(inputs) - axis - 1)]), shape) for axis, v in enumerate(inputs)]


@op(MovesData, saves=[shape_of("x")])
def tile(x: Tensor, repeat_times: Sizes) -> Tensor:
    """Copies of `x`, side by side along each axis."""
    rank = max(x.ndim, len(repeat_times))
    shape = left_padded(x.shape, rank)
    repeats = left_padded(current().facts.sizes(repeat_times), rank)
    copies = expand(x.reshape(interleaved((1,) * rank, shape)), interleaved(repeats, shape))
    return copies.reshape([count * size for count, size in zip(repeats, shape, strict=True)])


@op(MovesData, saves=[shape_of("x")])
def repeat_interleave(x: Tensor, repeats: int, axis: Axis = 0, output_size: int = -1) -> Tensor:
    """Each slice along `axis`, `repeats` times in a row."""
    size = x.shape[axis]
    if output_size != -1:
        require_equal(size * repeats, output_size)
    copies = expand(unsqueeze(x, axis + 1), replaced(x.shape, axis, size, *current().facts.sizes((repeats,))))
    return copies.reshape(replaced(x.shape, axis, size * repeats))


def left_padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def interleaved(first: Shape, second: Shape) -> list[Dim]:
    return [dim for pair in zip(first, second, strict=True) for dim in pair]


def move_axis(x: Tensor, source: int, target: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(target % x.ndim, order.pop(source))
    if order == sorted(order):
        return x
    return transpose(x, order)


def channels_first(x: Tensor, data_format: str) -> Tensor:
    if not data_format.endswith("C"):
        return x
    return move_axis(x, -1, 1)


def in_format(x: Tensor, data_format: str) -> Tensor:
    """Undoes `channels_first`."""
    if not data_format.endswith("C"):
        return x
    return move_axis(x, 1, -1)
