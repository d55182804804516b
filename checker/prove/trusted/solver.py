"""Terms in SMT-LIB, for z3.

z3 is only ever believed when it says that something is impossible. It is told less than the truth: sums, choices and
transcendental functions are unknowns to it, but for a few axioms.
"""

import re
import time
from collections import ChainMap
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import count
from math import prod

import numpy as np
import z3

from .terms import Atom, Kind, Monomial, Rational, Term, Undecided

SIZE_LIMIT = 2**31  # sizes are below it
EFFORT = 40_000  # for one question, in z3's own units, which do not depend on the machine
MAX_SECONDS = 5  # for one question, since some of z3's algorithms do not count their effort


class Solver:
    def __init__(self, deadline: float):
        self._deadline = deadline
        self._context = z3.Context()
        self._pending = ["(set-option :smt.arith.nl.nra false)"]
        self._counter = count()
        # A `pop` takes back declarations too.
        self._names: ChainMap[Term | str, str] = ChainMap()
        self._axioms: ChainMap[Atom, str] = ChainMap()

    def push(self) -> None:
        self._pending.append("(push)")
        self._names = self._names.new_child()
        self._axioms = self._axioms.new_child()

    def pop(self) -> None:
        self._pending.append("(pop)")
        self._names = self._names.parents
        self._axioms = self._axioms.parents

    def add(self, formula: str, terms: Iterable[Term]) -> None:
        """Asserts a formula about terms, and with it that their variables are in range."""
        assertion = self._assertion(formula, terms)
        self._pending.append(assertion)

    def _assertion(self, formula: str, terms: Iterable[Term]) -> str:
        atoms = sorted(frozenset[Atom]().union(*(term.parts for term in terms)))
        for atom in atoms:
            if atom not in self._axioms:
                self._axioms[atom] = self._axiom(atom)
        return f"(assert (and {formula} {' '.join(self._axioms[atom] for atom in atoms)}))"

    def refutes(self, formula: str, terms: Iterable[Term]) -> bool:
        return self._send(f"(push) {self._assertion(formula, terms)} {self._check()} (pop)") == "unsat"

    def example(self, terms: Sequence[Term]) -> list[float] | None:
        """Values that the terms can have, as far as z3 knows."""
        self.push()
        self.add("true", terms)
        names = list(map(self.name, terms))
        values = None
        if self._send(self._check()) == "sat":
            values = [_read_number(self._send(f"(eval {name} :completion true)")) for name in names]
        self.pop()
        return values

    def _check(self) -> str:
        milliseconds = max(1, int(1000 * min(MAX_SECONDS, self._deadline - time.monotonic())))
        limits = f"(set-option :rlimit {EFFORT}) (set-option :timeout {milliseconds})"
        return f"{limits} (check-sat) (set-option :rlimit 0) (set-option :timeout 0)"

    def _send(self, command: str) -> str:
        script = "\n".join([*self._pending, command])
        self._pending = []
        try:
            return z3.Z3_eval_smtlib2_string(self._context.ref(), script).strip()
        except z3.Z3Exception as error:  # what it holds can no longer be trusted
            raise Undecided(f"z3 failed: {error!s:.200}") from error

    def is_one(self, condition: Term) -> str:
        return f"(= {self.name(condition)} 1)"

    def test(self, bracket: Atom) -> str:
        if bracket.kind is Kind.IS_ZERO:
            return f"(= {self.name(bracket.args[0])} 0)"
        return f"(> {self.name(bracket.args[0])} 0)"

    def name(self, term: Term) -> str:
        """The name of a definition, of the sort Int if the term is an integer."""
        if term not in self._names:
            sort = _sort(term)
            body = " ".join(self._monomial(monomial, factor, sort) for monomial, factor in term)
            self._names[term] = name = f"t{next(self._counter)}"
            self._pending.append(f"(define-fun {name} () {sort} (+ {_number(0, sort)} {body}))")
        return self._names[term]

    def _real(self, term: Term) -> str:
        if term.is_integer:
            return f"(to_real {self.name(term)})"
        return self.name(term)

    def _monomial(self, monomial: Monomial, factor: Rational, sort: str) -> str:
        product = self._product(tuple(pair for pair in monomial if not pair[0].is_bracket), sort)
        value = f"(* {_number(factor, sort)} {product})"
        tests = [self.test(atom) for atom, _ in monomial if atom.is_bracket]
        if not tests:
            return value
        return f"(ite (and true {' '.join(tests)}) {value} {_number(0, sort)})"

    def _product(self, monomial: Monomial, sort: str) -> str:
        """Integers are multiplied. Of a long product of reals z3 is told only the sign, which keeps it quick."""
        if Term({monomial: 1}).is_integer:
            factors = (
                self._atom(atom) if power else f"(ite (= {self._atom(atom)} 0) 0 1)"
                for atom, power in monomial
                for _ in range(max(int(power), 1))
            )
            product = f"(* 1 {' '.join(factors)})" if monomial else "1"
            if sort == "Int":
                return product
            return f"(to_real {product})"
        powers = [power for _, power in monomial]
        if powers == [2] or (len(powers) <= 2 and set(powers) <= {1, -1}):
            factors = (self._real_factor(atom, power) for atom, power in monomial for _ in range(abs(int(power))))
            return f"(* 1.0 {' '.join(factors)})"
        unknown = self._declared(str([(atom.serial, str(power)) for atom, power in monomial]), [], "Real")
        zeros = " ".join(f"(= {self._atom(atom)} 0)" for atom, _ in monomial if not atom.is_positive)
        signs = " ".join(f"(< {self._atom(atom)} 0)" for atom, power in monomial if power % 2 and not atom.is_positive)
        size = f"(ite (> {unknown} 0.0) {unknown} 1.0)"
        return f"(ite (or false {zeros}) 0.0 (ite (xor false false {signs}) (- {size}) {size}))"

    def _real_factor(self, atom: Atom, power: Rational) -> str:
        if atom.is_integer:
            x = f"(to_real {self._atom(atom)})"
        else:
            x = self._atom(atom)
        if power > 0:
            return x
        return f"(ite (= {x} 0.0) 0.0 (/ 1.0 {x}))"

    def _declared(self, key: str, takes: Sequence[str], sort: str) -> str:
        if key not in self._names:
            self._names[key] = f"u{next(self._counter)}"
            self._pending.append(f"(declare-fun {self._names[key]} ({' '.join(takes)}) {sort})")
        return self._names[key]

    def _atom(self, atom: Atom) -> str:
        sort = _sort(atom.term)
        if atom.bound or not atom.args or atom.kind is Kind.INDEX:
            return self._declared(str(atom.serial), [], sort)
        if atom.kind in (Kind.GROUP, Kind.ALIAS):
            if atom.is_integer:
                return self.name(atom.args[0])
            return self._real(atom.args[0])
        if atom.kind in (Kind.ELEMENT, Kind.QUOTIENT):
            args = list(map(self.name, atom.args))
            takes = ["Int"] * len(args)
        else:
            args = list(map(self._real, atom.args))
            takes = ["Real"] * len(args)
        return f"({self._declared(f'{atom.kind} {atom.label} {len(args)}', takes, sort)} {' '.join(args)})"

    def _axiom(self, atom: Atom) -> str:
        if atom.is_bracket or atom.kind in (Kind.GROUP, Kind.ALIAS):
            return ""
        x = self._atom(atom)
        match atom.kind:
            case Kind.SIZE:
                return f"(<= 0 {x} {SIZE_LIMIT - 1})"
            case Kind.INDEX:
                return f"(< (- 1) {x} {self.name(atom.range)})"
            case Kind.CHOICE:
                return f"(=> (> {self.name(atom.range)} 0) (< (- 1) {x} {self.name(atom.range)}))"
            case Kind.ELEMENT if atom.is_integer:
                limits = np.iinfo(atom.label[1])
                return f"(<= {_number(int(limits.min), 'Int')} {x} {limits.max})"
            case Kind.QUOTIENT:
                a, b = atom.args
                rest = self.name(a - b * atom.term)
                a = self.name(a)
                b = self.name(b)
                upward = f"(and (< (- 1) {rest} {b}) (= (>= {x} 0) (>= {a} 0)))"
                return f"(ite (> {b} 0) {upward} (ite (< {b} 0) (< {b} {rest} 1) (= {x} 0)))"
            case Kind.FLOOR:
                return (
                    f"(<= (to_real {x}) {self._real(atom.args[0])}) (< {self._real(atom.args[0])} (to_real (+ {x} 1)))"
                )
            case Kind.EXP:
                a = self._real(atom.args[0])
                return f"(> {x} 0.0) (= (> {x} 1.0) (> {a} 0.0)) (= (< {x} 1.0) (< {a} 0.0))"
            case Kind.LOG:
                a = self._real(atom.args[0])
                return f"(=> (> {a} 0.0) (and (= (> {x} 0.0) (> {a} 1.0)) (= (< {x} 0.0) (< {a} 1.0))))"
            case Kind.SIN | Kind.COS | Kind.ERF:
                return f"(<= (- 1.0) {x} 1.0)"
            case Kind.PI:
                return f"(< 3.0 {x} 4.0)"
            case Kind.SUM:
                size = self.name(atom.bound[0].range)
                body = atom.args[0]
                axiom = f"(=> (= {size} 0) (= {x} 0))"
                if _is_positive(body):
                    axiom += f" (=> (> {size} 0) (> {x} 0))"
                if not _is_not_negative(body):
                    return axiom
                return axiom + f" (>= {x} 0)"
        return ""


def _sort(term: Term) -> str:
    return "Int" if term.is_integer else "Real"


def _number(value: Rational, sort: str) -> str:
    size = abs(value)
    if sort == "Int":
        text = str(int(size))
    else:
        text = f"(/ {size.numerator}.0 {size.denominator}.0)"
    if value < 0:
        return f"(- {text})"
    return text


def _read_number(text: str) -> float:
    """Read a number as z3 writes it, such as `3` or `(- (/ 1.0 4.0))`."""
    top, *bottom = (Fraction(part) for part in re.findall(r"[\d.]+", text))
    size = float(top / prod(bottom))
    if "-" in text:
        return -size
    return size


def _is_positive(term: Term) -> bool:
    return term != 0 and all(factor > 0 and all(atom.is_positive for atom, _ in monomial) for monomial, factor in term)


def _is_not_negative(term: Term) -> bool:
    def factor_is(atom: Atom, power: Rational) -> bool:
        is_sum = atom.kind is Kind.SUM and _is_not_negative(atom.args[0])
        return atom.is_positive or atom.is_bracket or power % 2 == 0 or is_sum

    return all(factor > 0 and all(factor_is(*pair) for pair in monomial) for monomial, factor in term)
