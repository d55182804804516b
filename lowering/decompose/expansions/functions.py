"""Elementary functions from `exp`, `log` and polynomials, within a few units in the last place unless they say."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache, reduce
from math import inf, nan, pi
from typing import NamedTuple

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64, FLOATS
from ....dialects.core.handler import ResultType
from ....dialects.core.tensor import Tensor
from ...simplify.folds import made_by
from .registry import expands, offered, precisely

TANH_IS_ONE = 20  # from here on, even in float64
MAX_UNROLLED_POWER = 8


class Fit(NamedTuple):
    """The polynomial that meets a smooth function at the Chebyshev points of an interval."""

    function: Callable[[float], float]
    low: float
    high: float
    float32_degree: int
    float64_degree: int

    def __call__(self, x: Tensor) -> Tensor:
        t = (x - (self.low + self.high) / 2) * (2 / (self.high - self.low))
        *lower, highest = _coefficients(self, self.float64_degree if x.dtype == FLOAT64 else self.float32_degree)
        total = t * highest + lower.pop()
        for coefficient in reversed(lower):
            total = total * t + coefficient
        return total


@cache
def _coefficients(fit: Fit, degree: int) -> list[float]:
    """Of the powers of `t`, which runs from -1 to 1 over the interval. Fractions add no rounding of their own."""
    points = [Fraction(math.cos(pi * (2 * i + 1) / (2 * degree + 2))) for i in range(degree + 1)]
    slopes = [Fraction(fit.function((fit.low + fit.high + float(t) * (fit.high - fit.low)) / 2)) for t in points]
    for order in range(1, degree + 1):  # Newton's divided differences
        for i in range(degree, order - 1, -1):
            slopes[i] = (slopes[i] - slopes[i - 1]) / (points[i] - points[i - order])
    powers = [slopes[-1]]
    for point, slope in zip(points[-2::-1], slopes[-2::-1], strict=True):
        powers = [below - point * own for below, own in zip([slope, *powers], [*powers, 0], strict=True)]
    return list(map(float, powers))


_EXPM1_OVER_X = Fit(lambda x: math.expm1(x) / x, -0.5, 0.5, 5, 11)
_ERF_OVER_X = Fit(lambda square: math.erf(square**0.5) / square**0.5, 0, 1, 5, 11)
_SCALED_ERFC = Fit(lambda inverse: math.erfc(1 / inverse) * math.exp(inverse**-2), 1 / 6, 1, 8, 24)
_ATAN_OVER_X = Fit(lambda square: math.atan(square**0.5) / square**0.5, 0, 1, 9, 21)


def _is_negative(x: Tensor) -> Tensor:
    """Where `x` has a minus sign, as -0 does."""
    return (x < 0) | (1 / x < 0)


@expands(pd.expm1)
def expm1(x: Tensor) -> Tensor:
    """An `exp`, and a polynomial near 0: about 20 elementwise ops."""
    return pd.where(x * x < 0.25, x * _EXPM1_OVER_X(x), pd.exp(x) - 1)


@expands(pd.log1p)
def log1p(x: Tensor) -> Tensor:
    """A `log` of `1 + x`, and a correction for the rounding of that sum: about 12 elementwise ops."""
    rounded = 1 + x
    correction = pd.where((rounded > 0) & (rounded < inf), (x - (rounded - 1)) / rounded, 0)
    return pd.where(x == 0, x * (1 - x * (1 / 2 - x / 3)), pd.log(rounded) + correction)  # -0, with log1p's slopes


@expands(pd.tanh)
def tanh(x: Tensor) -> Tensor:
    """An `expm1` and five elementwise ops."""
    grown = pd.expm1(x + x)
    return pd.where(x > TANH_IS_ONE, 1, grown / (grown + 2))


@expands(pd.erf)
def erf(x: Tensor) -> Tensor:
    """An `exp` and two polynomials: about 45 elementwise ops, and 90 in float64."""
    square = x * x
    far = 1 - pd.exp(-square) * _SCALED_ERFC(1 / abs(x))
    return pd.where(square < 1, x * _ERF_OVER_X(square), pd.where(x < 0, -far, far))


@expands(pd.atan2, keeps_slopes=False)
def atan2(x: Tensor, y: Tensor) -> Tensor:
    """A polynomial on the first octant: about 50 elementwise ops, and 75 in float64."""
    up = abs(x)
    across = abs(y)
    is_steep = across < up
    slope = pd.where(is_steep, across, up) / pd.where(is_steep, up, across)
    slope = pd.where(up == across, (up > 0).astype(x.dtype), slope)  # for two zeros or two infinities
    angle = slope * _ATAN_OVER_X(slope * slope)
    angle = pd.where(is_steep, pi / 2 - angle, angle)
    angle = pd.where(_is_negative(y), pi - angle, angle)
    return pd.where(_is_negative(x), -angle, angle)


@expands(pd.cos)
def cos(x: Tensor) -> Tensor:
    """A `sin` of half the angle. Near the zeros of the cosine its error is absolute, not relative."""
    if not offered(pd.sin):
        return NotImplemented
    half = pd.sin(precisely(x) * 0.5)
    return (1 - half * half * 2).astype(x.dtype)


@expands(pd.sqrt, keeps_slopes=False)
def sqrt(x: Tensor) -> Tensor:
    """An `exp`, a `log` and a step of Newton's method."""
    root = pd.exp(pd.log(x) * 0.5)
    return pd.where((x == 0) | (x == inf), x, (root + x / root) * 0.5)


@expands(pd.elementwise_pow, keeps_slopes=False)
def power(out: ResultType, x: Tensor, y: Tensor) -> Tensor:
    """Products for a small whole constant. Otherwise `exp(y * log(x))` and about 30 elementwise ops, in float64 where
    the target has it: its error is `y * log(x)` units in the last place. Integers take 8 ops for each bit.
    """
    exponent = made_by(pd.full, y).get("value")
    if exponent is not None and exponent in range(1, MAX_UNROLLED_POWER + 1):
        return pd.expand(reduce(pd.multiply, [x] * int(exponent)), out.shape)
    if x.dtype not in FLOATS:
        return integer_power(x, y)
    base = abs(x)
    is_whole = pd.floor(y) == y
    magnitude = pd.exp(precisely(y) * pd.log(precisely(base))).astype(x.dtype)
    is_one = (y == 0) | (x == 1) | ((base == 1) & (y == y))
    magnitude = pd.where(is_one, 1, pd.where(y == 1, base, magnitude))
    is_odd = is_whole & (pd.floor(y * 0.5) != y * 0.5)
    signed = pd.where(is_odd & _is_negative(x), -magnitude, magnitude)
    return pd.where((x < 0) & (base < inf) & ~is_whole, nan, signed)


def integer_power(x: Tensor, y: Tensor) -> Tensor:
    """By squaring. A negative exponent is read as a large one of the same parity, which is right for 1 and -1."""
    result = pd.where((y < 0) & (abs(x) != 1), pd.full([], 0, x.dtype), 1)
    for _ in range(int(np.iinfo(x.dtype).max).bit_length()):
        half = y // 2
        result = pd.where(half + half == y, result, result * x)
        x = x * x
        y = half
    return result
