"""The meanings of the primitives that make and move elements. Shapes are worked out afresh, from the kernels."""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import TypeAlias, TypeVar

from ....dialects import pd
from ....dialects.core.dtypes import DType
from . import algebra
from .algebra import at_most, in_range, is_positive, is_zero, quotient, same_index
from .constants import Constants
from .meaning import Result, meaning
from .sizes import equal, holds, larger, require, require_shape, settled, smaller
from .terms import ONE, ZERO, Kind, Term, Undecided, added, as_term, multiplied
from .values import Index, Shape, Sign, SymbolicTensor, Value, exact, masked, total

Ints: TypeAlias = Sequence[int]
T = TypeVar("T")
MAX_LISTED = 256  # elements of a constant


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
    if shape:
        return (flat, *reversed(places))
    return ()


def reshaped(index: Index, old: Shape, new: Shape) -> Index:
    """The same place in another shape. Runs of axes of equal sizes are taken apart, which saves divisions."""
    for count, other in product(range(1, len(old)), range(1, len(new))):
        if multiplied(old[:count]) == multiplied(new[:other]) and multiplied(old[count:]) == multiplied(new[other:]):
            return reshaped(index[:count], old[:count], new[:other]) + reshaped(index[count:], old[count:], new[other:])
    return unflattened(flattened(index, old), new)


def checked_sizes(shape: Shape) -> Shape:
    require(all(holds(at_most(ZERO, size)) for size in shape))
    return shape


def listed(values: Sequence[Value], place: Term) -> Value:
    if place.value is not None:
        if 0 <= place.value < len(values):
            return values[int(place.value)]
        return exact(0)
    return Value(added(is_zero(place - at) * value.term for at, value in enumerate(values))).after(*values)


# Sources


@meaning(pd.full)
def full(shape: Shape, value: float, dtype: DType, constant: Constants) -> Result:
    element = constant(value, dtype)
    return Result(checked_sizes(shape), lambda _: element)


@meaning(pd.assign_value)
def assign_value(shape: Ints, values: Sequence[float], dtype: DType, constant: Constants) -> Result:
    if len(values) > MAX_LISTED:
        raise Undecided(f"it has more than {MAX_LISTED} elements")
    sizes = tuple(map(as_term, shape))
    elements = [constant(value, dtype) for value in values]
    return Result(sizes, lambda index: listed(elements, flattened(index, sizes)))


@meaning(pd.shape)
def shape(input: SymbolicTensor) -> Result:
    sizes = [Value(size, sign=Sign.NOT_NEGATIVE) for size in input.shape]
    return Result((as_term(input.rank),), lambda index: listed(sizes, index[0]))


@meaning(pd.arange)
def arange(start: object, end: SymbolicTensor | int) -> Result:
    """In core form it counts from 0."""
    if isinstance(end, SymbolicTensor):
        count = end[(ZERO,) * end.rank]
    else:
        count = exact(end)
    return Result((larger(settled(count.term), ZERO),), lambda index: Value(index[0]), count.needs)


@meaning(pd.uniform)
def uniform(shape: Shape, dtype: DType, seed: object) -> Result:
    """Any numbers, which depend on the seed and the flat index alone."""
    if not isinstance(seed, int):
        raise Undecided("its seed is not a constant")
    label = (f"<draw {seed}>", dtype.name)
    return Result(
        checked_sizes(shape), lambda index: Value(algebra.atom(Kind.ELEMENT, flattened(index, shape), label=label))
    )


# Movement


@meaning(pd.reshape, linear=[["x"]])
def reshape(x: SymbolicTensor, shape: Shape) -> Result:
    size = multiplied(x.shape)
    sizes = list(shape)
    if multiplied(shape) != size and not holds(is_zero(size)):  # 0 copies a dim, unless there are no elements
        sizes = [x.shape[axis] if axis < x.rank and equal(dim, ZERO) else dim for axis, dim in enumerate(shape)]
    for axis, dim in enumerate(sizes):
        if equal(dim, -ONE):  # it takes what the others leave; those that `x` has too are cancelled first
            mine = list(x.shape)
            others = list(checked_sizes(replaced(sizes, axis)))
            for common in replaced(sizes, axis):
                if common in mine:
                    mine.remove(common)
                    others.remove(common)
            require(not holds(is_zero(multiplied(others))))
            sizes[axis] = quotient(multiplied(mine), multiplied(others))
    new = checked_sizes(tuple(sizes))
    require(equal(multiplied(new), size))
    return Result(new, lambda index: x[reshaped(index, new, x.shape)])


