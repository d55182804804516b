"""The proof that a term is 0 under the assumptions. Each step keeps the truth of that; their order is a heuristic."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import combinations, islice, permutations, product

from .algebra import (
    at_most,
    in_range,
    index_of,
    is_zero,
    learn,
    power,
    same_index,
    simplified,
    solution,
    substituted,
    total,
    variable,
)
from .facts import instantiate
from .terms import ONE, Atom, Kind, Label, Monomial, Term, added, as_term, multiplied
from .values import Need
from .world import world

MAX_NESTED = 3  # sums that are opened within one another
MAX_STEPS = 150  # on the way to one case
MAX_PASSES = 4
MAX_PLACES = 8
MAX_UNROLLED = 4


class Vanishing:
    """Proves that a term is 0, given some facts. `budget` has an item for each case that may be looked at."""

    def __init__(
        self,
        facts: Sequence[Need],
        budget: Iterator[int],
        when_stuck: Callable[[Term], None] | None = None,
        nested: int = 0,
    ):
        self.facts = facts
        self.budget = budget
        self.when_stuck = when_stuck
        self.nested = nested
        self.indices: list[Atom] = []  # those that the goal had before it was split

    def __call__(self, term: Term, about: Sequence[Term] = ()) -> bool:
        """Try the proof. The term's variables must be assumed in range. The terms `about` help to choose facts."""
        with world().supposing():
            if plainly_vanishes(term):
                return True
            _bound_counts(term := simplified(term))
            # Where a factor of the whole term is 0 there is nothing to prove, so each is taken to be 1.
            while (factor := _common_equation(term)) is not None:
                _suppose(factor, truth=True)
                term = simplified(term)
            instantiate(self.facts, [term, *about, *map(simplified, about)])
            self.indices = _indices_in(term.parts)
            with world().asking(always=True):
                return self._by_cases(term, 0)

    def _by_cases(self, term: Term, steps: int) -> bool:
        if not world().is_possible():
            return True
        term = _without_empty_cases(_simplest(term))
        if term == 0 or _without_divisors(term) == 0:
            return True
        if steps < MAX_STEPS and next(self.budget, None) is not None:
            if (bracket := _next_bracket(term)) is not None:
                return all(self._in_case(term, bracket, truth, steps + 1) for truth in (True, False))
            if _open_aliases(term) or _merge_equal_atoms(term) or self._merge_sums(term) or _unroll(term):
                instantiate(self.facts, [_simplest(term), *(each.term for each in self.indices)])
                return self._by_cases(term, steps + 1)
            if world().shows_zero(term) or self._under_the_sum(_without_divisors(term)):
                return True
        if self.when_stuck:
            self.when_stuck(term)
        return False

    def _in_case(self, term: Term, bracket: Atom, truth: bool, steps: int) -> bool:
        with world().supposing():
            _suppose(bracket, truth=truth)
            return self._by_cases(term, steps)

    def _for_each(self, size: Term, body: Callable[[Term], Term]) -> bool:
        """Whether the body is 0 at every index below a size."""
        over = variable(size)
        return self._for_all([over], body(over.term))

    def _for_all(self, variables: Sequence[Atom], term: Term) -> bool:
        if self.nested == MAX_NESTED:
            return False
        with world().supposing():
            world().assume_in_range(variables)
            return Vanishing(self.facts, self.budget, None, self.nested + 1)(term)

    def _one_term(self, sum_: Atom) -> Term | None:
        """The value of a sum that has only one term that is not 0, such as the count of the largest elements."""
        variables, body = _opened(sum_)
        if not any(each.is_bracket for each in body.atoms):
            return None
        for place in _places(variables, _indices_in(sum_.parts) + self.indices):
            if self._for_all(variables, body * (1 - same_index(index_of(variables), place))):
                mapping = dict(zip(variables, place, strict=True))
                return multiplied(in_range(at, over.range) for over, at in mapping.items()) * substituted(body, mapping)
        return None

    def _merge_sums(self, term: Term) -> bool:
        """Learns that a sum has only one term that is not 0, or that it equals another."""
        sums = [each for each in sorted(term.parts) if each.kind is Kind.SUM and each not in world().scope.solved]
        for each in sums:
            if (value := self._one_term(each)) is not None and each not in value.parts:
                learn(each, value)
                return True
        for each in sums:
            if each.height == 1:
                continue
            for other in _reordered(each):
                if other.atom in sums and other.atom < each:
                    learn(each, other)
                    return True
        for first, second in combinations(sums, 2):
            if first not in second.parts and self._equal_sums(first, second):
                learn(second, first.term)
                return True
        return False

    def _equal_sums(self, first: Atom, second: Atom) -> bool:
        """Prove two sums equal term by term, in the same order or in the opposite one."""
        size = first.bound[0].range
        if _reals_in(first) != _reals_in(second) or not world().shows_zero(size - second.bound[0].range):
            return False
        orders: list[Callable[[Term], Term]] = [lambda k: k, lambda k: size - 1 - k]
        return any(
            self._for_each(size, lambda k, order=order: _at(first, k) - _at(second, order(k))) for order in orders
        )

    def _under_the_sum(self, term: Term) -> bool:
        """`a * sum(f) + b * sum(h) + rest` is 0 if `rest` is, and `a * f + b * h` is at each index.

        Or else `rest` may be what one index adds: it is the sum of `[k == j] * rest`.
        """
        sums = [each for each in term.atoms if each.kind is Kind.SUM]
        for size in dict.fromkeys(each.bound[0].range for each in reversed(sums)):
            factors: dict[Atom, Term] = {}
            rest = term
            for each in reversed(sums):
                if each.bound[0].range == size and (factor := rest.by_power(each).get(1)) is not None:
                    factors[each] = factor
                    rest = rest - factor * each.term

            def summand(k: Term, factors: dict[Atom, Term] = factors) -> Term:
                return added(factor * _at(each, k) for each, factor in factors.items())

            if factors and self._for_each(size, summand) and self._for_all([], rest):
                return True
            for place in (each.term for each in sorted(rest.variables) if factors and each.range == size):
                if self._for_each(size, lambda k, at=place, rest=rest: summand(k) + is_zero(k - at) * rest):
                    return True
        return False


