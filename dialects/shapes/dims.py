"""Symbolic sizes in a normal form.

A dim is an int, or a polynomial with integer coefficients over atoms. An atom is a symbol, or one of `floordiv`,
`max`, `min`, `bcast` and `product` applied to dims. Dims with the same normal form have the same text and are equal at
run time. So `a == b` means "proven equal", and `a != b` means only "not proven equal": see `provably_differ`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd, inf, prod
from typing import TypeAlias, cast

from ..errors import Error, NotStatic

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = tuple[Dim, ...]
MAX_TERMS = 64  # a product that would have more is not multiplied out
# A longer expression becomes an unknown, which bounds the cost of analysis on very deep programs.
MAX_DIM_TEXT = 400
PROOF_BUDGET = 40  # the inequalities that one proof may try, after which it is "not proven"
PROOF_DEPTH = 3
MAX_QUOTIENT_TERMS = 32  # in terms; a division that is not exact could run on for very long
TYPICAL_SIZE = 128  # what a dynamic size is taken to be, where a pass weighs one cost against another

# A program asks about the same few dims again and again. They go by their text, so a name has one range everywhere.
_remembered = lru_cache(maxsize=4096, typed=True)


@dataclass(frozen=True, slots=True)
class Atom:
    """A symbol, or a function of dims. Its text identifies it."""

    text: str
    low: float = field(default=0, compare=False)
    high: float = field(default=inf, compare=False)
    function: str = field(default="symbol", compare=False)
    args: tuple[Dim, ...] = field(default=(), compare=False)
    from_data: bool = field(default=False, compare=False)  # a symbol that no argument's shape gives


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = dict[Monomial, int]


class Expr:
    """A dim that is not a constant."""

    __slots__ = ("atom", "atoms", "high", "low", "symbols", "terms", "text")

    def __init__(self, terms: Terms):
        self.terms = dict(sorted(terms.items(), key=lambda t: (t[1] < 0, not t[0], [atom.text for atom in t[0]])))
        self.text = " + ".join(_term_text(*term) for term in self.terms.items()).replace("+ -", "- ")
        ranges = [_term_range(*term) for term in terms.items()]
        self.low = sum(low for low, _ in ranges)
        self.high = sum(high for _, high in ranges)
        (first, factor), *others = terms.items()
        if len(first) == 1 and factor == 1 and not others:
            self.atom = first[0]
        else:
            self.atom = None
        outermost = {atom for monomial in terms for atom in monomial}
        self.atoms: frozenset[Atom] = atoms_within(*(arg for atom in outermost for arg in atom.args)) | outermost
        self.symbols = frozenset(atom.text for atom in self.atoms if not atom.args)

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.text == other.text

    def __bool__(self) -> bool:
        raise Error(f"the size {self} is known only at run time, so it has no truth value")

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _sum(self, other)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _product(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self


@_remembered
def _sum(a: Expr, b: Dim) -> Dim:
    return _collect([*a.terms.items(), *terms(b).items()])


@_remembered
def _product(a: Expr, b: Dim) -> Dim:
    """Multiply out, unless that would be long: 20 factors such as `n + 1` would give a million terms."""
    if isinstance(b, int) or not (_would_swell(a, b) or _would_swell(b, a)):
        return _multiplied_out(a, b)
    factors = sorted((*members(a, "product"), *members(b, "product")), key=str)
    return _apply("product", factors, *_product_range(bounds(a), bounds(b)))


def _would_swell(a: Expr, b: Expr) -> bool:
    """Tell whether multiplying out would copy `a` for each of several terms of `b`, though `a` is long already."""
    if len(b.terms) == 1:
        return False
    has_many_terms = len(a.terms) > 1 and len(a.terms) * len(b.terms) > MAX_TERMS
    return has_many_terms or any(atom.function == "product" for atom in a.atoms)


def _multiplied_out(a: Dim, b: Dim) -> Dim:
    pairs = ((m + n, p * q) for m, p in terms(a).items() for n, q in terms(b).items())
    return _collect((tuple(sorted(m, key=lambda atom: atom.text)), factor) for m, factor in pairs)


def _term_text(monomial: Monomial, factor: int) -> str:
    parts = [atom.text for atom in monomial]
    if abs(factor) != 1 or not parts:
        parts.insert(0, str(abs(factor)))
    if factor < 0:
        return "-" + "*".join(parts)
    return "*".join(parts)


def _term_range(monomial: Monomial, factor: int) -> tuple[float, float]:
    limits = (factor, factor)
    for atom in monomial:
        limits = _product_range(limits, (atom.low, atom.high))
    return limits


def _product_range(first: tuple[float, float], second: tuple[float, float]) -> tuple[float, float]:
    corners = [a * b if a and b else 0 for a in first for b in second]  # 0 times no bound is 0
    return min(corners), max(corners)


def _collect(pairs: Iterable[tuple[Monomial, int]]) -> Dim:
    total: Terms = {}
    for monomial, factor in pairs:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    if any(total):
        return Expr(total)
    return total.get((), 0)


def _apply(function: str, args: Iterable[Dim], low: float, high: float) -> Expr:
    args = tuple(args)
    return of_atom(Atom(f"{function}({', '.join(map(str, args))})", low, high, function, args))


@_remembered
def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def symbol(name: str, low: float = 0, *, from_data: bool = False) -> Expr:
    return of_atom(Atom(name, low, from_data=from_data))


def is_symbol(dim: Dim) -> bool:
    return isinstance(dim, Expr) and dim.atom is not None and not dim.atom.args


def atoms_within(*dims: Dim) -> frozenset[Atom]:
    """Collect the atoms of the dims, at any depth."""
    return frozenset[Atom]().union(*(dim.atoms for dim in dims if isinstance(dim, Expr)))


def depends_on_data(*dims: Dim) -> bool:
    return any(atom.from_data for atom in atoms_within(*dims))


def holds_any_integer(*dims: Dim) -> bool:
    """Whether a symbol in them stands for an element of a tensor, which unlike a size may be negative."""
    return any(atom.from_data and atom.low < 0 for atom in atoms_within(*dims))


def terms(dim: Dim) -> Terms:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): dim}


def symbols(*dims: Dim) -> frozenset[str]:
    return frozenset[str]().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def bounds(dim: Dim) -> tuple[float, float]:
    if isinstance(dim, Expr):
        return (dim.low, dim.high)
    return (dim, dim)


def is_static(dims: Iterable[Dim]) -> bool:
    return Expr not in map(type, dims)


def static(*dims: Dim) -> tuple[int, ...]:
    if not is_static(dims):
        raise NotStatic(f"the sizes {list(dims)} must be static")
    return cast(tuple[int, ...], dims)


def members(dim: Dim, function: str) -> tuple[Dim, ...]:
    """The arguments of `function` if `dim` is one call of it, and otherwise `dim` alone."""
    if isinstance(dim, Expr) and dim.atom and dim.atom.function == function:
        return dim.atom.args
    return (dim,)


def linear_atoms(dim: Dim) -> Iterator[tuple[Atom, int, Dim]]:
    """Each way to write `dim` as `factor * atom + rest`."""
    for monomial, factor in terms(dim).items():
        if len(monomial) == 1:
            yield monomial[0], factor, _collect(term for term in terms(dim).items() if term[0] != monomial)


@_remembered
def provably_nonnegative(dim: Dim, depth: int = PROOF_DEPTH) -> bool:
    """Try to prove that a dim is not negative: by the ranges of its terms, or else by cases.

    The terms of `n - min(n, 4)` range over all integers. But a minimum is at most any of its arguments, and with the
    first in its place the dim is 0.
    """
    budget = iter(range(PROOF_BUDGET))

    def prove(dim: Dim, depth: int) -> bool:
        low, high = bounds(dim)
        if low >= 0 or high < 0 or not depth:
            return low >= 0
        for atom, factor, rest in linear_atoms(dim):
            if atom.args and next(budget, None) is None:
                return False
            if atom.function in ("max", "min"):
                enough = any if (atom.function == "max") == (factor > 0) else all
                if enough(prove(rest + factor * arg, depth - 1) for arg in atom.args):
                    return True
            elif atom.function == "floordiv" and isinstance(divisor := atom.args[1], int):
                slack = divisor - 1 if factor > 0 else 0
                # `divisor * dim` is a multiple of the divisor, so it is enough that it exceeds -divisor.
                if prove(rest * divisor + factor * (atom.args[0] - slack) + divisor - 1, depth - 1):
                    return True
        return False

    return prove(dim, depth)


@_remembered
def provably_differ(a: Dim, b: Dim) -> bool:
    difference = a - b
    low, high = bounds(difference)
    constant = terms(difference).get((), 0)
    step = gcd(*(factor for monomial, factor in terms(difference).items() if monomial))
    return low > 0 or high < 0 or bool(step and constant % step)


def divide_exactly(a: Dim, b: Dim) -> "Dim | None":
    """`a / b` where that is a polynomial, by long division."""
    if isinstance(a, int) and isinstance(b, int):
        if b == 0 or a % b:
            return None
        return a // b

    def leading(dim: Dim) -> tuple[Monomial, int]:
        return max(terms(dim).items(), key=lambda term: (len(term[0]), [atom.text for atom in term[0]]))

    divisor, divisor_factor = leading(b)
    quotient = 0
    while a != 0:
        if len(terms(quotient)) > MAX_QUOTIENT_TERMS:
            return None
        monomial, factor = leading(a)
        if not divisor_factor or factor % divisor_factor or any(monomial.count(x) < divisor.count(x) for x in divisor):
            return None
        left = list(monomial)
        for atom in divisor:
            left.remove(atom)
        step = _collect([(tuple(left), factor // divisor_factor)])
        a = a - _multiplied_out(step, b)
        quotient = quotient + step
    return quotient


@_remembered
def floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise Error("a size is divided by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if isinstance(b, Expr):
        if (exact := divide_exactly(a, b)) is not None:
            return exact
        if bounds(a)[0] >= 0 and b.low >= 0:
            return _apply("floordiv", (a, b), 0, inf)
        return _apply("floordiv", (a, b), -inf, inf)
    if b < 0:
        return floordiv(-a, -b)
    whole = _collect((monomial, factor // b) for monomial, factor in terms(a).items())
    rest = a - whole * b
    if isinstance(rest, int):
        return whole
    common = gcd(b, *(factor for monomial, factor in rest.terms.items() if monomial))
    if common > 1:
        return whole + floordiv(floordiv(rest, common), b // common)
    for atom, factor, others in linear_atoms(rest):
        if atom.function == "floordiv" and factor == 1 and isinstance(inner := atom.args[1], int):
            return whole + floordiv(atom.args[0] + others * inner, inner * b)
    low, high = (bound if abs(bound) == inf else bound // b for bound in bounds(rest))
    if low == high:
        return whole + int(low)
    return whole + _apply("floordiv", (rest, b), low, high)


def _candidates(dim: Dim, function: str) -> list[Dim]:
    """The dims of which `dim` is the maximum, or the minimum: `max(a, b) - 2` is that of `a - 2` and `b - 2`."""
    for atom, factor, rest in linear_atoms(dim):
        if atom.function == function and factor == 1 and isinstance(rest, int):
            return [arg + rest for arg in atom.args]
    return [dim]


@_remembered
def _extreme(function: str, dims: Shape) -> Dim:
    pick, sign = (max, 1) if function == "max" else (min, -1)
    kept: list[Dim] = []
    for dim in sorted({candidate for each in dims for candidate in _candidates(each, function)}, key=str):
        if not any(provably_nonnegative((other - dim) * sign) for other in kept):
            kept = [*(other for other in kept if not provably_nonnegative((dim - other) * sign)), dim]
    lows, highs = zip(*map(bounds, kept), strict=True)
    if len(kept) == 1:
        return kept[0]
    return _apply(function, kept, pick(lows), pick(highs))


def largest(*dims: Dim) -> Dim:
    if is_static(dims):
        return max(static(*dims))
    return _extreme("max", dims)


def smallest(*dims: Dim) -> Dim:
    if is_static(dims):
        return min(static(*dims))
    return _extreme("min", dims)


@_remembered
def bcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, provided that they do. It is not their maximum: 1 with 0 gives 0."""
    found = sorted({member for dim in dims for member in members(dim, "bcast")} - {1}, key=str)
    constants = [dim for dim in found if isinstance(dim, int)]
    if len(constants) > 1:
        raise Error(f"sizes {constants[0]} and {constants[1]} do not broadcast")
    if not found:
        return 1
    if len(found) == 1:
        return found[0]
    never_one = constants or [dim for dim in found if provably_differ(dim, 1)]
    if never_one:
        return never_one[0]
    return _apply("bcast", found, 0, inf)


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floordiv,
    "max": largest,
    "min": smallest,
    "bcast": bcast,
    "product": lambda *factors: prod(factors),
}


