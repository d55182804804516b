"""What is assumed at a point of a proof."""

import time
from collections import ChainMap
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from .solver import Solver
from .terms import Atom, Kind, Label, Term, Undecided

_CURRENT: ContextVar["World"] = ContextVar("world")


class OutOfTime(Undecided):
    pass


def world() -> "World":
    return _CURRENT.get()


@dataclass
class Scope:
    """What has been worked out under the assumptions made so far."""

    solved: dict[Atom, Term] = field(default_factory=dict)  # atoms that are known to equal other terms
    decided: ChainMap[Atom, bool] = field(default_factory=ChainMap[Atom, bool])
    undecided: set[Atom] = field(default_factory=set)
    memo: ChainMap[Hashable, Any] = field(default_factory=ChainMap[Hashable, Any])


class World:
    def __init__(self, deadline: float):
        self.deadline = deadline
        self.scope = Scope()
        self.counter = count()
        self.solver = Solver(deadline)
        self._atoms: dict[Hashable, Atom] = {}
        self._asks_about: Callable[[Atom], bool] = _is_about_indices

    @contextmanager
    def entered(self) -> Generator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def intern(self, kind: Kind, *args: Term, label: Label = ("", ""), bound: tuple[Atom, ...] = ()) -> Atom:
        self.check_time()
        key = (kind, label, args, bound)
        if key not in self._atoms:
            self._atoms[key] = Atom(len(self._atoms), kind, label, args, bound)
        return self._atoms[key]

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime("the time ran out")

    @contextmanager
    def supposing(self, *conditions: Term) -> Generator[None]:
        """All that is assumed or derived within is forgotten afterwards."""
        outer = self.scope
        self.scope = Scope(dict(outer.solved), outer.decided.new_child(), set(), outer.memo.new_child())
        self.solver.push()
        try:
            for condition in conditions:
                self.assume(condition)
            yield
        finally:
            self.solver.pop()
            self.scope = outer

    @contextmanager
    def asking(self, *, always: bool) -> Generator[None]:
        """A new bracket is put to z3 always, or never. Otherwise it is if it compares indices and sizes."""
        usual = self._asks_about
        self._asks_about = lambda bracket: always
        try:
            yield
        finally:
            self._asks_about = usual

    def assume(self, condition: Term, guards: Sequence[Term] = ()) -> None:
        """If all the guards hold, so does the condition. Their variables are taken to be in range."""
        if condition != 1:
            premise = " ".join(map(self.solver.is_one, guards))
            self._assert(f"(=> (and true {premise}) {self.solver.is_one(condition)})", [condition, *guards])
        if guards:
            return
        for bracket in condition.atoms:
            if bracket.is_bracket and condition in (bracket.term, 1 - bracket.term):
                self.scope.decided[bracket] = condition == bracket.term

    def assume_equal(self, left: Term, right: Term) -> None:
        self._assert(f"(= {self.solver.name(left - right)} 0)", [left, right])

    def assume_in_range(self, variables: Iterable[Atom]) -> None:
        self._assert("true", [variable.term for variable in variables])

    def _assert(self, formula: str, terms: Iterable[Term]) -> None:
        self.solver.add(formula, terms)
        self.scope.undecided.clear()

    def is_possible(self) -> bool:
        return not self._refutes("true", [])

    def shows_zero(self, term: Term) -> bool:
        return self._refutes(f"(distinct {self.solver.name(term)} 0)", [term])

    def decide(self, bracket: Atom) -> bool | None:
        """Its truth wherever its variables are in range, if that is constant."""
        scope = self.scope
        if bracket not in scope.decided and bracket not in scope.undecided and self._asks_about(bracket):
            test = self.solver.test(bracket)
            if self._refutes(f"(not {test})", bracket.args):
                scope.decided[bracket] = True
            elif self._refutes(test, bracket.args):
                scope.decided[bracket] = False
            else:
                scope.undecided.add(bracket)
        return scope.decided.get(bracket)

    def _refutes(self, formula: str, terms: Iterable[Term]) -> bool:
        self.check_time()
        return self.solver.refutes(formula, terms)


def _is_about_indices(bracket: Atom) -> bool:
    (argument,) = bracket.args
    is_data = (each.is_bracket or (each.kind is Kind.ELEMENT and each.variables) for each in argument.atoms)
    return argument.is_integer and not any(is_data)
