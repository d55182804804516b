"""Gathers, scatters and sorting. With no op of their kind, they compare every index with every place."""

from math import nan, prod

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOATS, INT64, lowest
from ....dialects.core.handler import ResultType, current
from ....dialects.core.tensor import Tensor
from ....dialects.pd.constraints import replaced
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow
from ....dialects.shapes.dims import Dim, Shape, largest
from .registry import expands, offered


def _checked(indices: Tensor, size: Dim) -> Tensor:
    """Counted from the front. Looking them up makes one that is out of range an error, if the target can gather."""
    if offered(pd.index_select, pd.take_along_axis):
        return pd.index_select(positions(size), indices.reshape([indices.size])).reshape(indices.shape)
    indices = indices.astype(INT64)
    return pd.where(indices < 0, indices + size, indices)


def _flat_places(shape: Shape, indices: Tensor, axis: int) -> Tensor:
    """Where, in a tensor of `shape` laid out flat, `take_along_axis` reads."""
    places = _checked(indices, shape[axis]) * prod(shape[axis + 1 :])
    for other, count in enumerate(indices.shape):
        if other != axis and count != 1:
            places += positions(count, other, indices.ndim) * prod(shape[other + 1 :])
    return places.reshape([indices.size])


def _along(index: Tensor, axis: int, shape: Shape) -> Tensor:
    """A vector of indices, repeated over the other axes of `shape`."""
    return pd.expand(index.reshape([index.size, *[1] * (len(shape) - axis - 1)]), shape)


def _corner(x: Tensor, shape: Shape, axis: int) -> Tensor:
    """The part of `x` that indices of `shape` can reach."""
    for other, count in enumerate(shape):
        if other != axis and count != x.shape[other]:
            x = narrow(x, other, 0, count)
    return x


def _hits(indices: Tensor, size: Dim, axis: int) -> Tensor:
    """With a new axis before `axis`: whether each index names each of `size` places."""
    return pd.unsqueeze(_checked(indices, size), axis) == positions(size, axis, indices.ndim + 1)


@expands(pd.take_along_axis)
def take_along_axis(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    """An `index_select` of the flat tensor. Without that, `n` comparisons for each index into an axis of `n`; one that
    is out of range then gives NaN, or 0 for integers.
    """
    if offered(pd.index_select):
        return pd.index_select(arr.reshape([arr.size]), _flat_places(arr.shape, indices, axis)).reshape(indices.shape)
    hits = _hits(indices, arr.shape[axis], axis)
    candidates = pd.unsqueeze(_corner(arr, indices.shape, axis), axis + 1)
    taken = pd.max(pd.where(hits, candidates, lowest(arr.dtype)), axis)
    return pd.where(pd.max(hits, axis), taken, nan if arr.dtype in FLOATS else 0)


@expands(pd.index_select)
def index_select(out: ResultType, x: Tensor, index: Tensor, axis: int) -> Tensor:
    """A `take_along_axis`."""
    return pd.take_along_axis(x, _along(index, axis, out.shape), axis)


@expands(pd.index_add)
def index_add(x: Tensor, index: Tensor, add_value: Tensor, axis: int) -> Tensor:
    """A `put_along_axis`."""
    return pd.put_along_axis(x, _along(index, axis, add_value.shape), add_value, axis, "add")


@expands(pd.put_along_axis)
def put_along_axis(arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    """For "add", an `index_add` into the flat tensor. Otherwise, or without that, `n` comparisons for each index into
    an axis of `n`.
    """
    if reduce == "add" and offered(pd.index_add):
        places = _flat_places(arr.shape, indices, axis)
        return pd.index_add(arr.reshape([arr.size]), places, values.reshape([places.size])).reshape(arr.shape)
    hits = _hits(indices, arr.shape[axis], axis)
    old = _corner(arr, indices.shape, axis)
    terms = pd.unsqueeze(values, axis)
    each = axis + 1  # the axis along which the indices now lie
    if reduce == "add":
        new = (old + pd.where(hits, terms, 0).sum(each).astype(arr.dtype)).astype(arr.dtype)
    elif reduce == "amax":
        new = pd.maximum(old, pd.max(pd.where(hits, terms, lowest(arr.dtype)), each))
    elif reduce == "mul":
        factors = pd.concat([pd.unsqueeze(old, each), pd.where(hits, terms, 1)], each)
        new = narrow(pd.cumprod(factors, each), each, values.shape[axis], 1).reshape(old.shape)
    else:
        last = pd.max(pd.where(hits, positions(values.shape[axis], each, hits.ndim), -1), each)
        padded = pd.concat([pd.full(replaced(values.shape, axis, 1), 0, arr.dtype), values], axis)
        new = pd.where(last < 0, old, pd.take_along_axis(padded, pd.maximum(last, -1) + 1, axis))
    return _into_corner(arr, new)


def _into_corner(x: Tensor, part: Tensor) -> Tensor:
    if part.shape == x.shape:
        return part
    widths = [width for size, count in zip(x.shape, part.shape, strict=True) for width in (0, size - count)]
    inside = pd.pad(pd.full(part.shape, True, BOOL), widths, False)
    return pd.where(inside.reshape(x.shape), pd.pad(part, widths).reshape(x.shape), x)


@expands(pd.argsort)
def argsort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """Each element counts those that come before it: `n * n` comparisons for an axis of `n`."""
    length = x.shape[axis]
    rank = x.ndim + 1
    other = pd.unsqueeze(x, axis)
    own = pd.unsqueeze(x, axis + 1)
    first, second = (own, other) if descending else (other, own)
    is_less = first < second
    is_tie = first == second
    if x.dtype in FLOATS:
        is_less = pd.where(second == second, is_less, first == first)
        is_tie = pd.where(second == second, is_tie, first != first)
    is_earlier = positions(length, axis + 1, rank) < positions(length, axis, rank)
    places = (is_less | (is_tie & is_earlier)).sum(axis + 1)
    is_there = pd.unsqueeze(places, axis) == positions(length, axis, rank)
    order = pd.where(is_there, positions(length, axis + 1, rank), 0).sum(axis + 1)
    return pd.take_along_axis(x, order, axis), order


@expands(pd.nonzero)
def nonzero(condition: Tensor) -> Tensor:
    """A `cumsum` and an `index_add`. The size of the result still depends on data."""
    size = condition.size
    flags = condition.reshape([condition.size])
    (count,) = current().facts.sizes(tuple(current().elements(flags.sum())))
    if not condition.ndim:
        return pd.full([count, 0], 0, INT64)
    slots = pd.where(flags, pd.cumsum(flags, 0), 0)  # the first slot takes all that is false
    places = pd.index_select(pd.index_add(pd.full([size + 1], 0, INT64), slots, positions(size)), positions(count) + 1)
    columns = []
    for dim in reversed(condition.shape):
        columns.append(places % largest(dim, 1))
        places //= largest(dim, 1)
    return pd.stack(columns[::-1], 1)
