"""Facts that hold for all indices, and the choice of the indices at which z3 is told of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice, product

from .algebra import in_range, is_zero, pinned, substituted
from .calculus import Derivative
from .terms import Atom, Kind, Term, multiplied
from .values import Need, Role
from .world import world

MAX_INSTANCES = 20  # of one fact
MAX_SLOPES = 3  # of one comparison


def away_from(kink: Need, moving: Collection[str]) -> Need:
    """What is known of a comparison whose outcome stays the same while the `moving` inputs move a little.

    Either its sides differ, or they move together. For `x[i] == x[k]` that means `x[i] != x[k]` or `i == k`.
    """
    elements = [each for each in sorted(kink.claim.parts) if each.kind is Kind.ELEMENT and each.label[0] in moving]
    slopes = (Derivative(each.label[0], each.args)(kink.claim) for each in elements[:MAX_SLOPES])
    flat = multiplied(map(is_zero, slopes))
    return kink._replace(role=Role.LEMMA, claim=flat, guards=(*kink.guards, is_zero(kink.claim)))


def instantiate(facts: Iterable[Need], goal: Sequence[Term]) -> None:
    """Assume each fact at the indices that the goal mentions. Any choice of them is sound."""
    atoms = sorted(frozenset[Atom]().union(*(term.parts for term in goal)))
    memo = world().scope.memo
    instances: list[tuple[Term, list[Term]]] = []
    with world().asking(always=False):
        for fact in facts:
            for places in islice(_instances(fact, atoms), MAX_INSTANCES):
                if (fact, places) not in memo:
                    memo[fact, places] = True
                    mapping = dict(zip(fact.variables, places, strict=True))
                    guards = [in_range(place, over.range) for over, place in mapping.items()]
                    guards += (substituted(guard, mapping, everywhere=True) for guard in fact.guards)
                    if 0 not in guards:
                        instances.append(
                            (
                                substituted(fact.claim, mapping, everywhere=True),
                                [guard for guard in guards if guard != 1],
                            )
                        )
    for claim, guards in instances:
        world().assume(claim, guards)


def _instances(fact: Need, atoms: Sequence[Atom]) -> Iterator[tuple[Term, ...]]:
    """First those that make an element in the fact one of the goal's, or an equation in it true.

    Then the goal's indices that have the same ranges.
    """
    own = sorted(frozenset[Atom]().union(*(term.parts for term in (fact.claim, *fact.guards))))
    elements = [each for each in atoms if each.kind in (Kind.ELEMENT, Kind.MATRIX)]
    matches: list[dict[Atom | None, Term]] = [
        {mine.atom: theirs for mine, theirs in zip(_index(pattern), _index(element), strict=True)}
        for pattern in own
        for element in elements
        if pattern.kind is element.kind and pattern.label == element.label and pattern.variables & set(fact.variables)
    ]
    equations = tuple((each, 1) for each in own if each.kind is Kind.IS_ZERO)
    for over in fact.variables:
        if (place := pinned(over, equations, avoiding=fact.variables)) is not None:
            matches.append({over: place})
    indices = [each for each in atoms if each.kind in (Kind.INDEX, Kind.CHOICE)]
    found: dict[tuple[Term, ...], None] = {}
    for match in [*matches, {}]:
        options = (
            [match[over]] if over in match else [each.term for each in indices if each.range == over.range]
            for over in fact.variables
        )
        found.update(dict.fromkeys(islice(product(*options), MAX_INSTANCES)))
    return iter(found)


def _index(element: Atom) -> Sequence[Term]:
    if element.kind is Kind.MATRIX:
        return element.args[1:]
    return element.args
