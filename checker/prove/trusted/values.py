"""An element of a tensor: a term, and what must hold for the program to compute it without leaving the reals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from typing import NamedTuple, TypeAlias

from ....dialects.core.dtypes import DType
from . import algebra
from .algebra import index_of, infinite_part, is_positive, is_zero, variable
from .terms import ZERO, Atom, Rational, Term, as_term
from .world import world

Index: TypeAlias = tuple[Term, ...]
Shape: TypeAlias = tuple[Term, ...]


class Role(Enum):
    DOMAIN = auto()  # the claim must hold, or the result is no real number, or the run fails
    FINITE = auto()  # the claim must hold, or an infinity is computed with
    KINK = auto()  # the "claim" is a difference whose sign decides something
    LEMMA = auto()  # the claim is known to hold


class Need(NamedTuple):
    """For all `variables` in range, if the `guards` hold, so does the `claim`."""

    role: Role
    claim: Term
    op: str = ""
    guards: tuple[Term, ...] = ()
    variables: tuple[Atom, ...] = ()
    says: str = ""  # the claim in words, where no formula would be readable

    def guarded(self, guard: Term) -> "Need":
        if guard == 1 or guard in self.guards:
            return self
        return self._replace(guards=(*self.guards, guard))

    def for_all(self, over: Atom) -> "Need":
        if any(over in term.variables for term in (self.claim, *self.guards)):
            return self._replace(variables=(over, *self.variables))
        return self.guarded(is_positive(over.range))


class Sign(IntEnum):
    """What is plain from how a value was computed, and no longer is once its term is multiplied out."""

    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


@dataclass(frozen=True)
class Value:
    term: Term
    needs: tuple[Need, ...] = ()
    sign: Sign = Sign.ANY

    def needing(self, role: Role, claim: Term, says: str = "") -> "Value":
        if claim == 1 or (role is Role.KINK and claim.value is not None):
            return self
        return replace(self, needs=_joined(self.needs, (Need(role, claim, says=says),)))

    def after(self, *others: "Value") -> "Value":
        """Add the needs of what it was computed from."""
        return replace(self, needs=_joined(*(other.needs for other in others), self.needs))

    def __add__(self, other: "Value") -> "Value":
        if self.sign and other.sign:
            sign = max(self.sign, other.sign)
        else:
            sign = Sign.ANY
        return computed(self.term + other.term, self, other, sign=sign)

    def __mul__(self, other: "Value") -> "Value":
        if other.term == -1:  # an infinity can be negated
            return Value(self.term * other.term).after(self, other)
        sign = min(self.sign, other.sign)
        if self.term == other.term:
            sign = max(sign, Sign.NOT_NEGATIVE)
        return computed(self.term * other.term, self, other, sign=sign)

    def __neg__(self) -> "Value":
        return Value(-self.term, self.needs)


def _joined(*groups: tuple[Need, ...]) -> tuple[Need, ...]:
    kept = (need for group in groups for need in group if 0 not in need.guards)
    return tuple(dict.fromkeys(kept))


def exact(term: Term | Rational) -> Value:
    term = as_term(term)
    if term.value is None or term.value < 0:
        return Value(term)
    if term.value == 0:
        return Value(term, sign=Sign.NOT_NEGATIVE)
    return Value(term, sign=Sign.POSITIVE)


def computed(term: Term, *operands: Value, sign: Sign = Sign.ANY) -> Value:
    """The result of arithmetic, which is meant for finite operands."""
    value = Value(term, sign=sign).after(*operands)
    for operand in operands:
        value = value.needing(Role.FINITE, is_zero(infinite_part(operand.term)[0]))
    return value


def select(condition: Term, chosen: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """Choose between two values. What the one that is not chosen needs does not count."""
    if condition.value is not None:
        if condition == 1:
            return chosen()
        return otherwise()
    a = chosen()
    b = otherwise()
    opposite = 1 - condition
    common = set(a.needs) & set(b.needs)
    needs = (
        tuple(need if need in common else need.guarded(guard) for need in value.needs)
        for value, guard in ((a, condition), (b, opposite))
    )
    return Value(condition * a.term + opposite * b.term, _joined(*needs), min(a.sign, b.sign))


def masked(condition: Term, value: Callable[[], Value]) -> Value:
    return select(condition, value, lambda: exact(ZERO))


def for_all(variables: Sequence[Atom], needs: Sequence[Need]) -> tuple[Need, ...]:
    for over in reversed(variables):
        needs = [need.for_all(over) for need in needs]
    return _joined(tuple(needs))


def needs_everywhere(shape: Shape, value: Callable[[Index], Value], name: str | None = None) -> tuple[Need, ...]:
    """Collect what a value needs, for all indices of a shape. Under one `name`, equal needs get equal forms."""
    if 0 in shape:
        return ()
    variables = [variable(size, name and f"{name}{axis}") for axis, size in enumerate(shape)]
    return for_all(variables, value(index_of(variables)).needs)


def total(shape: Shape, body: Callable[[Index], Value]) -> Value:
    """The sum over all indices of a shape."""
    variables = list(map(variable, shape))
    value = body(index_of(variables))
    term = value.term
    for over in reversed(variables):
        term = algebra.total(over, term)
    return Value(term, for_all(variables, computed(term, value).needs), min(value.sign, Sign.NOT_NEGATIVE))


@dataclass(frozen=True, eq=False)
class SymbolicTensor:
    """A tensor: a shape, and a function from indices to values. What it gives out of range means nothing."""

    shape: Shape
    dtype: DType
    element: Callable[[Index], Value]

    def __getitem__(self, index: Sequence[Term]) -> Value:
        index = tuple(ZERO if size == 1 else place for place, size in zip(index, self.shape, strict=True))
        memo = world().scope.memo
        if (self, index) not in memo:
            memo[self, index] = self.element(index)
        return memo[self, index]

    def all_needs(self) -> tuple[Need, ...]:
        return needs_everywhere(self.shape, self.__getitem__, "n")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def variables(self, name: str) -> list[Atom]:
        """Make an index variable for each axis."""
        return [variable(size, f"{name}{axis}") for axis, size in enumerate(self.shape)]