def plainly_vanishes(term: Term) -> bool:
    return term == 0 or _without_empty_cases(term) == 0


def _indices_in(atoms: frozenset[Atom]) -> list[Atom]:
    return [each for each in sorted(atoms) if each.kind in (Kind.CHOICE, Kind.INDEX)]


def _places(variables: Sequence[Atom], indices: Sequence[Atom]) -> Iterator[tuple[Term, ...]]:
    options = ([each.term for each in dict.fromkeys(indices) if each.range == over.range] for over in variables)
    return islice(product(*options), MAX_PLACES)


def _bound_counts(term: Term) -> None:
    """Assume that each count is at least each of its terms, so that the count of the largest elements is not 0."""
    for sum_ in sorted(term.parts):
        choices = [each for each in _indices_in(sum_.parts) if each.kind is Kind.CHOICE]
        if sum_.kind is Kind.SUM and sum_.is_integer and choices:
            variables, body = _opened(sum_)
            is_count = all(each.is_bracket for each in body.atoms) and all(factor > 0 for _, factor in body)
            if not is_count:
                continue
            for place in _places(variables, choices):
                mapping = dict(zip(variables, place, strict=True))
                inside = [in_range(at, over.range) for over, at in mapping.items()]
                world().assume(at_most(substituted(body, mapping), sum_.term), inside)


def _reals_in(sum_: Atom) -> set[tuple[Kind, Label]]:
    return {(each.kind, each.label) for each in sum_.args[0].atoms if not each.is_integer}


def _at(sum_: Atom, index: Term) -> Term:
    return substituted(sum_.args[0], {sum_.bound[0]: index})


def _opened(sum_: Atom) -> tuple[list[Atom], Term]:
    """A sum of sums, as one sum over several new variables."""
    over = variable(sum_.bound[0].range)
    body = _at(sum_, over.term)
    for inner in body.atoms:
        if inner.kind is Kind.SUM and (groups := body.by_power(inner)).keys() == {1}:
            variables, summand = _opened(inner)
            return [over, *variables], groups[1] * summand
    return [over], body


def _reordered(sum_: Atom) -> Iterator[Term]:
    variables, body = _opened(sum_)
    for order in islice(permutations(variables), MAX_PLACES):
        yield reduce(lambda term, over: total(over, term), order, body)


