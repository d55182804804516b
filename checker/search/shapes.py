"""The distinct cases of a program's dynamic dims.

A class of shapes gives each free dim 0, 1 or a label, and dims with one label share one size of 2 or more. That covers
every pattern of equality and of broadcasting. A class counts if some sizes for its labels meet the requirements.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from math import prod

import numpy as np

from ...dialects.errors import Error
from ...dialects.ir.analysis import Analysis
from ...dialects.shapes.dims import Dim, Expr, depends_on_data, evaluate, substitute, symbol, symbols, terms
from ...dialects.shapes.facts import Requirement

Pattern = tuple[int, ...]  # labels count from 2
DimValues = dict[str, int]
CANDIDATES = (2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 18, 24, 32, 48, 64, 96, 128, 224, 256, 320, 512)
MAX_TRIES = 600


class ShapeSpace:
    def __init__(self, analysis: Analysis):
        self.facts = analysis.facts
        arguments = analysis.signature.inputs
        declared = symbols(*(d for a in arguments for d in (*a.shape, *(a.elements or ()))))
        # A cotangent's own dims depend on data, so they are not ours to choose.
        chosen = symbols(*(d for a in arguments if a.role != "cotangent" for d in (*a.shape, *(a.elements or ()))))
        self.solved = {name: self.facts.resolve(symbol(name)) for name in sorted(declared & chosen)}
        self.free = sorted(symbols(*self.solved.values()))
        by_symbol = {name: dim for name, dim in self.solved.items() if name not in self.free}
        rewritten = (
            Requirement(substitute(a, by_symbol), r, substitute(b, by_symbol)) for a, r, b in self.facts.requirements
        )
        self.requirements = [r for r in rewritten if not r.proven and symbols(r.left, r.right) <= set(self.free)]
        dims = {dim for tensor in analysis.tensors.values() for dim in tensor.shape if isinstance(dim, Expr)}
        inner = (dim for dim in sorted(dims, key=str) if not depends_on_data(dim) and dim.symbols <= set(self.free))
        self.not_empty = [Requirement(1, "<=", dim) for dim in inner if dim.text not in self.free]
        constants = {abs(terms(r.left - r.right).get((), 0)) for r in self.requirements}
        self.candidates = sorted({*CANDIDATES, *(n + extra for n in constants for extra in (0, 1) if 1 < n < 2**16)})

    def complete(self, sizes: DimValues) -> DimValues | None:
        """All symbols' sizes from the free ones, if they are valid."""
        if not all(requirement.holds(sizes) for requirement in self.requirements):
            return None
        return {name: evaluate(dim, sizes) for name, dim in self.solved.items()}

    def realise(self, pattern: Pattern, least: int = 2) -> DimValues | None:
        """The smallest sizes in a class, for the first dims. If it can, it leaves no tensor empty."""
        names = self.free[: len(pattern)]
        labels: dict[str, Dim] = {n: p if p < 2 else symbol(f"#{p}", 2) for n, p in zip(names, pattern, strict=True)}

        def within(requirements: list[Requirement]) -> list[Requirement]:
            return [r for r in requirements if symbols(r.left, r.right) <= labels.keys()]

        def on_labels(requirements: list[Requirement]) -> list[Requirement]:
            return [Requirement(substitute(a, labels), r, substitute(b, labels)) for a, r, b in within(requirements)]

        try:
            hard = on_labels(self.requirements)
            attempts = [hard]
            if 0 not in pattern and len(names) == len(self.free) and (soft := on_labels(self.not_empty)):
                attempts.insert(0, hard + soft)
        except Error:  # sizes that do not broadcast
            return None
        bare = set(labels.values()) - {0, 1}
        if any(r.refuted or (r.relation != "<=" and r.left != r.right and {r.left, r.right} <= bare) for r in hard):
            return None
        for requirements in attempts:
            if (found := self._search(sorted(map(str, bare)), requirements, least)) is not None:
                sizes = {name: evaluate(label, found) for name, label in labels.items()}
                # On labels, `bcast` takes it for granted that they broadcast.
                if all(r.holds(sizes) for r in within(self.requirements)):
                    return sizes
                return None
        return None

    def _search(self, labels: list[str], requirements: list[Requirement], least: int) -> DimValues | None:
        tries = iter(range(MAX_TRIES))
        due = {
            label: [r for r in requirements if max(symbols(r.left, r.right), default="") == label] for label in labels
        }

        def extend(sizes: DimValues) -> DimValues | None:
            if len(sizes) == len(labels):
                return sizes
            label = labels[len(sizes)]
            for size in self.candidates:
                if size >= least and size not in sizes.values() and next(tries, None) is not None:
                    more = sizes | {label: size}
                    if all(r.holds(more) for r in due[label]) and (found := extend(more)) is not None:
                        return found
            return None

        return extend({})

    def classes(self, budget: int, rng: np.random.Generator) -> tuple[list[DimValues], bool]:
        """Sizes for the free dims in up to `budget` classes, the most general first, and whether that is all."""
        found: dict[Pattern, DimValues] = {(): {}}
        exhaustive = True
        for _ in self.free:
            longer = ((*pattern, label) for pattern in found for label in range(max((1, *pattern)) + 2))
            found = {pattern: sizes for pattern in longer if (sizes := self.realise(pattern)) is not None}
            if len(found) > budget:
                found = {pattern: found[pattern] for pattern in _covering(list(found), budget, rng)}
                exhaustive = False
        patterns = sorted(found, key=_specialness)
        classes = [found[pattern] for pattern in patterns]
        # The most general class runs again at larger sizes, since the smallest can hide a mix-up of axes or windows.
        if patterns and self.free:
            larger = self.realise(patterns[0], least=7)
            if larger and larger != classes[0] and prod(larger.values()) < 1e5:
                classes.insert(1, larger)
        return classes, exhaustive

    def lengthened(self, sizes: DimValues, length: int) -> Iterator[DimValues]:
        """For each free dim, the sizes with that one long. If it cannot be so alone, all dims of its size are."""
        for name in self.free:
            alike = [other for other in sizes if sizes[other] == sizes[name]]
            for group, size in product([[name], alike], [length, length // sizes[name] * sizes[name]]):
                if self.complete(longer := sizes | dict.fromkeys(group, size)) is not None:
                    yield longer
                    break


def class_of(sizes: DimValues) -> Pattern:
    listed = list(sizes.values())
    return tuple(size if size < 2 else 2 + listed.index(size) for size in listed)


def _specialness(pattern: Pattern) -> tuple[int, int, int]:
    return pattern.count(0), pattern.count(1), -len(set(pattern))


def _features(pattern: Pattern) -> Iterator[tuple[int, ...]]:
    """What each pair of dims is in this class. Beside an empty dim nothing else shows, so that counts apart."""
    for (i, a), (j, b) in combinations(enumerate(pattern), 2):
        yield i, j, min(a, 2), min(b, 2), a == b, 0 in pattern


def _covering(patterns: Sequence[Pattern], budget: int, rng: np.random.Generator) -> list[Pattern]:
    """Classes that show a new case of some pair of dims come first, and then a random sample."""
    order = [
        min(patterns, key=_specialness),
        *sorted((patterns[i] for i in rng.permutation(len(patterns))), key=lambda p: 0 in p),
    ]
    seen: set[tuple[int, ...]] = set()
    novel: dict[Pattern, bool] = {}
    for pattern in dict.fromkeys(order):
        features = set(_features(pattern))
        novel[pattern] = not features <= seen
        seen |= features
    return sorted(novel, key=lambda pattern: not novel[pattern])[:budget]