def apply_function(function: str, args: Iterable[Dim]) -> Dim:
    return FUNCTIONS[function](*args)


def map_atoms(dim: Dim, change: Callable[[Atom], Dim]) -> Dim:
    """The polynomial, with other dims in place of its outermost atoms."""
    if isinstance(dim, int):
        return dim
    if dim.atom:
        return change(dim.atom)
    return sum(prod(map(change, monomial), start=factor) for monomial, factor in dim.terms.items())


def substitute(dim: Dim, known: Mapping[str, Dim]) -> Dim:
    """Replace the atoms whose text is in `known`."""

    def replace(atom: Atom) -> Dim:
        if atom.text in known:
            return known[atom.text]
        args = tuple(substitute(arg, known) for arg in atom.args)
        if args == atom.args:
            return of_atom(atom)
        return apply_function(atom.function, args)

    return map_atoms(dim, replace)


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int:
    """Compute a dim from `sizes`, which has an int for every symbol."""
    return static(substitute(dim, sizes))[0]


def typical(dim: Dim, size: int = TYPICAL_SIZE) -> int:
    """Evaluate the dim with every symbol at `size`, for weighing dims against each other."""
    try:
        return evaluate(dim, dict.fromkeys(symbols(dim), size))
    except Error:  # such as sizes that would not broadcast
        return size
