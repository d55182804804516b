"""What a function's ops imply about the sizes of its arguments.

A requirement on argument sizes is stored on the function and checked on entry, so a proof may rely on it even after
the op that implied it is gone. A size that depends on data cannot be checked on entry, so nothing is learnt about it.
Nor is it about one that is too long to store.
"""

from collections.abc import Generator, Hashable
from contextlib import contextmanager
from itertools import islice
from math import inf
from typing import Any, Literal, NamedTuple

from ..errors import Error
from .dims import (
    PROOF_BUDGET,
    Dim,
    Expr,
    Shape,
    bcast,
    bounds,
    largest,
    members,
    provably_differ,
    provably_nonnegative,
    smallest,
    substitute,
    symbol,
    symbols,
)
from .equalities import Equalities
from .syntax import is_writable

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
        a = set(members(left, "bcast")) - {1}
        b = set(members(right, "bcast")) - {1}
        return a <= b or b <= a

    @property
    def refuted(self) -> bool:
        left, relation, right = self
        if relation == "<=":
            return bounds(right - left)[1] < 0
        return provably_differ(left, right) and (
            relation == "==" or (provably_differ(left, 1) and provably_differ(right, 1))
        )


class Facts:
    """The requirements of one function, and the proofs that they allow.

    A region has a scope of its own, which reads the function's facts and adds none: the region may never run, so
    nothing in it can be required of a call. Its ops check their own operands when they run.

    Given the sizes of an `example` call, a question that it settles is not left to run time. Its answer is required of
    every call, which gives simpler dims and code, for a caller that can build the function again if a call is refused.
    """

    def __init__(
        self, *, no_broadcast: bool = False, example: dict[str, int] | None = None, parent: "Facts | None" = None
    ):
        self.example = example
        self.parent = parent
        if parent is None:
            self.root: Facts = self
            self.requirements: dict[Requirement, str] = {}  # each with the op or option that it comes from
            self.equalities: Equalities = Equalities()
            self.minted: list[Expr] = []
        else:
            self.root = parent.root
            self.requirements = parent.requirements
            self.equalities = parent.equalities
            self.minted = parent.minted
        self.resolve = self.equalities.resolve
        self.no_broadcast = no_broadcast
        self.reason = ""
        self.left_to_run_time: list[Requirement] = []  # those that could be neither proven nor recorded
        self.inferred: dict[Hashable, Any] = {}  # the types that calls were found to give
        self._broadcasts: dict[tuple[Dim, Dim], Dim] = {}

    def scope(self) -> "Facts":
        return Facts(parent=self)

    @contextmanager
    def because(self, reason: str) -> Generator[None]:
        """What is required meanwhile is put down to `reason`."""
        outer = self.reason
        self.reason = reason
        try:
            yield
        finally:
            self.reason = outer

    @property
    def is_inside_op(self) -> bool:
        return bool(self.reason) or (self.parent is not None and self.parent.is_inside_op)

    @property
    def progress(self) -> tuple[int, ...]:
        """It changes whenever something is required, or a symbol is made."""
        return len(self.requirements), len(self.left_to_run_time), len(self.minted), self.equalities.version

    def is_within(self, other: "Facts") -> bool:
        return self is other or (self.parent is not None and self.parent.is_within(other))

    def fresh(self, *, signed: bool = False) -> Expr:
        """A symbol for a size (`?1`) or for any integer (`$1`) that depends on data."""
        number = len(self.minted) + 1
        if signed:
            self.minted.append(symbol(f"${number}", -inf, from_data=True))
        else:
            self.minted.append(symbol(f"?{number}", from_data=True))
        return self.minted[-1]

    def can_require(self, *dims: Dim) -> bool:
        """Tell whether a requirement on these dims can be stored on the function, and checked when it is called."""
        return self.parent is None and is_writable(*dims)

    def require(self, left: Dim, relation: Relation, right: Dim) -> None:
        if left == right:
            return
        requirement = Requirement(self.resolve(left), relation, self.resolve(right))
        if requirement in self.requirements or requirement.proven:
            return
        left, _, right = requirement
        if requirement.refuted:
            raise Error(COMPLAINTS[relation].format(left, right))
        if not self.can_require(left, right):
            self.left_to_run_time.append(requirement)
            return
        if relation == "~" and self.is_never_one(left) and self.is_never_one(right):
            return self.require(left, "==", right)
        if relation == "~" and self._settles_broadcast(left, right):
            return
        if relation == "~" and self.no_broadcast:
            with self.because(NO_BROADCAST):
                self.require(left, "==", right)
        elif Requirement(right, relation, left) not in self.requirements or relation == "<=":
            self.requirements[requirement] = self.reason
            if relation == "==":
                self.equalities.add(left - right)

    def assumes(self, left: Dim, relation: Relation, right: Dim) -> bool:
        """Require this if it holds in the example call, and tell whether it does."""
        if self.example is None or not self.can_require(left, right) or not symbols(left, right) <= self.example.keys():
            return False
        if not Requirement(left, relation, right).holds(self.example):
            return False
        self.require(left, relation, right)
        return True

    def _settles_broadcast(self, a: Dim, b: Dim) -> bool:
        """Two sizes that are both 1 in the example settle nothing."""
        if self.example is None or Requirement(a + b, "==", 2).holds(self.example):
            return False
        return self.assumes(a, "==", b) or self.assumes(a, "==", 1) or self.assumes(b, "==", 1)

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
            # `table[:n] + x` for a table of 512 rows and an `x` of `n`: `min(512, n)` broadcasts with `n` only by
            # being equal to it, since 512 is not 1.
            if full in (limits := members(short, "min")) and all(n == full or bounds(n)[0] > 1 for n in limits):
                self.require(short, "==", full)
        a = self.resolve(a)
        b = self.resolve(b)
        either = bcast(a, b)
        return next(filter(self.is_never_one, members(either, "bcast")), either)

    def is_never_one(self, dim: Dim) -> bool:
        return provably_differ(dim, 1) or self.at_most(2, dim)

    def can_broadcast(self, a: Dim, b: Dim) -> bool:
        """Tell whether each size within `a` is known to broadcast with each size within `b`."""
        sides = [(left, right) for left, relation, right in self.requirements if relation == "~"] + [(a,), (b,)]
        groups = [{each for side in pair for each in members(self.resolve(side), "bcast")} for pair in sides]
        pairs = ({p, q} - {1} for p in members(a, "bcast") for q in members(b, "bcast"))
        return all(any(pair <= group for group in groups) for pair in pairs)

    def stretch(self, source: Dim, target: Dim) -> None:
        """Require that `source` is 1 or `target`."""
        if source in (target, 1):
            return
        if target == 1:
            self.require(source, "==", 1)
        elif provably_differ(target, 1):
            self.require(source, "~", target)
        else:
            self.require(bcast(source, target), "==", target)

    def at_most(self, a: Dim, b: Dim) -> bool:
        """Whether `a <= b` is proven, by itself or from one requirement."""
        slack = b - a
        if isinstance(slack, int):
            return slack >= 0
        if provably_nonnegative(slack) or Requirement(a, "<=", b) in self.requirements:
            return True
        known = (self.resolve(right - left) for left, relation, right in self.requirements if relation == "<=")
        related = (other for other in known if not slack.symbols.isdisjoint(symbols(other)))
        return any(provably_nonnegative(slack - other, 1) for other in islice(related, PROOF_BUDGET))

    def larger(self, a: Dim, b: Dim) -> Dim:
        if self.at_most(b, a):
            return a
        if self.at_most(a, b):
            return b
        return largest(a, b)

    def smaller(self, a: Dim, b: Dim) -> Dim:
        if self.at_most(a, b):
            return a
        if self.at_most(b, a):
            return b
        return smallest(a, b)

    def sizes(self, dims: Shape) -> Shape:
        """Require that `dims` are not negative. Where that cannot be required, the op checks it when it runs."""
        for dim in dims:
            if bounds(dim)[0] < 0:
                if bounds(dim)[1] < 0:
                    raise Error(f"a size cannot be negative, and one is {dim}")
                self.require(0, "<=", dim)
        return tuple(dim if type(dim) is int or self.can_require(dim) else self.larger(dim, 0) for dim in dims)
