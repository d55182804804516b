"""The search: draw inputs for each class of shapes, judge them, and shrink the first that fails."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle, islice, product
from math import inf, prod
from types import EllipsisType
from typing import NamedTuple, TypeAlias

import numpy as np

from ...dialects.core.dtypes import FLOATS, Array
from ...dialects.errors import Error, need
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.bodies import ConditionOp
from ...dialects.ir.signature import main_function
from ...dialects.shapes.dims import evaluate, symbols
from .comparison import Difference, compare
from .differences import NotSmooth, compare_with_differences
from .probe import MAX_TRIPS, Probe
from .runner import Runner
from .shapes import DimValues, ShapeSpace
from .special import SpecialValues
from .values import ATTEMPTS, REGIMES, SMOOTH, draw_cotangent, draw_floats, draw_others, index_limits, plainer

MAX_SHRINKS = 400
MAX_LARGE_SHRINKS = 20
LARGE = 2**20  # elements, above which a program gets fewer runs
LONG_AXES = (1100, 140)  # the first that keeps the tensors below LARGE is taken
MAX_LONG_AXES = 4
CONSTANT_RUNS = 4
SOUGHT = "sought"  # in place of a regime, for an input that was steered into a branch
Run: TypeAlias = tuple[DimValues, str]  # the sizes of the free dims, and a regime


class Trial(NamedTuple):
    sizes: DimValues  # of the free dims
    regime: str
    inputs: list[Array]


class Search:
    def __init__(self, reference: Runner, other: Runner, forward: Runner | None, seed: int, *, as_equals: bool):
        """Compare two runners. If they are gradient programs, `forward` gives their outputs alone."""
        self.reference = reference
        self.other = other
        self.forward = forward
        self.as_equals = as_equals
        self.rng = np.random.default_rng(seed)
        self.arguments = reference.signature.inputs
        self.in_primitives = (forward or reference).decomposed()
        primitives = self.in_primitives.func
        self.has_while = any(isinstance(op, ConditionOp) for op in primitives.walk())
        inner = Analysis(primitives)
        limits = index_limits(inner.inputs, inner.steps)
        self.limits = dict(zip((argument.name for argument in inner.signature.arguments), limits, strict=True))
        self.special = SpecialValues(inner, [reference.module, other.module, primitives])
        analysis = Analysis(main_function(reference.module))
        analysis.tensors |= inner.tensors
        self.space = ShapeSpace(analysis)
        self.tensors = list(analysis.tensors.values())
        self.runs = self.rejected = self.differenced = 0
        self.gave_numbers: set[bool] = set()  # for the inputs with no empty dim, whether any result was not NaN
        self.refusal = "no sizes were found that meet the program's requirements"

    def plan(self, classes: list[DimValues]) -> list[Run]:
        """List the runs. The general classes meet every kind of value, and the others take turns at them."""
        filled = [sizes for sizes in classes if 0 not in sizes.values()]
        weights = sum(np.size(array) for array in self.reference.parameters.values())
        large = filled and weights + sum(map(prod, self.shapes(filled[0]).values())) > LARGE
        thorough = list(islice(cycle(filled[:4]), 1 if large else 4))
        regimes = [regime for regime in REGIMES if regime != "levels" and (regime != "masked" or self.special.masked)]
        turns = cycle(regimes[1:])
        # An empty output cannot show that a value is outside the domain, as a negative variance is.
        runs = [(sizes, "positive" if 0 in sizes.values() else "random") for sizes in classes]
        runs[1:1] = [(sizes, regime) for sizes in thorough for regime in regimes]
        if filled and not large:
            runs += [(sizes, next(turns)) for sizes in filled[4:]]
            long = self._with_long_axes(filled[0])
            runs += list(product(thorough[:2], ("constants", "near constants"))) * CONSTANT_RUNS
            runs += product(long, ("random", "positive"))
            # A constant such as `padding_idx` is a valid index only into an axis that is long enough.
            roomier = [sizes for sizes in long if self._index_limits(sizes) != self._index_limits(filled[0])]
            runs += [(sizes, "constants") for sizes in roomier] * CONSTANT_RUNS
        return runs

    def _with_long_axes(self, general: DimValues) -> list[DimValues]:
        """Make one axis long at a time, since some faults begin only past a block size or a bound."""
        found: dict[tuple[str, ...], DimValues] = {}
        for length in LONG_AXES:
            for sizes in self.space.lengthened(general, length):
                if self.elements(sizes) < LARGE:
                    found.setdefault(tuple(name for name in sizes if sizes[name] != general[name]), sizes)
        return list(found.values())[:MAX_LONG_AXES]

    def elements(self, free: DimValues) -> int:
        """Count the elements in all the tensors of a run whose sizes do not depend on data."""
        sizes = self.space.complete(free) or {}
        return sum(evaluate(x.size, sizes) for x in self.tensors if symbols(*x.shape) <= sizes.keys())

    def shapes(self, free: DimValues) -> dict[int, tuple[int, ...]]:
        """Give the shapes of the inputs that are not cotangents, by position."""
        sizes = self.space.complete(free) or {}
        chosen = ((i, a) for i, a in enumerate(self.arguments) if a.role != "cotangent" or not self.forward)
        return {index: tuple(evaluate(dim, sizes) for dim in argument.shape) for index, argument in chosen}

    def _index_limits(self, free: DimValues) -> dict[str, int]:
        """For each input that is an index, the size of the shortest axis that it indexes."""
        sizes = self.space.complete(free) or {}
        return {name: min(evaluate(dim, sizes) for dim in dims) for name, dims in self.limits.items() if dims}

    def draw(self, free: DimValues, regime: str) -> Iterator[Trial]:
        """Ever tamer inputs, to try until the reference accepts one."""
        shapes = self.shapes(free)
        sizes = self.space.complete(free) or {}
        limits = self._index_limits(free)
        floats = [index for index in shapes if self.arguments[index].dtype in FLOATS]
        float_shapes = [shapes[i] for i in floats]
        float_dtypes = [self.arguments[i].dtype for i in floats]
        for attempt in range(ATTEMPTS if len(floats) < len(shapes) else 1):
            inputs = dict(zip(floats, draw_floats(self.rng, regime, float_shapes, float_dtypes), strict=True))
            for index, shape in shapes.items():
                argument = self.arguments[index]
                if argument.elements is not None:
                    inputs[index] = np.array([evaluate(dim, sizes) for dim in argument.elements], argument.dtype)
                elif index not in inputs:
                    inputs[index] = draw_others(self.rng, shape, argument.dtype, limits.get(argument.name), attempt)
            for index in shapes:
                argument = self.arguments[index]
                if argument.elements is None:
                    inputs[index] = self.special.planted(self.rng, regime, argument.name, inputs[index], attempt)
            yield Trial(free, regime, [inputs[index] for index in shapes])

    def with_cotangents(self, inputs: list[Array], regime: str = "random") -> list[Array]:
        """Add cotangents to the inputs. Those that it has already are kept, as far as they fit the outputs."""
        if self.forward is None:
            return inputs
        count = len(self.forward.signature.inputs)
        updates = self.forward.signature.updates
        outputs = self.forward(inputs[:count])
        losses = [y for place, y in enumerate(outputs) if y.dtype in FLOATS and place not in updates]
        cotangents: list[Array] = []
        for place, y in enumerate(losses[: len(self.arguments) - count], count):
            if place < len(inputs) and inputs[place].size:
                cotangents.append(np.resize(inputs[place], y.shape))
            else:
                cotangents.append(draw_cotangent(self.rng, y.shape, y.dtype, regime))
        return inputs[:count] + cotangents

    def need_loops_to_end(self, inputs: list[Array]) -> None:
        """Refuse an input such as 1e20 for `while x > 0: x -= 1`."""
        if self.has_while:
            probe = Probe()
            probe.observe(self.in_primitives, inputs[: len(self.in_primitives.signature.inputs)])
            need(probe.trips <= MAX_TRIPS, f"its loops take more than {MAX_TRIPS} trips")

    def judge(self, trial: Trial) -> tuple[Trial, Difference | None]:
        """The trial with cotangents that fit, and what differs on it. Raises if the reference refuses it."""
        if trial.regime not in SMOOTH:
            self.need_loops_to_end(trial.inputs)
        inputs = self.with_cotangents(trial.inputs, trial.regime)
        expected = self.reference(inputs)
        if 0 not in trial.sizes.values() and any(x.size for x in expected):
            self.gave_numbers.add(not all(np.isnan(x).all() for x in expected))
        difference = compare(
            self.reference, self.other, inputs, expected, as_equals=self.as_equals, keeps_path=trial.regime == SOUGHT
        )
        if difference is None and self.forward and not self.as_equals and trial.regime in SMOOTH:
            with suppress(NotSmooth):
                difference = compare_with_differences(self.forward, self.other, inputs)
                self.differenced += 1
        return trial._replace(inputs=inputs), difference

    def run(self, free: DimValues, regime: str) -> tuple[Trial, Difference | None] | None:
        return self.first_verdict(self.draw(free, regime))

    def first_verdict(self, trials: Iterable[Trial]) -> tuple[Trial, Difference | None] | None:
        """Judge the first of the trials that the reference accepts."""
        for trial in trials:
            try:
                verdict = self.judge(trial)
            except Error as error:
                self.refusal = str(error)
                continue
            self.runs += 1
            return verdict
        self.rejected += 1
        return None

    def shrink(self, trial: Trial, difference: Difference, deadline: float = inf) -> tuple[Trial, Difference]:
        """Takes each smaller or plainer trial that still fails in the same way."""
        tries = iter(range(MAX_SHRINKS if sum(x.size for x in trial.inputs) < LARGE else MAX_LARGE_SHRINKS))

        def adopt(candidate: Trial) -> bool:
            nonlocal trial, difference
            with suppress(Error):
                if next(tries, None) is not None and time.monotonic() < deadline:
                    candidate, found = self.judge(candidate)
                    if found and found.by_differences == difference.by_differences:
                        trial = candidate
                        difference = found
                        return True
            return False

        while any(map(adopt, self._smaller(trial))):
            pass
        for index in range(len(trial.inputs)):
            _make_plain(lambda: trial.inputs, index, lambda inputs: adopt(trial._replace(inputs=inputs)))
        return trial, difference

    def _smaller(self, trial: Trial) -> Iterator[Trial]:
        sizes = trial.sizes
        alike = {tuple(name for name in sizes if sizes[name] == size) for size in sizes.values()}
        groups = alike | {(name,) for name in sizes}
        for group in sorted(groups, key=lambda group: (-len(group), group)):
            old = sizes[group[0]]
            for new in sorted(size for size in {1, 2, 3, old // 2, old - 1} if 0 < size < old):
                smaller = sizes | dict.fromkeys(group, new)
                if self.space.complete(smaller) is not None:
                    shapes = self.shapes(smaller)
                    for offset in range(min(old - new + 1, 4)):
                        cut = [_cropped(x, shapes[i], offset) if i in shapes else x for i, x in enumerate(trial.inputs)]
                        yield Trial(smaller, trial.regime, cut)
                    if trial.regime in REGIMES:
                        yield from islice(self.draw(smaller, trial.regime), 2)


def _cropped(array: Array, shape: Sequence[int], offset: int) -> Array:
    starts = [max(0, min(offset, old - new)) for old, new in zip(array.shape, shape, strict=True)]
    return np.array(array[tuple(slice(start, start + new) for start, new in zip(starts, shape, strict=True))])


def _make_plain(current: Callable[[], list[Array]], index: int, adopt: Callable[[list[Array]], bool]) -> None:
    """Tries the whole input at once, and then each element of a small one."""
    shape = current()[index].shape
    places: list[EllipsisType | tuple[int, ...]] = [...]
    if 1 < prod(shape) <= 16:
        places += np.ndindex(shape)
    for place in places:
        for value in plainer(np.asarray(current()[index][place])):
            changed = current()[index].copy()
            changed[place] = value
            same = changed.tobytes() == current()[index].tobytes()
            if same or adopt([*current()[:index], changed, *current()[index + 1 :]]):
                break