def _is_unknown(atom: Atom) -> bool:
    return atom.kind not in (Kind.GROUP, Kind.INFINITY) and atom not in world().scope.solved


def _simplest(term: Term) -> Term:
    for _ in range(MAX_PASSES):
        before = term
        term = simplified(term)
        if term == before:
            break
    return term


def _without_empty_cases(term: Term) -> Term:
    """Drops each product of reals whose coefficient, a polynomial in integers and brackets, z3 finds to be 0."""
    groups: dict[Monomial, list[Term]] = {}
    for monomial, factor in term:
        whole = tuple(pair for pair in monomial if pair[0].is_integer and pair[1] > 0)
        groups.setdefault(tuple(pair for pair in monomial if pair not in whole), []).append(Term({whole: factor}))
    coefficients = {reals: added(parts) for reals, parts in groups.items()}
    distinct = dict.fromkeys(coefficients.values())
    empty = {each for each in distinct if each.value is None and world().shows_zero(each)}
    return added(Term({reals: 1}) * factor for reals, factor in coefficients.items() if factor not in empty)


def _divisors(term: Term) -> list[Atom]:
    return sorted({each for monomial, _ in term for each, count in monomial if count <= 0 and not each.is_positive})


def _plain(divisor: Atom) -> Term:
    if divisor.kind is Kind.GROUP:
        return divisor.args[0]
    return divisor.term


def _without_divisors(term: Term) -> Term:
    """The term times those of its divisors that are not 0, the outermost first."""
    for _ in range(MAX_STEPS):
        divisor = next((each for each in reversed(_divisors(term)) if is_zero(_plain(each)) == 0), None)
        if divisor is None:
            break
        groups = term.by_power(divisor)
        lowest = min(exponent or 0 for exponent in groups)
        powers = {exponent: int((exponent or 0) - lowest) for exponent in groups}
        term = added(groups[e] * (power(_plain(divisor), count) if count else ONE) for e, count in powers.items())
        term = _simplest(term)
    return term


def _suppose(bracket: Atom, *, truth: bool) -> None:
    world().assume(bracket.term if truth else 1 - bracket.term)
    if truth and bracket.kind is Kind.IS_ZERO and (solved := solution(bracket.args[0], _is_unknown)):
        learn(*solved)


def _common_equation(term: Term) -> Atom | None:
    """A factor of every monomial that says that two indices are equal."""
    equations = (each for each in term.atoms if each.kind is Kind.IS_ZERO and each.args[0].is_integer)
    return next(
        (each for each in equations if None not in term.by_power(each) and each not in world().scope.decided), None
    )


def _next_bracket(term: Term) -> Atom | None:
    """Choose a condition to split on: if it can be, one with no other inside it."""
    brackets = [each for each in sorted(term.parts) if each.is_bracket]
    for divisor in _divisors(term):
        brackets += is_zero(_plain(divisor)).atoms
    innermost = [each for each in brackets if not any(part.is_bracket for part in each.args[0].parts)]
    return _common_equation(term) or next(iter(innermost + brackets), None)


def _open_aliases(term: Term) -> bool:
    aliases = [each for each in sorted(term.parts) if each.kind is Kind.ALIAS and each not in world().scope.solved]
    for each in aliases:
        learn(each, each.args[0])
    return bool(aliases)


def _unroll(term: Term) -> bool:
    for each in sorted(term.parts):
        if each.kind is not Kind.SUM or not _is_unknown(each):
            continue
        count = each.bound[0].range.value
        if count is not None and count <= MAX_UNROLLED:
            learn(each, added(_at(each, as_term(place)) for place in range(int(count))))
            return True
    return False


def _merge_equal_atoms(term: Term) -> bool:
    """Learns that two indices or elements are the same, which their forms do not show."""
    kinds = (Kind.INDEX, Kind.CHOICE, Kind.QUOTIENT, Kind.FLOOR, Kind.ELEMENT)
    atoms = [each for each in sorted(term.parts) if each.kind in kinds]
    for first, second in combinations(atoms, 2):
        comparable = (first.is_integer and second.is_integer) or first.label == second.label
        if comparable and _is_unknown(second) and world().shows_zero(first.term - second.term):
            learn(second, first.term)
            return True
    return False
