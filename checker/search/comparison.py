"""Whether two runners differ on one input, by more than rounding explains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from ...dialects.core.dtypes import FLOATS, HALVES, Array
from ...dialects.errors import Error
from .runner import PathRecorder, RoundingNoise, Runner, epsilon

SHAKES = 4
MARGIN = 8  # on the rounding that shaking shows, and in units in the last place


@dataclass(frozen=True)
class Difference:
    result: int
    index: tuple[int, ...] | None
    expected: Array
    actual: Array | None
    error: str | None = None
    by_differences: bool = False


def mismatches(expected: Array, actual: Array, allowance: Array | float = 0.0) -> Array:
    """Where two arrays of one shape differ. NaN equals NaN."""
    if expected.dtype not in FLOATS:
        return np.asarray(expected != actual)
    want = expected.astype(float)
    got = actual.astype(float)
    floor = float(ml_dtypes.finfo(expected.dtype).smallest_normal)
    if expected.dtype not in HALVES:  # whose range is too narrow to give any of it up
        floor /= epsilon(expected)
    close = np.abs(want - got) <= MARGIN * epsilon(expected) * np.abs(want) + floor + allowance
    return np.asarray(~np.where(np.isfinite(want), close, (want == got) | (np.isnan(want) & np.isnan(got))))


def _all_finite(arrays: Sequence[Array], *, masked: bool) -> bool:
    """Tell whether all elements are finite. If an input is `masked` with -inf, that value counts as finite too."""
    return all((np.isfinite(array) | (masked and array == -np.inf)).all() for array in arrays)


def compare(
    reference: Runner,
    other: Runner,
    inputs: Sequence[Array],
    expected: list[Array],
    *,
    as_equals: bool,
    keeps_path: bool = False,
) -> Difference | None:
    """Find the first element in which `other` differs from the `expected` results of the reference.

    Where the reference is not finite it says nothing, unless the two stand `as_equals` and the other is finite.
    With `keeps_path`, rounding is measured within the branches that are taken, though it might lead out of them.
    """
    masked = any(np.isinf(x).any() for x in inputs)
    try:
        actual = other(inputs)
    except Error as error:
        if not as_equals and not _all_finite(expected, masked=masked):  # such as at a singular matrix
            return None
        return Difference(0, None, expected[0], None, str(error))
    # Outside a function's domain, which elements a NaN reaches is a matter of how it is written.
    in_domain = _all_finite(expected, masked=masked) or (as_equals and not masked and _all_finite(actual, masked=False))

    @cache
    def noisy_run(runner: Runner, salt: int) -> list[Array] | None:
        try:
            recorder = PathRecorder()
            if keeps_path:
                runner(inputs, recorder)
            return runner(inputs, RoundingNoise(salt, recorder.path))
        except Error:  # a moved value crossed a threshold, and changed a shape
            return None

    def rounding(runner: Runner, result: int, base: Array, shakes: int) -> Array:
        runs = (run[result] for salt in range(shakes) if (run := noisy_run(runner, salt)))
        moves = [np.abs(run.astype(float) - base.astype(float)) for run in runs if run.shape == base.shape]
        return np.nan_to_num(np.max([np.zeros(base.shape), *moves], 0), nan=np.inf, posinf=np.inf)

    for result, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return Difference(result, None, want, got)
        wrong = mismatches(want, got)
        if not in_domain:
            wrong &= np.isfinite(want) & np.isfinite(got)
        # Shaking is slow, so it goes on only while a difference is unexplained.
        for shakes in range(1, SHAKES + 1):
            if want.dtype in FLOATS and wrong.any():
                theirs = rounding(reference, result, want, shakes)
                ours = rounding(other, result, got, shakes)
                wrong &= mismatches(want, got, _allowance(want, theirs, ours))
        if wrong.any():
            return Difference(result, tuple(np.argwhere(wrong)[0].tolist()), want, got)
    return None


def _allowance(expected: Array, theirs: Array, ours: Array) -> Array:
    """Give each element its tolerance, from how far rounding moves it in the reference and in the other."""
    # A program's own rounding excuses it only so far: beyond that, it is an unstable formula.
    scale = np.max(np.abs(expected.astype(float)), initial=1, where=np.isfinite(expected))
    noise = theirs + np.minimum(ours, epsilon(expected) ** 0.5 * scale)
    # Rounding that shows in one element may by chance hide in its neighbour.
    typical = 0
    if np.isfinite(noise).any():
        typical = np.mean(noise, where=np.isfinite(noise))
    return MARGIN * (noise + typical)
