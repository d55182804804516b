"""One row of the Jacobian that a gradient program computes.

If the gradients are linear in the cotangent, it is enough to try the cotangent that is 1 at one index `o` and 0
elsewhere. That 1 is followed forward through the ops' own meanings, as a few *spots*. After `expand`, the spot at
`(o,)` is the line of spots `(o, k)` for all `k`; after `multiply`, each has the weight `y[o, k]`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....dialects import pd
from ....dialects.core.dtypes import FLOATS
from ....dialects.core.traits import ReadsShapeOnly
from .algebra import in_range, index_of, pinned, same_index, substituted, total, variable
from .meaning import MEANINGS
from .movement import reshaped
from .programs import Run, SymbolicStep, apply, filled
from .terms import ONE, Atom, Term, added, multiplied
from .values import Index, SymbolicTensor, Value


class Spot(NamedTuple):
    """The tensor that, for each value of the `variables`, gains `weight` at `place`.

    The place is in range wherever the weight is not 0.
    """

    variables: tuple[Atom, ...]
    place: Index
    weight: Term


def linear_group(step: SymbolicStep, varying: set[SymbolicTensor]) -> Sequence[str] | None:
    """The operands in which a step is linear, if they include all that vary."""
    names = {name for name, x in step.operands() if x in varying}
    if step.results[0].dtype not in FLOATS or step.args.get("reduce") == "amax":
        return None
    return next((group for group in MEANINGS[step.op].linear if names <= set(group)), None)


def is_affine(run: Run, cotangents: Sequence[SymbolicTensor]) -> bool:
    """Whether all that depends on the cotangents is a linear function of them, plus something that does not."""
    varying = set(cotangents)
    for step in run.steps:
        if any(x in varying for _, x in step.operands()) and not step.op.has(ReadsShapeOnly):
            if linear_group(step, varying) is None:
                return False
            varying.update(step.results)
    return True


def spread(
    run: Run, cotangents: Sequence[SymbolicTensor], start: SymbolicTensor, at: Index
) -> dict[SymbolicTensor, list[Spot]]:
    """The linear part of each tensor of an affine run, for the cotangent `start` that is 1 `at` an index."""
    spots: dict[SymbolicTensor, list[Spot]] = {cotangent: [] for cotangent in cotangents}
    spots[start] = [Spot((), at, ONE)]
    for step in run.steps:
        sources = dict.fromkeys(x for _, x in step.operands() if x in spots)
        if sources and not step.op.has(ReadsShapeOnly) and step.results[0] not in spots:
            group = linear_group(step, set(sources))
            assert group is not None
            moved = (new for x in sources for spot in spots[x] for new in _through(step, group, x, spot))
            spots[step.results[0]] = _merged(moved)
    return spots


def _through(step: SymbolicStep, group: Sequence[str], source: SymbolicTensor, spot: Spot) -> Iterator[Spot]:
    out = step.results[0]
    if step.op is pd.reshape:  # a bijection, which solving equations would be slow to invert
        yield spot._replace(place=reshaped(spot.place, source.shape, out.shape))
        return
    here = source.variables("from")
    there = out.variables("to")
    unit = SymbolicTensor(source.shape, source.dtype, lambda index: Value(same_index(index, index_of(here))))

    def probe(value: SymbolicTensor | list[SymbolicTensor]) -> object:
        if isinstance(value, list):
            return list(map(probe, value))
        if value is source:
            return unit
        return filled(value.shape, value.dtype)

    args = step.args | {name: probe(step.args[name]) for name in group}
    response = apply(step.op, args)[0].element(index_of(there)).term
    # The monomials that are 0 but at the same places along the same axes make one spot.
    groups: dict[tuple[Term | None, ...], list[Term]] = {}
    for monomial, factor in response:
        places = tuple(pinned(over, monomial, avoiding=there) for over in there)
        groups.setdefault(places, []).append(Term({monomial: factor}))
    arrival = dict(zip(here, spot.place, strict=True))
    for places, monomials in groups.items():
        free = {over: variable(over.range) for over, place in zip(there, places, strict=True) if place is None}
        fixed = {over: place for over, place in zip(there, places, strict=True) if place is not None}
        inside = substituted(multiplied(in_range(place, over.range) for over, place in fixed.items()), arrival)
        mapping = {over: substituted(place, arrival) for over, place in fixed.items()}
        mapping |= dict(zip(free, index_of(list(free.values())), strict=True))
        weight = spot.weight * inside * substituted(added(monomials), mapping | arrival)
        yield Spot((*spot.variables, *free.values()), tuple(mapping[over] for over in there), weight)


def _merged(spots: Iterator[Spot]) -> list[Spot]:
    """A variable that the index does not use is summed out, and spots at the same index are added."""
    weights: dict[tuple[tuple[Atom, ...], Index], Term] = {}
    for variables, index, weight in spots:
        used = tuple(over for over in variables if any(over in place.variables for place in index))
        for over in reversed(variables):
            if over not in used:
                weight = total(over, weight)
        weights[used, index] = weights.get((used, index), 0) + weight
    return [Spot(*key, weight) for key, weight in weights.items() if weight != 0]


def read(spots: Sequence[Spot], at: Index) -> Term:
    terms: list[Term] = []
    for variables, index, weight in spots:
        term = same_index(index, at) * weight
        for over in reversed(variables):
            term = total(over, term)
        terms.append(term)
    return added(terms)
