"""Counterexamples. A failed proof only hints at one; what is reported has been run in the interpreter."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from math import prod
from typing import NamedTuple

import numpy as np

from ...dialects.errors import Error
from ...dialects.ir.signature import Signature
from ...dialects.shapes.dims import symbols
from ..search.check import counterexample_of, forward_part
from ..search.comparison import Difference
from ..search.differences import NotSmooth, compare_with_differences
from ..search.report import Counterexample
from ..search.runner import Runner
from ..search.trials import Search, Trial
from ..search.values import EXACT, SMOOTH
from .trusted.algebra import at_most, atom, is_zero
from .trusted.claims import StuckPoint
from .trusted.terms import Kind, Term, as_term
from .trusted.world import world

SIZE_STEPS = [3, *(2**bits for bits in range(3, 24))]
MAX_ELEMENTS = 2**24  # in the inputs of one run
BUDGET = 40  # classes of shapes


class Hint(NamedTuple):
    sizes: dict[str, int]
    elements: Sequence[tuple[str, tuple[int, ...], float]] = ()
    cotangent: tuple[int, tuple[int, ...]] | None = None  # which one to make 1 at one index, and 0 elsewhere


def hint_at(place: StuckPoint, signature: Signature) -> Hint | None:
    """Small sizes, and values, that z3 takes to meet the assumptions under which a proof is stuck."""
    names = sorted(symbols(*(dim for argument in signature.arguments for dim in argument.shape)))
    sizes = [atom(Kind.SIZE, label=(name, "")) for name in names]
    elements = sorted({part for term in place.terms for part in term.parts if part.kind is Kind.ELEMENT})
    which, index = place.cotangent or (0, ())
    with world().supposing():
        _prefer(1 - is_zero(place.goal))
        for size in sizes:
            _prefer(at_most(as_term(1), size))
            any(_prefer(at_most(size, as_term(step))) for step in SIZE_STEPS)
        for element in elements:
            _prefer(1 - is_zero(element.term))
        asked = [*sizes, *index, *(term for element in elements for term in (element.term, *element.args))]
        if (found := world().solver.example(asked)) is None:
            return None
    values = dict(zip(asked, found, strict=True))

    def whole(terms: Sequence[Term]) -> tuple[int, ...]:
        return tuple(int(values[term]) for term in terms)

    return Hint(
        dict(zip(names, whole(sizes), strict=True)),
        [(element.label[0], whole(element.args), values[element.term]) for element in elements],
        (which, whole(index)) if place.cotangent else None,
    )


def _prefer(condition: Term) -> bool:
    with world().supposing(condition):
        is_possible = world().is_possible()
    if is_possible:
        world().assume(condition)
    return is_possible


class _WithinTheClaim(Search):
    """`check`'s search, but for a difference at a kink, which the claim leaves out."""

    is_shrinking = False

    def judge(self, trial: Trial) -> tuple[Trial, Difference | None]:
        trial, difference = super().judge(trial)
        if self.as_equals or self.forward is None:
            return trial, difference
        if difference is not None:
            of_a_gradient = difference.index is not None and difference.result in self.other.signature.gradients
            if difference.by_differences or not of_a_gradient:
                return trial, difference
        elif trial.regime in SMOOTH:
            return trial, None
        try:
            measured = compare_with_differences(self.forward, self.other, trial.inputs)
        except NotSmooth:
            return trial, None
        # Random values are not at a kink, so there the reference may show what is too small for differences.
        is_random = trial.regime in SMOOTH and not self.is_shrinking
        if measured or is_random:
            return trial, difference or measured
        return trial, None

    def hinted(self, hint: Hint) -> Iterator[Trial]:
        free = {name: hint.sizes.get(name, 2) for name in self.space.free}
        if self.space.complete(free) is None or sum(map(prod, self.shapes(free).values())) > MAX_ELEMENTS:
            return
        names = [argument.name for argument in self.arguments]
        for regime in ("random", "positive"):
            for drawn in self.draw(free, regime):
                inputs = [np.array(x) for x in drawn.inputs]
                for name, index, value in hint.elements:
                    with suppress(IndexError, ValueError, OverflowError):  # it is only a hint
                        x = inputs[names.index(name)]
                        x[index] = value > 0 if x.dtype == bool else value
                yield (trial := Trial(free, "hinted", inputs))
                with suppress(Error, IndexError):
                    if hint.cotangent:
                        cotangents = [np.zeros_like(g) for g in self.with_cotangents(trial.inputs)[len(inputs) :]]
                        cotangents[hint.cotangent[0]][hint.cotangent[1]] = 1
                        yield trial._replace(inputs=inputs + cotangents)
                yield drawn

    def trials(self, hints: Sequence[Hint]) -> Iterator[Trial]:
        for hint in hints:
            yield from self.hinted(hint)
        classes, _ = self.space.classes(BUDGET, self.rng)
        for sizes, regime in self.plan(classes):
            if regime in EXACT:
                yield from self.draw(sizes, regime)


def refute(
    reference: Runner, other: Runner, hints: Sequence[Hint], deadline: float, most: int | None, *, as_equals: bool
) -> Counterexample | None:
    search = _WithinTheClaim(reference, other, forward_part(reference), seed=0, as_equals=as_equals)
    with np.errstate(all="ignore"):
        for trial in islice(search.trials(hints), most):
            if time.monotonic() > deadline:
                break
            try:
                trial, difference = search.judge(trial)
            except Error:  # the reference refuses it
                continue
            if difference is not None:
                search.is_shrinking = True
                return counterexample_of(search, *search.shrink(trial, difference, deadline), None)
    return None
