"""The meanings of the primitives that make, move, index and reduce. Shapes are worked out afresh, from the kernels."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import TypeAlias, TypeVar

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, INT64, DType, lowest
from . import algebra
from .algebra import alias, at_most, choice, in_range, index_of, is_positive, is_zero, quotient, same_index, variable
from .constants import Constants
from .elementwise import compared, maximum
from .meaning import Result, meaning
from .sizes import broadcast_shapes, equal, holds, larger, require, require_shape, settled, smaller
from .terms import ONE, ZERO, Kind, Term, Undecided, added, as_term, multiplied
from .values import Index, Need, Role, Shape, Sign, Symbolic, Value, exact, for_all, masked, select, total

Ints: TypeAlias = Sequence[int]
T = TypeVar("T")
MOST_LISTED = 256  # elements of a constant
MOST_UNROLLED = 32  # terms of a sum of integers, which may be sizes


def replaced(items: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    return (*items[:axis], *new, *items[axis + 1 :])


def flattened(index: Index, shape: Shape) -> Term:
    flat = ZERO
    for place, size in zip(index, shape, strict=True):
        flat = flat * size + place
    return flat


def unflattened(flat: Term, shape: Shape) -> Index:
    places: list[Term] = []
    for size in reversed(shape[1:]):
        above = quotient(flat, size)
        places.append(flat - above * size)
        flat = above
    return (flat, *reversed(places)) if shape else ()


def reshaped(index: Index, old: Shape, new: Shape) -> Index:
    """The same place in another shape. Runs of axes of equal sizes are taken apart, which saves divisions."""
    for count, other in product(range(1, len(old)), range(1, len(new))):
        if multiplied(old[:count]) == multiplied(new[:other]) and multiplied(old[count:]) == multiplied(new[other:]):
            return reshaped(index[:count], old[:count], new[:other]) + reshaped(index[count:], old[count:], new[other:])
    return unflattened(flattened(index, old), new)


def _sizes(shape: Shape) -> Shape:
    require(all(holds(at_most(ZERO, size)) for size in shape))
    return shape


def _listed(values: Sequence[Value], place: Term) -> Value:
    if place.value is not None:
        return values[int(place.value)] if 0 <= place.value < len(values) else exact(0)
    return Value(added(is_zero(place - at) * value.term for at, value in enumerate(values))).after(*values)


# Sources


@meaning(pd.full)
def full(shape: Shape, value: float, dtype: DType, constant: Constants) -> Result:
    element = constant(value, dtype)
    return Result(_sizes(shape), lambda _: element)


@meaning(pd.assign_value)
def assign_value(shape: Ints, values: Sequence[float], dtype: DType, constant: Constants) -> Result:
    if len(values) > MOST_LISTED:
        raise Undecided(f"it has more than {MOST_LISTED} elements")
    sizes, elements = tuple(map(as_term, shape)), [constant(value, dtype) for value in values]
    return Result(sizes, lambda index: _listed(elements, flattened(index, sizes)))


@meaning(pd.shape)
def shape(input: Symbolic) -> Result:
    sizes = [Value(size, sign=Sign.NOT_NEGATIVE) for size in input.shape]
    return Result((as_term(input.rank),), lambda index: _listed(sizes, index[0]))


@meaning(pd.arange)
def arange(start: object, end: Symbolic | int) -> Result:
    """In core form it counts from 0."""
    count = end[(ZERO,) * end.rank] if isinstance(end, Symbolic) else exact(end)
    return Result((larger(settled(count.term), ZERO),), lambda index: Value(index[0]), count.needs)


@meaning(pd.uniform)
def uniform(shape: Shape, dtype: DType, seed: object) -> Result:
    """Any numbers, which depend on the seed and the flat index alone."""
    if not isinstance(seed, int):
        raise Undecided("its seed is not a constant")
    label = (f"<draw {seed}>", dtype.name)
    return Result(_sizes(shape), lambda index: Value(algebra.atom(Kind.ELEMENT, flattened(index, shape), label=label)))


# Movement


@meaning(pd.reshape, ["x"])
def reshape(x: Symbolic, shape: Shape) -> Result:
    size, sizes = multiplied(x.shape), list(shape)
    if multiplied(shape) != size and not holds(is_zero(size)):  # 0 copies a dim, unless there are no elements
        sizes = [x.shape[axis] if axis < x.rank and equal(dim, ZERO) else dim for axis, dim in enumerate(shape)]
    for axis, dim in enumerate(sizes):
        if equal(dim, -ONE):  # it takes what the others leave; those that `x` has too are cancelled first
            mine, others = list(x.shape), list(_sizes(replaced(sizes, axis)))
            for common in replaced(sizes, axis):
                if common in mine:
                    mine.remove(common)
                    others.remove(common)
            require(not holds(is_zero(multiplied(others))))
            sizes[axis] = quotient(multiplied(mine), multiplied(others))
    new = _sizes(tuple(sizes))
    require(equal(multiplied(new), size))
    return Result(new, lambda index: x[reshaped(index, new, x.shape)])


@meaning(pd.transpose, ["x"])
def transpose(x: Symbolic, perm: Ints) -> Result:
    return Result(tuple(x.shape[axis] for axis in perm), lambda index: x[[index[perm.index(a)] for a in range(x.rank)]])


@meaning(pd.expand, ["x"])
def expand(x: Symbolic, shape: Shape) -> Result:
    new = len(shape) - x.rank
    sizes = _sizes(tuple(x.shape[a - new] if a >= new and equal(dim, -ONE) else dim for a, dim in enumerate(shape)))
    require(
        all(old == 1 or equal(old, size) or equal(old, ONE) for old, size in zip(x.shape, sizes[new:], strict=True))
    )
    return Result(sizes, lambda index: x[index[new:]])


@meaning(pd.concat, ["x"])
def concat(x: Sequence[Symbolic], axis: int) -> Result:
    for part in x:
        require_shape(replaced(part.shape, axis), replaced(x[0].shape, axis))

    def element(index: Index) -> Value:
        values: list[Value] = []
        place = index[axis]
        for part in x:
            at = replaced(index, axis, place)
            values.append(masked(in_range(place, part.shape[axis]), lambda part=part, at=at: part[at]))
            place -= part.shape[axis]
        return Value(added(value.term for value in values)).after(*values)

    return Result(replaced(x[0].shape, axis, added(part.shape[axis] for part in x)), element)


@meaning(pd.strided_slice, ["x"])
def strided_slice(x: Symbolic, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Result:
    """As Python slices a list."""
    (axis,), (step,) = axes, strides
    size = x.shape[axis]
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)

    def clamped(bound: Term) -> Term:
        return larger(bound + size, low) if holds(is_positive(-bound)) else smaller(bound, high)

    first, last = clamped(starts[0]), clamped(ends[0])
    span = larger(last - first if step > 0 else first - last, ZERO)
    shape = replaced(x.shape, axis, quotient(span + abs(step) - 1, as_term(abs(step))))
    return Result(shape, lambda index: x[replaced(index, axis, first + index[axis] * step)])


class _Windows:
    """Where the windows of `unfold` and `fold` lie in an image."""

    def __init__(self, image: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints):
        self.kernel, self.strides, self.paddings, self.dilations = kernel_sizes, strides, paddings, dilations
        room = (image[a] + paddings[a] + paddings[a + 2] - dilations[a] * (kernel_sizes[a] - 1) - 1 for a in (0, 1))
        self.counts = _sizes(
            tuple(quotient(spare, as_term(step)) + 1 for spare, step in zip(room, strides, strict=True))
        )
        self.kernel_shape = tuple(map(as_term, kernel_sizes))

    def pixel(self, within: Index, window: Index) -> Index:
        return tuple(window[a] * self.strides[a] + within[a] * self.dilations[a] - self.paddings[a] for a in (0, 1))


@meaning(pd.unfold, ["x"])
def unfold(x: Symbolic, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Result:
    batch, channels, height, width = x.shape
    windows = _Windows((height, width), kernel_sizes, strides, paddings, dilations)

    def element(index: Index) -> Value:
        channel, *within = unflattened(index[1], (channels, *windows.kernel_shape))
        row, column = windows.pixel(tuple(within), unflattened(index[2], windows.counts))
        return masked(in_range(row, height) * in_range(column, width), lambda: x[index[0], channel, row, column])

    return Result((batch, channels * prod(kernel_sizes), multiplied(windows.counts)), element)


@meaning(pd.fold, ["x"])
def fold(
    x: Symbolic, output_sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Result:
    windows = _Windows(_sizes(output_sizes), kernel_sizes, strides, paddings, dilations)
    channels = quotient(x.shape[1], as_term(prod(kernel_sizes)))
    require_shape(x.shape[1:], (channels * prod(kernel_sizes), multiplied(windows.counts)))

    def element(index: Index) -> Value:
        def contribution(places: Index) -> Value:
            channel, *within = unflattened(places[0], (channels, *windows.kernel_shape))
            pixel = windows.pixel(tuple(within), unflattened(places[1], windows.counts))
            return masked(same_index((channel, *pixel), index[1:]), lambda: x[index[0], *places])

        return total(x.shape[1:], contribution)

    return Result((x.shape[0], channels, *output_sizes), element)


# Reductions


def _placed(index: Index, axes: Ints, places: Index) -> Index:
    return tuple(places[axes.index(axis)] if axis in axes else place for axis, place in enumerate(index))


def _reduction(
    x: Symbolic, axes: Ints, keepdim: bool, reduce: Callable[[Shape, Callable[[Index], Value]], Value]
) -> Result:
    kept = [axis for axis in range(x.rank) if keepdim or axis not in axes]

    def element(index: Index) -> Value:
        whole = _placed((ZERO,) * x.rank, kept, index)
        return reduce(tuple(x.shape[axis] for axis in axes), lambda places: x[_placed(whole, axes, places)])

    return Result(tuple(ONE if axis in axes else x.shape[axis] for axis in kept), element)


def _unrolled(shape: Shape, body: Callable[[Index], Value]) -> Value:
    count = multiplied(shape).value
    if count is None or count > MOST_UNROLLED:
        return total(shape, body)
    return sum((body(unflattened(as_term(flat), shape)) for flat in range(int(count))), exact(0))


@meaning(pd.sum, ["x"])
def sum_(x: Symbolic, axis: Ints, keepdim: bool) -> Result:
    return _reduction(x, axis, keepdim, _unrolled if x.dtype == INT64 else total)


@meaning(pd.reduce_as, ["x"])
def reduce_as(x: Symbolic, target: Shape) -> Result:
    extra = x.rank - len(target)
    stretched = [axis for axis, size in enumerate(_sizes(target), extra) if size == 1 or not equal(size, x.shape[axis])]
    require(all(equal(target[axis - extra], ONE) for axis in stretched))
    summed = _reduction(x, [*range(extra), *stretched], True, total)
    return Result(target, lambda index: summed.element((ZERO,) * extra + index))


def largest(shape: Shape, body: Callable[[Index], Value], if_empty: Value) -> Value:
    """The value at an index where it is largest."""

    def of_some() -> Value:
        variables = list(map(variable, shape))
        anywhere = body(index_of(variables))
        winner = (choice("argmax", variables, anywhere.term, axis) for axis in range(len(shape)))
        top = Value(alias(algebra.substituted(anywhere.term, dict(zip(variables, winner, strict=True)))))
        contest = compared(at_most, anywhere, top)
        return Value(top.term, for_all(variables, contest.needing(Role.LEMMA, contest.term).needs), anywhere.sign)

    return select(multiplied(map(is_positive, shape)), of_some, lambda: if_empty)


@meaning(pd.max)
def max_(x: Symbolic, axis: Ints, keepdim: bool, constant: Constants) -> Result:
    least = constant(lowest(x.dtype), x.dtype)
    return _reduction(x, axis, keepdim, lambda shape, body: largest(shape, body, least))


@meaning(pd.cumsum, ["x"])
def cumsum(x: Symbolic, axis: int) -> Result:
    def element(index: Index) -> Value:
        return total(
            (x.shape[axis],), lambda k: masked(at_most(k[0], index[axis]), lambda: x[replaced(index, axis, *k)])
        )

    return Result(x.shape, element)


@meaning(pd.matmul, ["x"], ["y"])
def matmul(x: Symbolic, y: Symbolic, transpose_x: bool, transpose_y: bool) -> Result:
    def ordered(first: Term, second: Term, transposed: bool) -> Index:
        return (second, first) if transposed else (first, second)

    rows, inner = ordered(x.shape[-2], x.shape[-1], transpose_x)
    also_inner, columns = ordered(y.shape[-2], y.shape[-1], transpose_y)
    require(equal(inner, also_inner))

    def element(index: Index) -> Value:
        *batch, row, column = index

        def term(k: Index) -> Value:
            left = x[(*batch, *ordered(row, k[0], transpose_x))[-x.rank :]]
            return left * y[(*batch, *ordered(k[0], column, transpose_y))[-y.rank :]]

        return total((inner,), term)

    return Result((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), rows, columns), element)


# Indexing


def _wrapped(index: Value, size: Term) -> Term:
    return alias(index.term + is_positive(-index.term) * size)


def _checked(indices: Symbolic, size: Term) -> tuple[Need, ...]:
    variables = indices.variables("c")
    index = indices[index_of(variables)]
    in_bounds = index.needing(Role.DOMAIN, at_most(-size, index.term)).needing(
        Role.DOMAIN, is_positive(size - index.term)
    )
    return for_all(variables, in_bounds.needs)


def _require_within(indices: Symbolic, arr: Symbolic, axis: int) -> None:
    pairs = zip(replaced(indices.shape, axis), replaced(arr.shape, axis), strict=True)
    require(all(holds(at_most(count, size)) for count, size in pairs))


@meaning(pd.take_along_axis, ["arr"])
def take_along_axis(arr: Symbolic, indices: Symbolic, axis: int) -> Result:
    _require_within(indices, arr, axis)
    size = arr.shape[axis]
    return Result(indices.shape, lambda i: arr[replaced(i, axis, _wrapped(indices[i], size))], _checked(indices, size))


@meaning(pd.index_select, ["x"])
def index_select(x: Symbolic, index: Symbolic, axis: int) -> Result:
    size = x.shape[axis]
    shape = replaced(x.shape, axis, *index.shape)
    return Result(shape, lambda i: x[replaced(i, axis, _wrapped(index[i[axis],], size))], _checked(index, size))


@meaning(pd.index_add, ["x", "add_value"])
def index_add(x: Symbolic, index: Symbolic, add_value: Symbolic, axis: int) -> Result:
    size = x.shape[axis]
    require_shape(add_value.shape, replaced(x.shape, axis, *index.shape))

    def element(i: Index) -> Value:
        def addend(k: Index) -> Value:
            return masked(is_zero(_wrapped(index[k], size) - i[axis]), lambda: add_value[replaced(i, axis, *k)])

        return x[i] + total(index.shape, addend)

    return Result(x.shape, element, _checked(index, size))


@meaning(pd.put_along_axis, ["arr", "values"])
def put_along_axis(
    arr: Symbolic, indices: Symbolic, values: Symbolic, axis: int, reduce: str, constant: Constants
) -> Result:
    if reduce not in ("add", "assign", "amax") or (arr.dtype == BOOL and reduce == "add"):
        raise Undecided(f'it has no meaning here with reduce="{reduce}"')
    _require_within(indices, arr, axis)
    require_shape(values.shape, indices.shape)
    size, along = arr.shape[axis], (indices.shape[axis],)

    def element(i: Index) -> Value:
        def lands(k: Index) -> Term:
            return is_zero(_wrapped(indices[replaced(i, axis, *k)], size) - i[axis])

        def update(k: Index) -> Value:
            return values[replaced(i, axis, *k)]

        def updated() -> Value:
            if reduce == "add":
                return arr[i] + total(along, lambda k: masked(lands(k), lambda: update(k)))
            if reduce == "amax":
                least = constant(lowest(arr.dtype), arr.dtype)
                return maximum(
                    arr[i], largest(along, lambda k: select(lands(k), lambda: update(k), lambda: least), least)
                )
            last = largest(along, lambda k: Value(lands(k) * (k[0] + 1) - 1), exact(-1))
            return select(at_most(ZERO, last.term), lambda: update((last.term,)), lambda: arr[i]).after(last)

        covered = map(in_range, replaced(i, axis), replaced(indices.shape, axis))
        return select(multiplied(covered), updated, lambda: arr[i])

    return Result(arr.shape, element, _checked(indices, size))


@meaning(pd.argsort)
def argsort(x: Symbolic, axis: int, descending: bool, stable: bool) -> list[Result]:
    """Some order, which depends only on the row, and changes only where two of its elements cross."""

    def order(index: Index) -> Value:
        over, other = variable(x.shape[axis]), variable(x.shape[axis])
        element, rival = (x[replaced(index, axis, each.term)] for each in (over, other))
        place = choice(f"argsort {descending}", [over], element.term, 0, index[axis])
        return Value(place, for_all([over, other], compared(at_most, element, rival).needs))

    def sorted_element(index: Index) -> Value:
        return x[replaced(index, axis, orders[index].term)].after(orders[index])

    orders = Symbolic(x.shape, INT64, order)
    return [Result(x.shape, sorted_element), Result(x.shape, orders.__getitem__)]


@meaning(pd.nonzero)
def nonzero(condition: Symbolic) -> Result:
    """As many indices as there are true elements, which depend only on the condition."""
    count = total(condition.shape, condition.__getitem__)

    def element(index: Index) -> Value:
        variables = list(map(variable, condition.shape))
        truth = condition[index_of(variables)].term
        coordinates = [Value(choice("nonzero", variables, truth, axis, index[0])) for axis in range(condition.rank)]
        return _listed(coordinates, index[1])

    return Result((settled(count.term), as_term(condition.rank)), element, count.needs)
