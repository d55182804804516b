"""Elementwise functions of one operand."""

import math

from ..core.dtypes import FLOATS, INT64
from ..core.handler import ResultType
from ..core.op import Op, op, primitive
from ..core.tensor import Tensor
from ..core.traits import Costly, Elementwise, Exact
from .constraints import as_float
from .logic import isinf, where


def real_function(function: Op[Tensor], x: Tensor) -> Tensor | ResultType:
    if x.dtype in FLOATS:
        return ResultType(x.shape, x.dtype)
    return function(as_float(x))


@primitive(Elementwise, Costly, saves=["out"])
def exp(x: Tensor) -> Tensor | ResultType:
    """e to the power `x`."""
    return real_function(exp, x)


@primitive(Elementwise, Costly, saves=["out"])
def expm1(x: Tensor) -> Tensor | ResultType:
    """`exp(x) - 1`, accurate near 0."""
    return real_function(expm1, x)


@primitive(Elementwise, Costly)
def log(x: Tensor) -> Tensor | ResultType:
    """The natural logarithm."""
    return real_function(log, x)


@primitive(Elementwise, Costly)
def log1p(x: Tensor) -> Tensor | ResultType:
    """`log(1 + x)`, accurate near 0."""
    return real_function(log1p, x)


@primitive(Elementwise, Costly, saves=["out"])
def sqrt(x: Tensor) -> Tensor | ResultType:
    """The square root."""
    return real_function(sqrt, x)


@primitive(Elementwise, Costly)
def erf(x: Tensor) -> Tensor | ResultType:
    """The error function."""
    return real_function(erf, x)


@primitive(Elementwise, Exact, saves=[])
def floor(x: Tensor) -> Tensor | ResultType:
    """`x` rounded down. Core form: floating point."""
    if x.dtype not in FLOATS:
        return x
    return ResultType(x.shape, x.dtype)


@primitive(Elementwise, Exact)
def abs(x: Tensor) -> Tensor | ResultType:
    """The magnitude, with slope 0 at 0. Core form: floating point."""
    if x.dtype in FLOATS:
        return ResultType(x.shape, x.dtype)
    return where(x < 0, -x, x)


@op(saves=[])
def ceil(x: Tensor) -> Tensor:
    """`x` rounded up."""
    return -floor(-x)


@op(saves=[])
def trunc(input: Tensor) -> Tensor:
    """`input` rounded toward 0."""
    return where(input < 0, ceil(input), floor(input))


@op(saves=[])
def round(x: Tensor, decimals: int = 0) -> Tensor:
    """`x` rounded to the nearest, with halves going to the even neighbour."""
    if x.dtype not in FLOATS:
        if decimals >= 0:
            return x
        whole = x.astype(INT64)
        unit = 10 ** min(-decimals, 20)
        return ((whole // unit + (whole % unit * 2 + whole // unit % 2 > unit).astype(INT64)) * unit).astype(x.dtype)
    if decimals:
        scaled = x * 10.0**decimals
        return where(isinf(scaled), floor(x), round(scaled) / 10.0**decimals)
    below = floor(x)
    odd = floor(below * 0.5) * 2 < below
    return where(where(odd, x - below >= 0.5, x - below > 0.5), below + 1, below)


@op(saves=[])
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


@op(saves=["out"])
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1.0 / x


@op(saves=["out"])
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


def smooth_abs(x: Tensor) -> Tensor:
    """`abs` for use inside a smooth function: at 0 it takes the branch that `x <= 0` takes, so no false kink arises."""
    return where(x > 0, x, -x)


@op(saves=[])
def rint(x: Tensor) -> Tensor:
    """The same as `round`."""
    return round(x)
