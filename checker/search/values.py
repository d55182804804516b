"""Values that break rules, and integers that are valid for their use."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import ml_dtypes
import numpy as np

from ...dialects.core.dtypes import BOOL, FLOAT16, FLOATS, Array, DType
from ...dialects.core.params import INDICES
from ...dialects.core.schema import Step
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import ReadsShapeOnly
from ...dialects.ir.signature import Argument
from ...dialects.shapes.dims import Dim, depends_on_data, static

Rng = np.random.Generator
Draw = Callable[[Rng, tuple[int, ...], DType], Array]
ATTEMPTS = 7  # one for each range in `draw_others`


def _signed(rng: Rng, shape: tuple[int, ...], _: DType) -> Array:
    return rng.uniform(-2, 2, shape)


def _positive(rng: Rng, shape: tuple[int, ...], _: DType) -> Array:
    return rng.uniform(0.05, 0.95, shape)


def _among(*values: float) -> Draw:
    return lambda rng, shape, _: rng.choice(values, shape)


def _with_zeros(draw: Draw) -> Draw:
    return lambda rng, shape, dtype: np.where(rng.random(shape) < 0.4, 0, draw(rng, shape, dtype))


def _scaled(factor: Callable[[float], float]) -> Draw:
    """Scale signed values by `factor` of the largest value of the dtype."""
    return lambda rng, shape, dtype: _signed(rng, shape, dtype) * factor(float(ml_dtypes.finfo(dtype).max))


def _small(rng: Rng, shape: tuple[int, ...], dtype: DType) -> Array:
    """Draw values of one magnitude, about that of the epsilons that are added to divisors or that clamp them."""
    digits = rng.integers(2, 4) if dtype == FLOAT16 else rng.integers(4, 10)
    return (_signed if rng.random() < 0.5 else _positive)(rng, shape, dtype) * 10.0**-digits


# How the floats of a run are drawn. The first three lie away from kinks, and so suit finite differences.
REGIMES: dict[str, Draw] = {
    "random": _signed,
    "positive": _positive,
    "wide": lambda rng, shape, _: rng.uniform(-8, 8, shape),
    "ties": _among(1, 1, 2),
    "zeros": _with_zeros(_positive),
    "whole": _among(-6, -3, -2, -1, -0.5, 0, 0, 0.5, 1, 2, 3, 6),
    "natural": _among(0, 0, 1, 2, 3),
    "signed zeros": _with_zeros(_signed),
    "exp overflows": _scaled(np.log),
    "square overflows": _scaled(lambda largest: 4 * largest**0.5),
    "one small": _small,
    "all small": _small,
    "one tiny": _scaled(lambda largest: max(largest**-0.4, 1e-40)),
    "constants": _positive,  # and among those, the programs' own constants
    "near constants": _signed,  # and the neighbours of those
    "levels": _positive,  # and each input moved as a whole to a level of its own
    "masked": _signed,  # and -inf in the inputs that a mask would be added to
    "zero cotangents": _signed,
    "large cotangents": _signed,
    "small cotangents": _signed,
}
SMOOTH = ("random", "positive", "wide")
EXTREME = ("exp overflows", "square overflows", "one small", "one tiny")
# Those in which a difference is not a matter of rounding or of overflow.
EXACT = (*SMOOTH, "ties", "zeros", "whole", "natural", "signed zeros", "constants", "near constants")


def draw_floats(rng: Rng, regime: str, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[DType]) -> list[Array]:
    """Draw each input. Only one is extreme, since products of several would overflow however they were computed."""
    extreme = rng.integers(max(len(shapes), 1))
    arrays: list[Array] = []
    for index, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True)):
        draw = REGIMES[regime]
        if regime in EXTREME and index != extreme:
            draw = _positive
        arrays.append(np.asarray(draw(rng, shape, dtype), dtype))
    return arrays


def draw_cotangent(rng: Rng, shape: tuple[int, ...], dtype: DType, regime: str) -> Array:
    """Draw a cotangent. In most regimes it is never near 0, so that no element's gradient hides."""
    values = rng.uniform(0.5, 2, shape) * rng.choice([-1, 1], shape)
    far = float(ml_dtypes.finfo(dtype).max) ** 0.25
    factors = {"zero cotangents": rng.random(shape) < 0.5, "large cotangents": far, "small cotangents": 1 / far}
    return np.asarray(values * factors.get(regime, 1), dtype)


def drawn_weights(weights: Iterable[Argument], given: Collection[str], seed: int) -> dict[str, Array]:
    """Draw the weights that are not `given`. Buffers are positive, since they may be variances."""
    rng = np.random.default_rng(seed)
    ranges = {"parameter": (-1, 1), "buffer": (0.1, 0.9)}
    drawn: dict[str, Array] = {}
    for weight in weights:
        if weight.name not in given:
            low, high = ranges[weight.role]
            drawn[weight.name] = np.asarray(rng.uniform(low, high, static(*weight.shape)), weight.dtype)
    return drawn


def index_limits(inputs: Sequence[Tensor], steps: Sequence[Step]) -> list[list[Dim]]:
    """For each input, the sizes of the axes that it indexes, in a program of primitives."""
    limits: list[list[Dim]] = [[] for _ in inputs]
    origins = {tensor: {index} for index, tensor in enumerate(inputs) if tensor.dtype.kind in "iu"}
    for call, results in steps:
        index = next((call.args[param.name] for param in call.op.params if param.kind is INDICES), None)
        if type(index) is Tensor and "axis" in call.args:
            size = next(call.tensors()).shape[call.args["axis"]]
            if not depends_on_data(size):
                for origin in origins.get(index, ()):
                    limits[origin].append(size)
        operands = (tensor for tensor in call.tensors() if tensor is not index)
        if not call.op.has(ReadsShapeOnly) and results[0].dtype.kind in "iu":
            origins[results[0]] = set[int]().union(*(origins.get(tensor, ()) for tensor in operands))
    return limits


def draw_others(rng: Rng, shape: tuple[int, ...], dtype: DType, limit: int | None, attempt: int) -> Array:
    """Draw booleans or integers. Each attempt after the first is tamer, for when the program refuses the one before."""
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    high = 4 if limit is None else max(1, min(limit, np.iinfo(dtype).max))
    lowest = -high if dtype.kind == "i" else 0
    low, high = [(lowest, high), (0, high), (1, 3), (0, 1), (1, 2), (2, 3), (1, 2)][attempt]
    # Drawing from a few values makes repeats likely even on a long axis.
    values = np.asarray(rng.choice(rng.integers(low, high, 1 + rng.integers(1, 8)), shape), dtype)
    if attempt == ATTEMPTS - 1 and dtype.kind == "i":
        values.flat[:1] = -1  # a shape that every tensor fits
    return values


def plainer(array: Array) -> Iterator[Array | int]:
    """Values to try in place of an array or an element, the plainest first."""
    yield from (1, 0)
    if array.dtype.kind not in "bu":
        yield from (2, -1)
    if array.dtype in FLOATS:
        wide = array.astype(float)
        unit = 10.0 ** np.floor(np.log10(np.where(wide == 0, 1, np.abs(wide))))
        yield from (np.round(wide), np.round(wide / unit) * unit)
