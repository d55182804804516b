"""Terms: polynomials with rational coefficients over atoms.

Every term has a value at every point, so no identity has a side condition. To that end `1 / 0` is 0, and `x / x`,
which is written `x ** 0`, is 0 at 0 and 1 elsewhere. Whether a program stays in its domain is asked apart, in
`values.py`. A condition is a term whose value is 0 or 1.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from fractions import Fraction
from functools import cached_property
from typing import TypeAlias

MAX_PRODUCTS = 200_000  # of monomials, in one multiplication
Rational: TypeAlias = int | Fraction


class Undecided(Exception):
    """The prover gives up. The message says why."""


class Kind(Enum):
    """What an atom stands for, given its arguments `a`, `b`."""

    SIZE = auto()  # a dynamic dim
    INDEX = auto()  # a variable that ranges over 0, ..., a - 1
    ELEMENT = auto()  # of an input; the arguments are its index
    IS_ZERO = auto()  # 1 if a == 0, and otherwise 0
    IS_POSITIVE = auto()  # 1 if a > 0, and otherwise 0
    QUOTIENT = auto()  # floor(a / b) for integers
    FLOOR = auto()
    GROUP = auto()  # a itself, as a divisor
    ALIAS = auto()  # a itself, not multiplied out until that is needed
    DETACHED = auto()  # a itself, as a constant for derivatives
    EXP = auto()
    LOG = auto()  # log |a|, and 0 at 0
    SIN = auto()
    COS = auto()
    ERF = auto()
    ATAN2 = auto()
    ERFINV = auto()
    POLYGAMMA = auto()  # the b-th derivative of log |gamma(a)|
    BESSEL = auto()  # the modified Bessel function of the first kind and of order b, at a
    SUM = auto()  # of a, over the bound variable
    CHOICE = auto()  # an index that depends only on the values of a over the bound variables, and on b
    MATRIX = auto()  # a function of the matrix with the entries a over the bound variables; then comes an index into it
    PI = auto()
    INFINITY = auto()  # larger than any real; it is compared and selected, but never computed with


BRACKETS = (Kind.IS_ZERO, Kind.IS_POSITIVE)
_INTEGERS = (*BRACKETS, Kind.SIZE, Kind.INDEX, Kind.QUOTIENT, Kind.FLOOR, Kind.CHOICE)
Label: TypeAlias = tuple[str, str]  # an element's input and dtype, a choice's purpose and axis, or a function's name


class Atom:
    """Made only by `World.intern`, so that equal atoms are one object. `serial` counts them, and orders them."""

    def __init__(self, serial: int, kind: Kind, label: Label, args: "tuple[Term, ...]", bound: "tuple[Atom, ...]"):
        self.serial = serial
        self.kind = kind
        self.label = label
        self.args = args
        self.bound = bound
        self.is_bracket = kind in BRACKETS
        self.is_positive = kind in (Kind.EXP, Kind.PI)  # only these take exponents that are not whole
        if kind in (Kind.SUM, Kind.ALIAS):
            self.is_integer = args[0].is_integer
        else:
            self.is_integer = kind in _INTEGERS or (kind is Kind.ELEMENT and "float" not in label[1])
        inner = frozenset[Atom]().union(*(term.parts for term in (*args, *(variable.range for variable in bound))))
        # The atoms at any depth that have a value out here, which those with a bound variable in them have not.
        self.parts = frozenset(atom for atom in inner if not bound or atom.variables.isdisjoint(bound)) | {self}
        self.variables = frozenset(atom for atom in self.parts if atom.kind is Kind.INDEX)
        self.height = max((term.height for term in args), default=0) + len(bound)  # of the nest of binders

    def __lt__(self, other: "Atom") -> bool:
        return self.serial < other.serial

    @property
    def range(self) -> "Term":
        """Of a variable or a choice."""
        if self.kind is Kind.CHOICE:
            return self.bound[int(self.label[1])].range
        return self.args[0]

    @cached_property
    def term(self) -> "Term":
        return Term({((self, 1),): 1})


Monomial: TypeAlias = tuple[tuple[Atom, Rational], ...]  # atoms, in order, with their exponents


class Term:
    def __init__(self, coefficients: dict[Monomial, Rational]):
        self.coefficients = coefficients  # none is 0

    def __iter__(self) -> Iterator[tuple[Monomial, Rational]]:
        return iter(self.coefficients.items())

    def __eq__(self, other: object) -> bool:
        """Whether the normal forms are the same. Terms that differ in form may still be equal in value."""
        if isinstance(other, Term):
            return self.coefficients == other.coefficients
        return self.value is not None and self.value == other

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self))

    def __add__(self, other: "Term | Rational") -> "Term":
        return added([self, as_term(other)])

    def __mul__(self, other: "Term | Rational") -> "Term":
        other = as_term(other)
        if self.value == 1:
            return other
        if other.value == 1:
            return self
        if len(self.coefficients) * len(other.coefficients) > MAX_PRODUCTS:
            raise Undecided("its terms grow too large")
        return collected((_times(m, n), a * b) for m, a in self for n, b in other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Term":
        return Term({monomial: -factor for monomial, factor in self})

    def __sub__(self, other: "Term | Rational") -> "Term":
        return self + -other

    def __rsub__(self, other: Rational) -> "Term":
        return -self + other

    @cached_property
    def value(self) -> Rational | None:
        """If it is a constant."""
        if any(self.coefficients):
            return None
        return self.coefficients.get((), 0)

    @cached_property
    def atoms(self) -> list[Atom]:
        """The outermost ones."""
        return sorted({atom for monomial in self.coefficients for atom, _ in monomial})

    @cached_property
    def parts(self) -> frozenset[Atom]:
        return frozenset[Atom]().union(*(atom.parts for atom in self.atoms))

    @cached_property
    def variables(self) -> frozenset[Atom]:
        return frozenset[Atom]().union(*(atom.variables for atom in self.atoms))

    @cached_property
    def height(self) -> int:
        return max((atom.height for atom in self.atoms), default=0)

    @cached_property
    def is_integer(self) -> bool:
        whole = all(factor.denominator == 1 for _, factor in self)
        return whole and all(atom.is_integer and power >= 0 for monomial, _ in self for atom, power in monomial)

    @property
    def atom(self) -> Atom | None:
        """If it is one atom and no more."""
        if len(self.atoms) == 1 and self == self.atoms[0].term:
            return self.atoms[0]
        return None

    @property
    def leading(self) -> tuple[Monomial, Rational]:
        """The monomial of the highest degree, and its coefficient."""
        return max(self, key=lambda item: (sum(power for _, power in item[0]), item[0]))

    def by_power(self, atom: Atom) -> "dict[Rational | None, Term]":
        """As a polynomial in one outermost atom: `3*x*y + y + 2` in `y` is `{1: 3*x + 1, None: 2}`."""
        groups: dict[Rational | None, dict[Monomial, Rational]] = {}
        for monomial, factor in self:
            others = tuple(pair for pair in monomial if pair[0] is not atom)
            groups.setdefault(dict(monomial).get(atom), {})[others] = factor
        return {power: Term(group) for power, group in groups.items()}

    def linear_in(self, atom: Atom) -> "tuple[Rational, Term] | None":
        """`(c, rest)` if it is `c * atom + rest`, with a constant `c` and no trace of the atom in `rest`."""
        factor = self.coefficients.get(((atom, 1),))
        if factor is None:
            return None
        rest = self - atom.term * factor
        if atom in rest.parts:
            return None
        return (factor, rest)


def as_term(value: Term | Rational) -> Term:
    if isinstance(value, Term):
        return value
    return Term({(): value} if value else {})


def collected(pairs: Iterable[tuple[Monomial, Rational]]) -> Term:
    totals: dict[Monomial, Rational] = {}
    for monomial, factor in pairs:
        totals[monomial] = totals.get(monomial, 0) + factor
    return Term({monomial: factor for monomial, factor in totals.items() if factor})


def added(terms: Iterable[Term]) -> Term:
    return collected(pair for term in terms for pair in term)


def multiplied(terms: Iterable[Term]) -> Term:
    product = ONE
    for term in terms:
        product *= term
    return product


def _times(first: Monomial, second: Monomial) -> Monomial:
    if not first or not second:
        return first or second
    powers = dict(first)
    for atom, power in second:
        powers[atom] = 1 if atom.is_bracket else powers.get(atom, 0) + power
    kept = (pair for pair in powers.items() if pair[1] or not pair[0].is_positive)
    return tuple(sorted(kept, key=lambda pair: pair[0].serial))


ZERO = as_term(0)
ONE = as_term(1)