@meaning(pd.transpose, linear=[["x"]])
def transpose(x: SymbolicTensor, perm: Ints) -> Result:
    return Result(tuple(x.shape[axis] for axis in perm), lambda index: x[[index[perm.index(a)] for a in range(x.rank)]])


@meaning(pd.expand, linear=[["x"]])
def expand(x: SymbolicTensor, shape: Shape) -> Result:
    new = len(shape) - x.rank
    sizes = checked_sizes(
        tuple(x.shape[a - new] if a >= new and equal(dim, -ONE) else dim for a, dim in enumerate(shape))
    )
    require(
        all(old == 1 or equal(old, size) or equal(old, ONE) for old, size in zip(x.shape, sizes[new:], strict=True))
    )
    return Result(sizes, lambda index: x[index[new:]])


@meaning(pd.concat, linear=[["x"]])
def concat(x: Sequence[SymbolicTensor], axis: int) -> Result:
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


@meaning(pd.strided_slice, linear=[["x"]])
def strided_slice(x: SymbolicTensor, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Result:
    """As Python slices a list."""
    (axis,) = axes
    (step,) = strides
    size = x.shape[axis]
    low, high = (ZERO, size) if step > 0 else (-ONE, size - 1)

    def clamped(bound: Term) -> Term:
        if holds(is_positive(-bound)):
            return larger(bound + size, low)
        return smaller(bound, high)

    first = clamped(starts[0])
    last = clamped(ends[0])
    span = larger(last - first if step > 0 else first - last, ZERO)
    shape = replaced(x.shape, axis, quotient(span + abs(step) - 1, as_term(abs(step))))
    return Result(shape, lambda index: x[replaced(index, axis, first + index[axis] * step)])


class _Windows:
    """Where the windows of `unfold` and `fold` lie in an image."""

    def __init__(self, image: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints):
        self.kernel = kernel_sizes
        self.strides = strides
        self.paddings = paddings
        self.dilations = dilations
        room = (image[a] + paddings[a] + paddings[a + 2] - dilations[a] * (kernel_sizes[a] - 1) - 1 for a in (0, 1))
        self.counts = checked_sizes(
            tuple(quotient(spare, as_term(step)) + 1 for spare, step in zip(room, strides, strict=True))
        )
        self.kernel_shape = tuple(map(as_term, kernel_sizes))

    def pixel(self, within: Index, window: Index) -> Index:
        return tuple(window[a] * self.strides[a] + within[a] * self.dilations[a] - self.paddings[a] for a in (0, 1))


@meaning(pd.unfold, linear=[["x"]])
def unfold(x: SymbolicTensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Result:
    batch, channels, height, width = x.shape
    windows = _Windows((height, width), kernel_sizes, strides, paddings, dilations)

    def element(index: Index) -> Value:
        channel, *within = unflattened(index[1], (channels, *windows.kernel_shape))
        row, column = windows.pixel(tuple(within), unflattened(index[2], windows.counts))
        return masked(in_range(row, height) * in_range(column, width), lambda: x[index[0], channel, row, column])

    return Result((batch, channels * prod(kernel_sizes), multiplied(windows.counts)), element)


@meaning(pd.fold, linear=[["x"]])
def fold(
    x: SymbolicTensor, output_sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Result:
    windows = _Windows(checked_sizes(output_sizes), kernel_sizes, strides, paddings, dilations)
    channels = quotient(x.shape[1], as_term(prod(kernel_sizes)))
    require_shape(x.shape[1:], (channels * prod(kernel_sizes), multiplied(windows.counts)))

    def element(index: Index) -> Value:
        def contribution(places: Index) -> Value:
            channel, *within = unflattened(places[0], (channels, *windows.kernel_shape))
            pixel = windows.pixel(tuple(within), unflattened(places[1], windows.counts))
            return masked(same_index((channel, *pixel), index[1:]), lambda: x[index[0], *places])

        return total(x.shape[1:], contribution)

    return Result((x.shape[0], channels, *output_sizes), element)
