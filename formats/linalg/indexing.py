"""Gathers, scatters and sorting. `linalg` cannot write at a computed place, so every result element searches."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from math import nan, prod

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, INT64, widened
from ...dialects.core.handler import ResultType
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Dim
from ..export.accumulation import BLOCK, may_drift
from .movement import within
from .reductions import scan, summed
from .scalars import INDEX, Scalar, constant, first_where, fold_range, guarded, select, sum_range
from .sizes import as_dim, size
from .state import converts
from .tensors import Read, at, cast, compute, doubling, moved, position, positions, reshape, stored

# Up to this many indices along an axis are compared one by one, without sorting.
FEW_INDICES = 16
COMBINE = {"add": operator.add, "mul": operator.mul, "amax": Scalar.maximum, "assign": lambda old, new: new}


def _from_front(index: Scalar, length: Dim) -> Scalar:
    index = index.astype(INT64)
    return select(index < 0, index + size(length).astype(INT64), index)


@converts(pd.take_along_axis)
def _take_along_axis(out: ResultType, arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    arr = stored(arr)

    def element(index: Scalar) -> Scalar:
        place = moved(positions(arr.ndim), axis, _from_front(index, arr.shape[axis]).astype(INDEX))
        # Where sizes depend on data, nothing has promised that the other axes fit.
        unproven = (i for i in range(arr.ndim) if i == axis or arr.shape[i] != out.shape[i])
        inside = reduce(operator.and_, (within(place[i], arr.shape[i]) for i in unproven))
        return guarded(inside, lambda: at(arr, place), constant(nan if arr.dtype in FLOATS else 0, arr.dtype))

    return compute(out.shape, out.dtype, element, indices)


@converts(pd.index_select)
def _index_select(out: ResultType, x: Tensor, index: Tensor, axis: int) -> Tensor:
    return _take_along_axis(out, x, reshape(index, index.shape + (1,) * (x.ndim - axis - 1)), axis)


def sorting_order(keys: Tensor, axis: int, precedes: Callable[[Scalar, Scalar], Scalar]) -> Tensor:
    """A stable merge sort. Each element of a merged run bisects for the element that belongs there."""
    keys, length = stored(keys), size(keys.shape[axis])

    def merge(order: Read, width: Scalar) -> Scalar:
        place = positions(keys.ndim)
        first = place[axis] - place[axis] % (width * 2)
        middle = (first + width).minimum(length)
        end = (middle + width).minimum(length)

        def source(index: Scalar) -> Scalar:
            return order(moved(place, axis, index.minimum(length - 1)))

        def overtakes(right: Scalar, left: Scalar) -> Scalar:
            return precedes(*(at(keys, moved(place, axis, source(i).astype(INDEX))) for i in (right, left)))

        # When this element is due, the next unused ones of the two runs are at places that add up to `both`.
        both = place[axis] + middle
        low = first.maximum(both - end)
        high = middle.minimum(place[axis])
        left = first_where(low, high, lambda left: overtakes(both - left - 1, left))
        right = both - left
        return source(select((left == middle) | (right < end) & overtakes(right, left), right, left))

    return doubling(keys.shape, INT64, axis, lambda place: place[axis], merge)


@converts(pd.argsort)
def _argsort(x: Tensor, axis: int, descending: bool) -> list[Tensor]:
    def less(a: Scalar, b: Scalar) -> Scalar:
        a = a.widened()
        b = b.widened()
        if x.dtype in FLOATS:
            return (a < b) | b.is_nan() & ~a.is_nan()
        return a < b

    order = sorting_order(x, axis, (lambda a, b: less(b, a)) if descending else less)
    return [compute(x.shape, x.dtype, lambda i: at(x, moved(positions(x.ndim), axis, i.astype(INDEX))), order), order]


def _scatter(x: Tensor, indices: Tensor, values: Tensor, axis: int, how: str) -> Tensor:
    """`indices` has the shape of `values`, or is a vector along `axis`. Repeated ones are combined in their order."""
    if 0 in values.shape:
        return x
    own_axis = axis if indices.ndim > 1 else 0
    count = indices.shape[own_axis]
    along = x.shape[axis]
    targets = stored(compute(indices.shape, INT64, lambda index: _from_front(index, along), indices))
    values = stored(values)
    few = isinstance(count, int) and count <= FEW_INDICES
    order = None if few else sorting_order(targets, own_axis, operator.lt)
    dtype = widened(x.dtype)
    widths = (BLOCK**3, BLOCK**2, BLOCK) if how == "add" and may_drift(x, count) else ()

    def element(old: Scalar) -> Scalar:
        place = positions(x.ndim)
        here = place[axis].astype(INT64)
        start = old.astype(dtype)

        def entry(table: Tensor, index: Scalar) -> Scalar:
            return at(table, moved(place, axis, index) if table.ndim > 1 else [index])

        def include(total: Scalar, index: Scalar) -> Scalar:
            return COMBINE[how](total, entry(values, index).astype(dtype))

        def combined() -> Scalar:
            none = constant(0)
            every = size(count)
            if order is None:
                return fold_range(none, every, start, lambda t, i: select(entry(targets, i) == here, include(t, i), t))
            source = partial(entry, order)
            first = first_where(none, every, lambda i: entry(targets, source(i).astype(INDEX)) >= here)
            end = first_where(first, every, lambda i: entry(targets, source(i).astype(INDEX)) > here)
            return sum_range(first, end, start, lambda total, i: include(total, source(i).astype(INDEX)), widths)

        shorter = [place[i] < size(dim) for i, dim in enumerate(values.shape) if i != axis and dim != x.shape[i]]
        if shorter:
            return guarded(reduce(operator.and_, shorter), combined, start)
        return combined()

    return compute(x.shape, x.dtype, element, x)


@converts(pd.put_along_axis)
def _put_along_axis(arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    return _scatter(arr, indices, values, axis, reduce)


@converts(pd.index_add)
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, axis: int) -> Tensor:
    return _scatter(x, index, add_value, axis, "add")


@converts(pd.nonzero)
def _nonzero(condition: Tensor) -> Tensor:
    """Row `r` is the first place at which the running count exceeds `r`."""
    shape = condition.shape
    total = condition.size
    flags = reshape(condition, (total,))
    counts = scan(flags, 0, operator.add, INT64)
    rows = as_dim(at(summed(cast(flags, INT64), [0]), []).astype(INDEX))
    found = compute((rows,), INT64, lambda: _first_above(counts, position(0).astype(INT64)))

    def coordinate(flat: Scalar) -> Scalar:
        result = constant(0)
        column = position(1)
        for axis, dim in enumerate(shape):
            index = flat.astype(INDEX) / size(prod(shape[axis + 1 :])).maximum(1) % size(dim).maximum(1)
            result = select(column == axis, index, result)
        return result

    return compute((rows, len(shape)), INT64, coordinate, reshape(found, (rows, 1)))


def _first_above(counts: Tensor, limit: Scalar) -> Scalar:
    return first_where(constant(0), size(counts.size), lambda index: at(counts, [index]) > limit)
