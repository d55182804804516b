"""The meanings of the primitives that sum, multiply matrices and take maxima."""

from collections.abc import Callable

from ....dialects import pd
from ....dialects.core.dtypes import INT64, lowest
from . import algebra
from .algebra import alias, at_most, choice, index_of, is_positive, variable
from .constants import Constants
from .elementwise import compared
from .meaning import Result, meaning
from .movement import Ints, checked_sizes, replaced, unflattened
from .sizes import broadcast_shapes, equal, require
from .terms import ONE, ZERO, Term, as_term, multiplied
from .values import Index, Role, Shape, SymbolicTensor, Value, exact, for_all, masked, select, total

MAX_UNROLLED = 32  # terms of a sum of integers, which may be sizes


def _placed(index: Index, axes: Ints, places: Index) -> Index:
    return tuple(places[axes.index(axis)] if axis in axes else place for axis, place in enumerate(index))


def _reduction(
    x: SymbolicTensor, axes: Ints, keepdim: bool, reduce: Callable[[Shape, Callable[[Index], Value]], Value]
) -> Result:
    kept = [axis for axis in range(x.rank) if keepdim or axis not in axes]

    def element(index: Index) -> Value:
        whole = _placed((ZERO,) * x.rank, kept, index)
        return reduce(tuple(x.shape[axis] for axis in axes), lambda places: x[_placed(whole, axes, places)])

    return Result(tuple(ONE if axis in axes else x.shape[axis] for axis in kept), element)


def _unrolled(shape: Shape, body: Callable[[Index], Value]) -> Value:
    count = multiplied(shape).value
    if count is None or count > MAX_UNROLLED:
        return total(shape, body)
    return sum((body(unflattened(as_term(flat), shape)) for flat in range(int(count))), exact(0))


@meaning(pd.sum, linear=[["x"]])
def sum_(x: SymbolicTensor, axis: Ints, keepdim: bool) -> Result:
    return _reduction(x, axis, keepdim, _unrolled if x.dtype == INT64 else total)


@meaning(pd.reduce_as, linear=[["x"]])
def reduce_as(x: SymbolicTensor, target: Shape) -> Result:
    extra = x.rank - len(target)
    stretched = [
        axis for axis, size in enumerate(checked_sizes(target), extra) if size == 1 or not equal(size, x.shape[axis])
    ]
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
def max_(x: SymbolicTensor, axis: Ints, keepdim: bool, constant: Constants) -> Result:
    least = constant(lowest(x.dtype), x.dtype)
    return _reduction(x, axis, keepdim, lambda shape, body: largest(shape, body, least))


@meaning(pd.cumsum, linear=[["x"]])
def cumsum(x: SymbolicTensor, axis: int) -> Result:
    def element(index: Index) -> Value:
        return total(
            (x.shape[axis],), lambda k: masked(at_most(k[0], index[axis]), lambda: x[replaced(index, axis, *k)])
        )

    return Result(x.shape, element)


@meaning(pd.matmul, linear=[["x"], ["y"]])
def matmul(x: SymbolicTensor, y: SymbolicTensor, transpose_x: bool, transpose_y: bool) -> Result:
    def ordered(first: Term, second: Term, transposed: bool) -> Index:
        if transposed:
            return (second, first)
        return (first, second)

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
