"""Elementwise ops of two operands, which broadcast."""

import operator
from functools import reduce

import numpy as np

from ..core.dtypes import BOOL, FLOATS, DType
from ..core.grad_op import shape_of
from ..core.handler import ResultType
from ..core.op import Op, op, primitive
from ..core.params import Number, Scalar
from ..core.tensor import Tensor
from ..core.traits import Broadcasts, Costly, Elementwise, Exact, MayFail, NoGradient
from ..shapes.dims import Dim, largest
from .casts import share_data
from .constraints import OnSizes, as_float, common_dtype, pointwise, require_shape
from .logic import isnan, mirror, where
from .sources import scalar
from .unary import round


def _numeric(function: Op[Tensor], x: Tensor, y: Tensor, on_sizes: OnSizes | None = None) -> Tensor | ResultType:
    """The result type of an arithmetic op. On booleans it is computed as on the integers 0 and 1."""
    if common_dtype(x, y) == BOOL:
        return function(x.astype("int8"), y.astype("int8")).astype(BOOL)
    return pointwise(x, y, on_sizes)


@primitive(Elementwise, Broadcasts, saves=[shape_of("x"), shape_of("y")])
def add(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x + y`."""
    return _numeric(add, x, y, operator.add)


@primitive(Elementwise, Broadcasts, saves=[shape_of("x"), shape_of("y")])
def subtract(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x - y`."""
    return _numeric(subtract, x, y, operator.sub)


@primitive(Elementwise, Broadcasts)
def multiply(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x * y`."""
    return _numeric(multiply, x, y, operator.mul)


@primitive(Elementwise, Broadcasts, Costly, saves=[shape_of("x"), "y", "out"])
def divide(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x / y`. Core form: floating point; integers are divided as float32."""
    if common_dtype(x, y) in FLOATS:
        return pointwise(x, y)
    return as_float(x) / as_float(y)


def _floor_divide_sizes(a: Dim, b: Dim) -> "Dim | None":
    return None if b == 0 else a // b


@primitive(Elementwise, Broadcasts, MayFail, NoGradient)
def floor_divide(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x / y`, rounded down. Core form: integers; dividing one by 0 is an error."""
    if common_dtype(x, y) not in FLOATS:
        return _numeric(floor_divide, x, y, _floor_divide_sizes)
    rest = x % y  # which equals `y` if that is infinite and of the other sign
    return where(y == 0, x / y, round(x / y - where(rest == y, 1, rest / y)))


@primitive(Elementwise, Broadcasts, Exact)
def remainder(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """What is left of `x` after `floor_divide`; exact, and with the sign of `y`. Core form: floating point."""
    if common_dtype(x, y) in FLOATS:
        return pointwise(x, y)
    return x - x // y * y


@primitive(Elementwise, Broadcasts, Costly)
def elementwise_pow(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x` to the power `y`, with the special values of C's `pow`. Integer powers are truncated."""
    return _numeric(elementwise_pow, x, y)


@primitive(Elementwise, Broadcasts, Exact)
def maximum(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """The larger one, or NaN if either is. At a tie, each gets half of the gradient."""
    return _numeric(maximum, x, y, largest)


@op(Broadcasts)
def minimum(x: Tensor, y: Tensor) -> Tensor:
    """The smaller one, or NaN if either is. At a tie, each gets half of the gradient."""
    return mirror(maximum(mirror(x), mirror(y)))


@op
def fmax(x: Tensor, y: Tensor) -> Tensor:
    """The larger one, passing over NaN. At a tie, `x` gets the gradient."""
    return where((x >= y) | isnan(y), x, y)


@op
def fmin(x: Tensor, y: Tensor) -> Tensor:
    """The smaller one, passing over NaN. At a tie, `x` gets the gradient."""
    return where((x <= y) | isnan(y), x, y)


@op
def pow(x: Tensor, y: Number = 1.0) -> Tensor:
    """`x` to a constant power."""
    if y == 2:
        return x * x
    if y % 1 != 0:
        x = as_float(x)
    return elementwise_pow(x, y)


@op
def scale(x: Tensor, scale: Scalar = 1.0, bias: float = 0.0, bias_after_scale: bool = True) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`. Both numbers are first cast to the dtype of `x`."""
    if x.dtype.kind == "u":  # so that `-x` and `x - 1` wrap around
        if not isinstance(scale, Tensor):
            scale = int(scale) % 256
        bias = int(bias) % 256
    if not bias:
        return x * scalar(scale, x.dtype)
    factor = scalar(scale, x.dtype)
    offset = scalar(bias, x.dtype)
    if bias_after_scale:
        return x * factor + offset
    return (x + offset) * factor


@op
def clip(x: Tensor, min: Scalar | None = None, max: Scalar | None = None) -> Tensor:
    """`x`, held between the bounds. The slope is 1 at both."""
    if min is not None:
        x = where(x < (low := _bound(min, x.dtype)), low, x)
    if max is not None:
        x = where(x > (high := _bound(max, x.dtype)), high, x)
    return x


def _bound(bound: Scalar, dtype: DType) -> Tensor:
    if dtype.kind in "iu" and not isinstance(bound, Tensor):  # Paddle's "no bound" is the largest float
        bound = min(max(bound, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return scalar(bound, dtype)


@op
def lerp(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """`x + weight * (y - x)`."""
    weight = weight.astype(x.dtype)
    span = y - x
    return where(weight < 0.5, x + weight * span, y - (1 - weight) * span)  # exact at both ends


@op
def add_n(inputs: list[Tensor]) -> Tensor:
    """The sum of tensors of one shape."""
    for tensor in inputs:
        require_shape(tensor, inputs[0].shape)
    return reduce(add, inputs)


@op
def heaviside(x: Tensor, y: Tensor) -> Tensor:
    """1 where `x` is positive, `y` where it is 0, and otherwise 0."""
    return where(x == 0, y, (x > 0).astype(x.dtype))


@op
def copysign(x: Tensor, y: Tensor) -> Tensor:
    """The magnitude of `x` with the sign of `y`. That of -0 is negative."""
    sign = share_data(as_float(y))
    return where((sign < 0) | (1 / sign < 0), -abs(x), abs(x))
