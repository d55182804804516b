"""What a function's ops imply about the sizes of its arguments.

A requirement on argument sizes is stored on the function and checked on entry, so a proof may rely on it even after
the op that implied it is gone. A size that depends on data cannot be checked on entry, so nothing is learnt about it.
"""

from math import inf
from typing import Literal, NamedTuple

from .dims import (
    Dim,
    Expr,
    Shape,
    bcast,
    bounds,
    largest,
    linear_atoms,
    members,
    of_atom,
    provably_differ,
    provably_nonnegative,
    smallest,
    substitute,
    symbol,
    symbols,
)
from .errors import Error

Relation = Literal["==", "<=", "~"]
NO_BROADCAST = "assume-no-broadcast"
COMPLAINTS = {
    "==": "sizes {} and {} must be equal",
    "<=": "size {} must not exceed {}",
    "~": "sizes {} and {} do not broadcast",
}


class Requirement(NamedTuple):
    left: Dim
    relation: Relation
    right: Dim

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    def holds(self, sizes: dict[str, int]) -> bool:
        try:
            return not Requirement(substitute(self.left, sizes), self.relation, substitute(self.right, sizes)).refuted
        except Error:
            return False

    @property
    def proven(self) -> bool:
        left, relation, right = self
        if relation == "<=":
            return provably_nonnegative(right - left)
        if left == right or relation == "==":
            return left == right
        a, b = set(members(left, "bcast")) - {1}, set(members(right, "bcast")) - {1}
        return a <= b or b <= a

    @property
    def refuted(self) -> bool:
        left, relation, right = self
        if relation == "<=":
            return bounds(right - left)[1] < 0
        return provably_differ(left, right) and (
            relation == "==" or (provably_differ(left, 1) and provably_differ(right, 1))
        )


def depends_on_data(*dims: Dim) -> bool:
    return any(name[0] in "?$" for name in symbols(*dims))


class Facts:
    def __init__(self, *, no_broadcast: bool = False):
        self.requirements: dict[Requirement, str] = {}  # each with the op or option that it comes from
        self.known: dict[str, Dim] = {}  # atoms that equalities have eliminated
        self.no_broadcast = no_broadcast
        self.reason = ""
        self.minted = 0
        self._broadcasts: dict[tuple[Dim, Dim], Dim] = {}

    def fresh(self, *, signed: bool = False) -> Expr:
        """A symbol for a size (`?1`) or for any integer (`$1`) that depends on data."""
        self.minted += 1
        return symbol(f"${self.minted}", -inf) if signed else symbol(f"?{self.minted}")

    def resolve(self, dim: Dim) -> Dim:
        while self.known and (simpler := substitute(dim, self.known)) != dim:
            dim = simpler
        return dim

    def require(self, left: Dim, relation: Relation, right: Dim) -> None:
        if left == right:
            return
        requirement = Requirement(self.resolve(left), relation, self.resolve(right))
        if requirement in self.requirements or requirement.proven:
            return
        left, _, right = requirement
        if requirement.refuted:
            raise Error(COMPLAINTS[relation].format(left, right))
        if depends_on_data(left, right):
            return
        if relation == "~" and provably_differ(left, 1) and provably_differ(right, 1):
            return self.require(left, "==", right)
        if relation == "~" and self.no_broadcast:
            reason, self.reason = self.reason, NO_BROADCAST
            self.require(left, "==", right)
            self.reason = reason
        elif Requirement(right, relation, left) not in self.requirements or relation == "<=":
            self.requirements[requirement] = self.reason
            if relation == "==":
                self._eliminate(left - right)

    def _eliminate(self, zero: Dim) -> None:
        """Solve `zero == 0` for one atom: a compound before a symbol, and an unnamed symbol before a name."""
        solutions: list[tuple[tuple[bool, bool, str], Dim]] = []
        for atom, factor, rest in linear_atoms(zero):
            solution = -rest // factor
            # A simpler solution keeps substitution finite; a non-negative one keeps sizes evidently so.
            simpler = not symbols(of_atom(atom)) & symbols(rest) or (atom.args and len(str(rest)) <= len(atom.text))
            if solution * factor == -rest and simpler and bounds(solution)[0] >= min(atom.low, 0):
                solutions.append(((bool(atom.args), "." in atom.text, atom.text), solution))
        for (*_, text), solution in sorted(solutions, key=lambda pair: pair[0], reverse=True):
            if text not in symbols(solution) and not (text.endswith(")") and text in str(solution)):
                self.known[text] = solution
                return

    def broadcast(self, a: Dim, b: Dim) -> Dim:
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if (a, b) not in self._broadcasts:
            self._broadcasts[a, b] = self._broadcast(a, b)
        return self.resolve(self._broadcasts[a, b])

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        self.require(a, "~", b)
        for short, full in ((a, b), (b, a)):
            # A table cut to `full` rows has `full` rows, or else too few to broadcast with them.
            if full in (limits := members(short, "min")) and all(n == full or bounds(n)[0] > 1 for n in limits):
                self.require(short, "==", full)
        return bcast(self.resolve(a), self.resolve(b))

    def can_broadcast(self, a: Dim, b: Dim) -> bool:
        """Whether that is proven: each size within `a` is known to broadcast with each size within `b`."""
        sides = [(left, right) for left, relation, right in self.requirements if relation == "~"] + [(a,), (b,)]
        groups = [{each for side in pair for each in members(self.resolve(side), "bcast")} for pair in sides]
        pairs = ({p, q} - {1} for p in members(a, "bcast") for q in members(b, "bcast"))
        return all(any(pair <= group for group in groups) for pair in pairs)

    def stretch(self, source: Dim, target: Dim) -> None:
        """Require that `source` is 1 or `target`."""
        if source != target and source != 1:
            if provably_differ(target, 1):
                self.require(source, "~", target)
            else:
                self.require(source if target == 1 else bcast(source, target), "==", target)

    def at_most(self, a: Dim, b: Dim) -> bool:
        """Whether `a <= b` is proven, by itself or from one requirement."""
        slack = b - a
        if isinstance(slack, int):
            return slack >= 0
        known = (self.resolve(right - left) for left, relation, right in self.requirements if relation == "<=")
        return provably_nonnegative(slack) or any(provably_nonnegative(slack - other, 1) for other in known)

    def clamp(self, dim: Dim, low: Dim, high: Dim) -> Dim:
        dim = dim if self.at_most(low, dim) else low if self.at_most(dim, low) else largest(dim, low)
        return dim if self.at_most(dim, high) else high if self.at_most(high, dim) else smallest(dim, high)

    def sizes(self, dims: Shape) -> Shape:
        """Require that `dims` are not negative."""
        for dim in dims:
            if bounds(dim)[0] < 0:
                if bounds(dim)[1] < 0:
                    raise Error(f"a size cannot be negative, and one is {dim}")
                self.require(0, "<=", dim)
        return tuple(largest(dim, 0) if type(dim) is Expr and depends_on_data(dim) else dim for dim in dims)
