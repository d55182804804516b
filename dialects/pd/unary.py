"""Elementwise functions of one operand."""

import math
from functools import partial
from typing import Any

from ..context import Typed
from ..dtypes import FLOATS, INT64
from ..schema import Op, op, primitive
from ..tensor import Tensor
from .arithmetic import atan2, clip
from .constraints import as_float
from .logic import isinf, where

unary = partial(primitive, elementwise=True)


def _real(function: Op[Any], x: Tensor) -> Any:
    return Typed(x.shape, x.dtype) if x.dtype in FLOATS else function(as_float(x))


@unary(grad="out")
def exp(x: Tensor) -> Any:
    """e to the power `x`."""
    return _real(exp, x)


@unary(grad="out")
def expm1(x: Tensor) -> Any:
    """`exp(x) - 1`, accurate near 0."""
    return _real(expm1, x)


@unary()
def log(x: Tensor) -> Any:
    """The natural logarithm."""
    return _real(log, x)


@unary()
def log1p(x: Tensor) -> Any:
    """`log(1 + x)`, accurate near 0."""
    return _real(log1p, x)


@unary(grad="out")
def sqrt(x: Tensor) -> Any:
    """The square root."""
    return _real(sqrt, x)


@unary()
def sin(x: Tensor) -> Any:
    """The sine."""
    return _real(sin, x)


@unary()
def cos(x: Tensor) -> Any:
    """The cosine."""
    return _real(cos, x)


@unary(grad="out")
def tanh(x: Tensor) -> Any:
    """The hyperbolic tangent."""
    return _real(tanh, x)


@unary()
def erf(x: Tensor) -> Any:
    """The error function."""
    return _real(erf, x)


@unary(grad="")
def floor(x: Tensor) -> Any:
    """`x` rounded down. Core form: floating point."""
    return Typed(x.shape, x.dtype) if x.dtype in FLOATS else x


@unary()
def abs(x: Tensor) -> Any:
    """The magnitude, with slope 0 at 0. Core form: floating point."""
    return Typed(x.shape, x.dtype) if x.dtype in FLOATS else where(x < 0, -x, x)


@op(grad="")
def ceil(x: Tensor) -> Tensor:
    """`x` rounded up."""
    return -floor(-x)


@op(grad="")
def trunc(input: Tensor) -> Tensor:
    """`input` rounded toward 0."""
    return where(input < 0, ceil(input), floor(input))


@op(grad="")
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """`x` rounded to the nearest, with halves going to the even neighbour."""
    if x.dtype not in FLOATS:
        if decimals >= 0:
            return x
        whole, unit = x.astype(INT64), 10 ** min(-decimals, 20)
        return ((whole // unit + (whole % unit * 2 + whole // unit % 2 > unit).astype(INT64)) * unit).astype(x.dtype)
    if decimals:
        scaled = x * 10.0**decimals
        return where(isinf(scaled), floor(x), round(scaled) / 10.0**decimals)
    below = floor(x)
    odd = floor(below * 0.5) * 2 < below
    return where(where(odd, x - below >= 0.5, x - below > 0.5), below + 1, below)


@op(grad="")
def sign(x: Tensor) -> Tensor:
    """-1, 0 or 1; 0 at NaN."""
    return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


@op
def angle(x: Tensor) -> Tensor:
    """The argument of a real number: pi if it is negative, and otherwise 0."""
    x = as_float(x)
    return where(x == x, (x < 0).astype(x.dtype) * math.pi, math.nan + floor(x))


@op
def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


@op(grad="out")
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1.0 / x


@op(grad="out")
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@op
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


@op
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


@op
def logit(x: Tensor, eps: float = 0.0) -> Tensor:
    """`log(x / (1 - x))`. A positive `eps` first clips `x` to `[eps, 1 - eps]`."""
    x = clip(x, eps, 1 - eps) if eps else x
    return log(x) - log1p(-x)


@op
def tan(x: Tensor) -> Tensor:
    """The tangent."""
    return sin(x) / cos(x)


@op
def atan(x: Tensor) -> Tensor:
    """The inverse tangent."""
    return atan2(as_float(x), 1)


def smooth_abs(x: Tensor) -> Tensor:
    """`abs` for use inside a smooth function: at 0 it takes the branch that `x <= 0` takes, so no false kink arises."""
    return where(x > 0, x, -x)
