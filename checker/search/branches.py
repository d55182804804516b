"""The search for inputs that enter the branches and loops which random inputs do not."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from math import inf, isfinite
from typing import NamedTuple, TypeAlias

import numpy as np
from xdsl.ir import Block

from ...dialects.core.dtypes import BOOL, FLOATS, Array
from ...dialects.core.params import BODY
from ...dialects.errors import Error
from ...dialects.ir.operation import PdOperation
from .probe import FAR, Probe
from .runner import Runner
from .trials import LARGE, SOUGHT, Search, Trial

FINDS = 3  # inputs for each body, since one may hide a fault, as a saturated `tanh` does
MAX_RUNS = 600  # for one body
MAX_OPS = 60_000  # that are run for one body
MAX_OPS_IN_ALL = 400_000
MAX_IDLE_MOVES = 6  # that gain nothing, before the search starts afresh
SECANT_STEPS = 6
OVERSHOOTS = (1.001, 1.1, 2)
Move: TypeAlias = Callable[[float], Trial | None]  # goes some way from an input, in one direction


class Score(NamedTuple):
    """How far a run is from a body. The lower is the nearer."""

    levels: float  # how many of the body and those around it were not entered
    distance: float  # to the outermost of those


INVALID = Score(inf, inf)


def bodies_in(program: Runner) -> dict[Block, str]:
    """Name each body of a branch or a loop, outer ones first."""
    names: dict[Block, str] = {}
    counts = Counter[str]()
    for operation in program.func.walk():
        if isinstance(operation, PdOperation) and operation.regions:
            counts[operation.name] += 1
            params = [param.name for param in operation.SCHEMA.params if param.kind is BODY]
            for name, region in zip(params, operation.regions, strict=True):
                names[region.block] = f"{name} of {operation.name} number {counts[operation.name]}"
    return names


class BranchSearch:
    """Descends the branch distance that a `Probe` measures, along one direction at a time.

    For `x.sum() > 1000` at a sum of 3, the distance is 997. Adding 1 to `x[0]` makes it 996, so the secant says to add
    997, and a little more enters the branch. A direction is an element, a whole input, or a size.
    """

    def __init__(self, search: Search, program: Runner):
        """`program` is in primitives. It takes the inputs of `search`, with or without the cotangents."""
        self.search = search
        self.rng = search.rng
        self.program = program
        self.unreached = bodies_in(program)
        self.covered: set[Block | None] = set()  # entered by a run whose results are finite
        self.runs = 0
        self.ops_run = 0
        self.limits = (0, 0)  # on the runs and the ops, for the body that is sought

    def finds(self, earlier: Sequence[Trial]) -> Iterator[Trial]:
        """Yield inputs for each body that none of the `earlier` trials enters. Those not found stay in `unreached`."""
        bodies = list(self.unreached)
        for trial in earlier:
            if self.unreached and (probe := self._probe(trial)).is_finite:
                self._record(probe)
        sizes = [trial.sizes for trial in earlier[:1]] or self.search.space.classes(1, self.rng)[0]
        for body in bodies:
            if sizes and body not in self.covered and body.parent_block() not in self.unreached:
                yield from self._finds_for(body, sizes[0])

    def _finds_for(self, body: Block, sizes: dict[str, int]) -> Iterator[Trial]:
        self.limits = (self.runs + MAX_RUNS, min(self.ops_run + MAX_OPS, MAX_OPS_IN_ALL))
        count = 0
        for start in self._starts(sizes):
            if self._is_spent() or (count >= FINDS and body in self.covered):
                return
            if (found := self._descend(start, body)) is not None:
                probe = self._probe(found)
                self._record(probe)
                if probe.is_finite or count < FINDS:
                    count += 1
                    yield found._replace(regime=SOUGHT)

    def _is_spent(self) -> bool:
        return self.runs >= self.limits[0] or self.ops_run >= self.limits[1]

    def _record(self, probe: Probe) -> None:
        self.unreached = {body: name for body, name in self.unreached.items() if body not in probe.entered}
        if probe.is_finite:
            self.covered |= probe.entered

    def _starts(self, general: dict[str, int]) -> Iterator[Trial]:
        """Draw inputs without end. Every other round is at other sizes, for a condition such as `n % 7 == 3`."""
        lengths = [int(number) for number in self.search.special.constants if number > 0 and number % 1 == 0]
        for regime in cycle(("random", "positive", "levels")):
            other = {name: int(self.rng.choice([*lengths, *self.rng.integers(1, 33, 4)])) for name in general}
            for sizes in (general, other):
                if self._are_usable(sizes):
                    yield from self.search.draw(sizes, regime)
            if not self._are_usable(general):
                return

    def _are_usable(self, sizes: dict[str, int]) -> bool:
        is_valid = min(sizes.values(), default=0) >= 0 and self.search.space.complete(sizes) is not None
        return is_valid and (not sizes or self.search.elements(sizes) < 4 * LARGE)

    def _probe(self, trial: Trial) -> Probe:
        probe = Probe()
        count = len(self.program.signature.inputs)
        inputs = trial.inputs[:count]
        with suppress(Error):
            if count > len(self.search.shapes(trial.sizes)):
                self.search.need_loops_to_end(inputs)
                inputs = self.search.with_cotangents(inputs)
            probe.observe(self.program, inputs)
        self.runs += 1
        self.ops_run += probe.ops_run
        return probe

    def _score(self, trial: Trial | None, body: Block) -> Score:
        if trial is None or not (probe := self._probe(trial)).is_valid:
            return INVALID
        score = Score(0, 0)
        block = body
        while block is not None and block not in probe.entered:
            score = Score(score.levels + 1, probe.distances.get(block, FAR))
            block = block.parent_block()
        return score

    def _descend(self, trial: Trial, body: Block) -> Trial | None:
        score = self._score(trial, body)
        idle = 0
        while 0 < score.levels < inf and score.distance < FAR and idle < MAX_IDLE_MOVES and not self._is_spent():
            idle += 1
            if move := self._some_move(trial, score, body):
                nearer, length = self._line_search(move, score, body)
                if nearer < score and (moved := move(length)):
                    if nearer.levels < score.levels or nearer.distance < 0.9 * score.distance:
                        idle = 0
                    trial = moved
                    score = nearer
        if score.levels:
            return None
        return trial

    def _line_search(self, move: Move, start: Score, body: Block) -> tuple[Score, float]:
        """Find the best score along a move by the secant method, and the length that gives it."""
        scores = {0.0: start}

        def enters(length: float) -> bool:
            scores[length] = self._score(move(length), body)
            return scores[length].levels < start.levels

        previous = 0.0
        length = float(self.rng.choice([-1, 1]))
        for _ in range(SECANT_STEPS):
            if enters(length):
                if enters(length * OVERSHOOTS[0]):  # away from the threshold, where rounding would decide
                    length *= OVERSHOOTS[0]
                return scores[length], length
            if scores[length].levels > start.levels:  # too far: it has left an outer body, or is refused
                length = (previous + length) / 2
                continue
            slope = (scores[length].distance - scores[previous].distance) / (length - previous)
            step = -scores[length].distance / slope if slope else inf
            if not isfinite(step) or length + step == length:
                break
            previous = length
            length += step
        best = min(scores, key=scores.__getitem__)
        if best:  # it may stand at a threshold that must be passed
            for length in (*(best * factor for factor in OVERSHOOTS), best + np.sign(best)):
                if enters(length):
                    break
        return min((score, length) for length, score in scores.items())

    def _some_move(self, trial: Trial, score: Score, body: Block) -> Move | None:
        arguments = self.search.arguments
        inputs = [
            index
            for index in self.search.shapes(trial.sizes)
            if trial.inputs[index].size and arguments[index].dtype != BOOL and arguments[index].elements is None
        ]
        names = list(trial.sizes)
        if not inputs and not names:
            return None
        choice = int(self.rng.integers(len(names) + 2 * len(inputs)))
        if choice < len(names):
            return lambda length: self._resized(trial, names[choice], round(length))
        index = inputs[(choice - len(names)) // 2]
        places = self.rng.permutation(trial.inputs[index].size)
        if self.rng.random() < 0.6:  # halve them, down to one element that the condition reads
            while len(places) > 1:
                first, second = np.array_split(places, 2)
                matters = self._score(_shifted(trial, index, first, 1), body) != score
                places = first if matters else second
        return lambda length: _shifted(trial, index, places, length)

    def _resized(self, trial: Trial, name: str, change: int) -> Trial | None:
        """Change one size, or if it cannot change alone, all that equal it."""
        alike = [other for other, size in trial.sizes.items() if size == trial.sizes[name]]
        for group in ([name], alike):
            sizes = trial.sizes | dict.fromkeys(group, trial.sizes[name] + change)
            if self._are_usable(sizes):
                shapes = self.search.shapes(sizes)
                return Trial(sizes, trial.regime, [np.resize(trial.inputs[i], shape) for i, shape in shapes.items()])
        return None


def _shifted(trial: Trial, index: int, places: Array, length: float) -> Trial:
    """Add to some elements of an input. One that comes very near a short decimal becomes it, so that `==` can hold."""
    x = trial.inputs[index]
    wide = x.astype(float)
    moved = wide.flat[places] + length
    if x.dtype in FLOATS:
        wide.flat[places] = np.where(np.isclose(moved, moved.round(2), 1e-6, 1e-5), moved.round(2), moved)
    else:
        wide.flat[places] = moved.round()
    return trial._replace(inputs=[*trial.inputs[:index], wide.astype(x.dtype), *trial.inputs[index + 1 :]])
