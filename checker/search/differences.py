"""The third witness: float64 central differences of the forward program, away from kinks."""

from collections.abc import Sequence

import numpy as np

from ...dialects.core.dtypes import FLOATS, Array
from ...dialects.errors import Error
from .comparison import Difference
from .runner import Precise, Runner

STEP = 1e-6
TOLERANCE = 1e-4


class NotSmooth(Exception):
    """The point is near a kink or outside the domain, so differences say nothing."""


def compare_with_differences(forward: Runner, gradient: Runner, inputs: Sequence[Array]) -> Difference | None:
    """Compares along one random direction, and if that differs, halves the direction down to one element."""
    signature = gradient.signature
    arrays = [x.astype(float) if x.dtype in FLOATS else x for x in gradient.checker(inputs, gradient.parameters)[0]]
    named = dict(zip((argument.name for argument in signature.arguments), arrays, strict=True))
    cotangents = [named[argument.name] for argument in signature.arguments if argument.role == "cotangent"]
    frozen: list[list[Array]] = []

    def terms(moved: dict[str, Array]) -> Array:
        """The products of outputs and cotangents, whose sum is what is differentiated."""
        outputs = forward.executable([moved[a.name] for a in forward.signature.arguments], Precise(frozen))
        losses = [out for index, out in enumerate(outputs) if out.dtype in FLOATS and index not in signature.updates]
        pairs = list(zip(losses, cotangents or [np.ones_like(loss) for loss in losses], strict=True))
        if any(loss.shape != g.shape for loss, g in pairs):
            raise NotSmooth
        return np.concatenate([np.zeros(0), *((loss * g).ravel() for loss, g in pairs)])

    def slopes(direction: dict[int, Array]) -> tuple[float, float, bool]:
        """By differences, by the gradients, and whether they disagree."""
        moves = {signature.gradients[result]: STEP * step for result, step in direction.items()}
        ahead, behind = (
            terms(named | {n: np.asarray(named[n] + s * move) for n, move in moves.items()}) for s in (1, -1)
        )
        products = np.concatenate([(results[result] * step).ravel() for result, step in direction.items()])
        measured = (ahead - behind).sum() / (2 * STEP)
        bend = np.abs(ahead - 2 * here + behind).sum() / STEP
        rounding = 1e-14 * (np.abs(here).sum() + len(here)) / STEP
        scale = np.linalg.norm(ahead - behind) / STEP + np.linalg.norm(np.nan_to_num(products))
        if not np.isfinite(measured + bend) or bend > 0.05 * scale + rounding:
            raise NotSmooth
        # A kink within the step moves the measured slope by no more than it bends the two sides apart.
        return measured, products.sum(), not abs(measured - products.sum()) <= TOLERANCE * scale + bend + rounding

    try:
        here = terms(named)
        results = gradient.executable(arrays, Precise([]))
        rng = np.random.default_rng(0)
        direction = {result: rng.uniform(-1, 1, results[result].shape) for result in signature.gradients}
        if not slopes(direction)[2]:
            return None
        for result, step in direction.items():
            if step.size and slopes({result: step})[2]:
                places = np.arange(step.size)
                while len(places) > 1:
                    first, second = np.array_split(places, 2)
                    if slopes({result: _only(step, first)})[2]:
                        places = first
                    else:
                        places = second
                measured, claimed, differs = slopes({result: _only(np.ones_like(step), places)})
                if differs:
                    index = tuple(map(int, np.unravel_index(places[0], step.shape)))
                    return Difference(result, index, np.asarray(measured), np.asarray(claimed), by_differences=True)
    except Error:  # a step changed a size that depends on data
        pass
    raise NotSmooth


def _only(step: Array, places: Array) -> Array:
    part = np.zeros(np.shape(step))
    part.flat[places] = np.ravel(step)[places]
    return part
