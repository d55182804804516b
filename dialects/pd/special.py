"""Hyperbolic and inverse trigonometric functions, and the step function."""

import math

from ..schema import op
from ..tensor import Tensor
from .arithmetic import atan2
from .constraints import as_float
from .logic import where
from .unary import exp, expm1, log, log1p, sqrt, tanh

# Beyond this, 1 is lost beside x * x even in float64, and x * x has not yet overflowed float32.
_LARGE = 1e9


@op
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    half = as_float(x) * 0.5  # exp(x) overflows before the result does
    return (expm1(half) - expm1(-half)) * (0.5 * (exp(half) + exp(-half)))


@op
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    root = exp(abs(as_float(x)) * 0.5)
    return 0.5 * root * root + 0.5 / root / root


@op
def stanh(x: Tensor, scale_a: float = 0.67, scale_b: float = 1.7159) -> Tensor:
    """`scale_b * tanh(scale_a * x)`."""
    return scale_b * tanh(scale_a * x)


@op
def asin(x: Tensor) -> Tensor:
    """The inverse sine."""
    return atan2(as_float(x), other_leg(as_float(x)))


@op
def acos(x: Tensor) -> Tensor:
    """The inverse cosine."""
    return atan2(other_leg(as_float(x)), as_float(x))


@op
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    size = abs(as_float(x))
    result = where(size > _LARGE, log(size) + math.log(2), log1p(size + size * size / (1 + hypotenuse(size))))
    return where(x < 0, -result, result)


@op
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    x = as_float(x)
    return where(x > _LARGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@op
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = as_float(x)
    return 0.5 * (log1p(x) - log1p(-x))


@op
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    """1 where `x` is positive, `y` where it is 0, and otherwise 0."""
    return where(x == 0, y, (x > 0).astype(x.dtype))


def other_leg(x: Tensor) -> Tensor:
    """`sqrt(1 - x * x)`, without cancellation near 1."""
    return sqrt((1 - x) * (1 + x))


def hypotenuse(x: Tensor) -> Tensor:
    """`sqrt(1 + x * x)`, without overflow."""
    large = abs(x) > _LARGE
    return where(large, abs(x), sqrt(1 + where(large, 0, x) ** 2))
