"""Questions about sizes. One that the assumptions leave open splits the proof, which starts again for each answer."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from ....dialects.shapes.dims import Atom as DimAtom
from ....dialects.shapes.dims import Dim, terms
from .algebra import at_most, atom, is_zero, learn, quotient, solution
from .terms import ONE, Atom, Kind, Term, Undecided, added, as_term, multiplied
from .values import Shape
from .world import world

MAX_SPLITS = 64  # on the way to one case


class Split(Exception):
    """Either the condition holds, and then so does the `solved` equation, or it does not."""

    def __init__(self, condition: Term, solved: tuple[Atom, Term] | None = None):
        self.condition = condition
        self.solved = solved


class Rejected(Exception):
    """An op does not take these sizes."""


def for_each_case(prove: Callable[[Sequence[Term]], None], case: Sequence[Term] = ()) -> None:
    """For `x + y` on vectors, `prove` runs for `n == m`, for `n == 1` and for `m == 1`. It is given the conditions."""
    if len(case) > MAX_SPLITS:
        raise Undecided("its sizes fall into too many cases")
    try:
        with world().supposing():
            return prove(case)
    except Split as split:
        condition = split.condition
        solved = split.solved
    with world().supposing(condition):
        if solved:
            learn(*solved)
        for_each_case(prove, [*case, condition])
    if condition != 1:
        with world().supposing(1 - condition):
            for_each_case(prove, [*case, 1 - condition])


def holds(condition: Term) -> bool:
    return settled(condition) == 1


def settled(size: Term) -> Term:
    """The size, if no bracket decides it. Otherwise the proof splits, on an innermost one."""
    for each in size.atoms:
        if each.is_bracket or each.kind in (Kind.QUOTIENT, Kind.ALIAS):
            for argument in each.args:
                settled(argument)
        if each.is_bracket:
            raise Split(each.term, _solved(each.args[0]) if each.kind is Kind.IS_ZERO else None)
    return size


def _solved(difference: Term) -> tuple[Atom, Term] | None:
    if not difference.is_integer:
        return None
    for each in difference.atoms:  # `n == 2 * (n // 2)` makes `n` twice another size
        size = each.args[0].atom if each.kind is Kind.QUOTIENT else None
        if size and size.kind is Kind.SIZE and (divisor := each.args[1].value or 0) > 0:
            remainder = size.term - each.term * divisor
            if difference in (remainder, -remainder):
                return size, atom(Kind.SIZE, label=(f"({size.label[0]} / {divisor})", "")) * divisor
    return solution(difference, lambda each: each.kind in (Kind.SIZE, Kind.ELEMENT))


def equal(a: Term, b: Term) -> bool:
    """Equal sizes are given one form where that can be done, even if it is already known that they are equal."""
    if a == b:
        return True
    condition = is_zero(a - b)
    if condition != 0 and (solved := _solved(a - b)) and solved[0] not in world().scope.solved:
        raise Split(condition, solved)
    return holds(condition)


def require(truth: bool) -> None:
    if not truth:
        raise Rejected


def require_shape(shape: Shape, expected: Shape) -> None:
    require(len(shape) == len(expected) and all(map(equal, shape, expected)))


def larger(a: Term, b: Term) -> Term:
    if holds(at_most(b, a)):
        return a
    return b


def smaller(a: Term, b: Term) -> Term:
    if holds(at_most(b, a)):
        return b
    return a


def broadcast(a: Term, b: Term) -> Term:
    if b == 1 or a == 1:
        return a * b
    if equal(a, b) or equal(b, ONE):
        return a
    require(equal(a, ONE))
    return b


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [ONE] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = broadcast(result[axis], size)
    return tuple(result)


def _divided(a: Term, b: Term) -> Term:
    require(not holds(is_zero(b)))
    return quotient(a, b)


_FUNCTIONS = {"floordiv": _divided, "max": larger, "min": smaller, "bcast": broadcast, "product": operator.mul}


def from_dim(dim: Dim, symbols: Mapping[str, Term]) -> Term:
    """A dim as a signature writes it. Nothing that the shape analysis has concluded about it is used."""

    def from_atom(each: DimAtom) -> Term:
        if not each.args:
            return symbols[each.text]
        return reduce(_FUNCTIONS[each.function], (from_dim(argument, symbols) for argument in each.args))

    return added(multiplied([as_term(factor), *map(from_atom, monomial)]) for monomial, factor in terms(dim).items())
