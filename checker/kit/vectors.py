"""Inputs for a one-op program, with the values that it must give and how far from them a back end may be."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, Array, describe
from ...dialects.core.traits import Accumulates, Exact, Generates, MovesData, Random
from ...dialects.errors import Error
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import returned
from ..search.comparison import MARGIN, SHAKES
from ..search.runner import Runner, epsilon
from ..search.shapes import DimValues
from ..search.trials import Search

SPECIAL_VALUES = (0.0, -0.0, 1, -1, 2.5, 1e-20, np.inf, -np.inf, np.nan)
LONG = (37, 41, 43, 47, 53, 59)  # sizes past the width of vector units, and multiples of none
MAX_ELEMENTS = 2**18  # in the inputs of the run at that size


class Vector(NamedTuple):
    inputs: list[Array]
    expected: list[Array]
    tolerances: list[Array]  # for each element, the largest error that passes; infinite where anything does

    def fault(self, given: object) -> str | None:
        """How a back end's results differ, if they do. NaN equals NaN."""
        results = as_arrays(given)
        if len(results) != len(self.expected):
            return f"{len(results)} results in place of {len(self.expected)}"
        for got, want, tolerance in zip(results, self.expected, self.tolerances, strict=True):
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                return f"{describe(got.shape, got.dtype)} in place of {describe(want.shape, want.dtype)}"
            right = (got == want) | np.isinf(tolerance)
            if want.dtype in FLOATS:
                with np.errstate(all="ignore"):
                    right |= np.abs(got.astype(float) - want.astype(float)) <= tolerance
                right |= np.isnan(got) & np.isnan(want)
            if not right.all():
                place = tuple(np.argwhere(~right)[0].tolist())
                return f"{got[place]} in place of {want[place]} at {list(place)}"
        return None


def as_arrays(results: object) -> list[Array]:
    """A single result may come bare."""
    if isinstance(results, list | tuple):
        return list(map(np.asarray, results))
    return [np.asarray(results)]


def vectors(module: ModuleOp, budget: int, seed: int) -> Iterator[Vector]:
    """Over the classes of shapes and the kinds of value that `check` searches, then longer axes and special values."""
    reference = Runner("reference", module, {})
    search = Search(reference, reference, None, seed, as_equals=True)
    classes, _ = search.space.classes(budget, search.rng)
    if reference.signature.inputs:
        plan = search.plan(classes)
    else:
        plan = [({}, "random")]
    if classes and (long := _longer(search, classes[0])):
        plan.append((long, "random"))
    with_specials = [(sizes, "positive") for sizes in classes[:2] if reference.signature.inputs]
    for position, (sizes, regime) in enumerate([*plan, *with_specials * 2]):
        for trial in search.draw(sizes, regime):
            if position < len(plan):
                inputs = trial.inputs
            else:
                inputs = [_sprinkled(x, search.rng) for x in trial.inputs]
            with suppress(Error):
                vector = vector_for(reference, inputs)
                yield vector
                break


def _longer(search: Search, sizes: DimValues) -> DimValues | None:
    labels = list(dict.fromkeys(sizes.values()))
    pattern = tuple(size if size < 2 else 2 + labels.index(size) for size in sizes.values())
    search.space.candidates = sorted({*search.space.candidates, *LONG})
    longer = search.space.realise(pattern, least=LONG[0])
    if longer and prod(set(longer.values())) <= MAX_ELEMENTS:
        return longer
    return None


def _sprinkled(x: Array, rng: np.random.Generator) -> Array:
    if x.dtype not in FLOATS:
        return x
    return np.asarray(np.where(rng.random(x.shape) < 0.4, rng.choice(SPECIAL_VALUES, x.shape), x), x.dtype)


def vector_for(reference: Runner, inputs: Sequence[Array]) -> Vector:
    """An op that rounds may be off by `MARGIN` units in the last place.

    One that accumulates, or is a composite, may also be off by `MARGIN` times what rounding its inputs does.
    """
    op = returned(reference.func).prev_op
    assert isinstance(op, PdOperation)
    expected = reference(inputs)
    if op.SCHEMA is pd.uniform:  # any numbers from 0 to 1 will do
        return Vector(list(inputs), [np.full_like(expected[0], 0.5)], [np.full(expected[0].shape, 0.5)])
    is_exact = any(map(op.has_trait, (Exact, MovesData, Generates)))
    if op.has_trait(Accumulates) or not op.SCHEMA.primitive:
        noisy = _noisy_runs(reference, inputs)
    else:
        noisy = []
    tolerances: list[Array] = []
    for index, want in enumerate(expected):
        tolerance = np.zeros(want.shape)
        if op.has_trait(Random) or (not op.SCHEMA.primitive and not all(np.isfinite(x).all() for x in inputs)):
            tolerance += np.inf  # a composite leaves open which elements a NaN reaches
        elif want.dtype in FLOATS and not is_exact:
            tolerance = _rounding(want, [run[index] for run in noisy])
        tolerances.append(np.asarray(tolerance))
    return Vector(list(inputs), expected, tolerances)


def _noisy_runs(reference: Runner, inputs: Sequence[Array]) -> list[list[Array]]:
    rng = np.random.default_rng(0)
    runs = list[list[Array]]()
    for _ in range(SHAKES):
        with suppress(Error), np.errstate(all="ignore"):
            runs.append(reference([_noisy(x, rng) for x in inputs]))
    return runs


def _noisy(x: Array, rng: np.random.Generator) -> Array:
    if x.dtype not in FLOATS:
        return x
    return np.asarray(x.astype(float) * (1 + rng.choice([-2, -1, 1, 2], x.shape) * epsilon(x)), x.dtype)


def _rounding(want: Array, noisy: Sequence[Array]) -> Array:
    is_finite = np.isfinite(want)
    exact = np.where(is_finite, want.astype(float), 0)
    with np.errstate(all="ignore"):
        moves = [np.abs(run.astype(float) - exact) for run in noisy if run.shape == want.shape]
        noise = np.where(is_finite, np.nan_to_num(np.max([np.zeros(want.shape), *moves], 0), nan=np.inf), 0)
        # Rounding that shows in one element may by chance hide in its neighbour.
        typical = np.median(noise) if noise.size else 0
        subnormal = float(ml_dtypes.finfo(want.dtype).smallest_normal)  # which hardware may flush to 0
        return np.where(is_finite, MARGIN * (epsilon(want) * np.abs(exact) + noise + typical) + subnormal, 0)
