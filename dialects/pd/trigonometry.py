"""Circular and hyperbolic functions, and their inverses."""

import math

from ..core.dtypes import FLOATS
from ..core.handler import ResultType
from ..core.op import op, primitive
from ..core.tensor import Tensor
from ..core.traits import Broadcasts, Costly, Elementwise
from .constraints import as_float, common_dtype, pointwise
from .logic import where
from .unary import exp, expm1, log, log1p, real_function, smooth_abs, sqrt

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
    root = exp(smooth_abs(as_float(x)) * 0.5)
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
    x = as_float(x)
    size = where(x < 0, -x, x)  # `abs` would have the slope 0 at 0
    is_large = size > _LARGE
    near = where(is_large, 0, size)
    far = where(is_large, size, 1)
    result = where(is_large, log(far) + math.log(2), log1p(near + near * near / (1 + sqrt(1 + near * near))))
    return where(x < 0, -result, result)


@op
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    x = as_float(x)
    is_large = x > _LARGE
    near = where(is_large, 2, x)
    far = where(is_large, x, 2)
    of_far = 2 * log(sqrt(far - 1) + sqrt(far + 1)) - math.log(2)
    return where(is_large, of_far, log1p(near - 1 + sqrt(near - 1) * sqrt(near + 1)))


@op
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    x = as_float(x)
    return 0.5 * (log1p(x) - log1p(-x))


def other_leg(x: Tensor) -> Tensor:
    """`sqrt(1 - x * x)`, without cancellation near 1."""
    return sqrt((1 - x) * (1 + x))


def hypotenuse(x: Tensor) -> Tensor:
    """`sqrt(1 + x * x)`, without overflow."""
    large = abs(x) > _LARGE
    return where(large, abs(x), sqrt(1 + where(large, 0, x) ** 2))


@primitive(Elementwise, Costly)
def sin(x: Tensor) -> Tensor | ResultType:
    """The sine."""
    return real_function(sin, x)


@primitive(Elementwise, Costly)
def cos(x: Tensor) -> Tensor | ResultType:
    """The cosine."""
    return real_function(cos, x)


@primitive(Elementwise, Costly, saves=["out"])
def tanh(x: Tensor) -> Tensor | ResultType:
    """The hyperbolic tangent."""
    return real_function(tanh, x)


@op
def tan(x: Tensor) -> Tensor:
    """The tangent."""
    return sin(x) / cos(x)


@op
def atan(x: Tensor) -> Tensor:
    """The inverse tangent."""
    return atan2(as_float(x), 1)


@primitive(Elementwise, Broadcasts, Costly)
def atan2(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """The angle of the point whose ordinate is `x` and abscissa `y`, as C's `atan2`. Core form: floating point."""
    if common_dtype(x, y) in FLOATS:
        return pointwise(x, y)
    return atan2(x.astype("float64"), y.astype("float64"))
