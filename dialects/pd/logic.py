"""Comparisons, selection, and logical and bitwise ops."""

from collections.abc import Callable
from math import inf

import numpy as np

from ..core.dtypes import BOOL, FLOAT64, FLOATS, INT64
from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Mask, Scalar
from ..core.tensor import Tensor, as_objects
from ..core.traits import Broadcasts, Elementwise, Exact, MovesData, NoGradient
from ..errors import need
from ..shapes.dims import Dim, bcast, provably_differ
from .constraints import broadcast_shape, common_dtype, following, pointwise
from .sources import assign_value, full, scalar


def _compared(x: Tensor, y: Tensor, decide: Callable[[Dim, Dim], bool | None]) -> ResultType:
    """Two known sizes may decide it, so that a branch on them need not be traced on both sides."""
    shape = pointwise(x, y).shape
    a = x.elements
    b = y.elements
    if a is None or b is None or a.size != 1 or b.size != 1 or (truth := decide(a.item(), b.item())) is None:
        return ResultType(shape, BOOL)
    return ResultType(shape, BOOL, as_objects([int(truth)], shape))


def _are_equal(a: Dim, b: Dim) -> bool | None:
    if a == b or provably_differ(a, b):
        return a == b
    return None


def _is_at_most(a: Dim, b: Dim) -> bool | None:
    if current().facts.at_most(a, b):
        return True
    if current().facts.at_most(b + 1, a):
        return False
    return None


@primitive(Elementwise, NoGradient)
def equal(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x == y`. A comparison with NaN is false."""
    return _compared(x, y, _are_equal)


@primitive(Elementwise, NoGradient)
def less_than(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x < y`. A comparison with NaN is false."""
    return _compared(x, y, lambda a, b: _is_at_most(a + 1, b))


@primitive(Elementwise, NoGradient)
def less_equal(x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x <= y`. A comparison with NaN is false."""
    return _compared(x, y, _is_at_most)


@primitive(Elementwise, Broadcasts, Exact, saves=["condition", shape_of("x"), shape_of("y")])
def where(condition: Mask, x: Tensor, y: Tensor) -> Tensor | ResultType:
    """`x` where `condition` holds, and `y` elsewhere. The side that is not chosen has no effect, even if NaN."""
    shape = broadcast_shape(condition.shape, x.shape, y.shape)
    dtype = common_dtype(x, y)
    if (test := condition.source) and test.op is equal and dtype.kind == "i":
        return following(shape, dtype, np.frompyfunc(_broadcast_size, 4, 1), *test.tensors(), x, y)
    return ResultType(shape, dtype)


def _broadcast_size(size: Dim, one: Dim, chosen: Dim, otherwise: Dim) -> "Dim | None":
    """`where(a == 1, b, a)` is how a program computes the size that `a` and `b` broadcast to."""
    fits = one == 1 and size == otherwise and current().facts.can_broadcast(size, chosen)
    if not fits:
        return None
    return bcast(size, chosen)


@op(MovesData)
def masked_fill(x: Tensor, mask: Mask, value: Tensor) -> Tensor:
    """`x`, with `value` where `mask` holds."""
    return where(mask, value.astype(x.dtype), x)


@op(NoGradient)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x != y`."""
    return logical_not(x == y)


@op(NoGradient)
def greater_than(x: Tensor, y: Tensor) -> Tensor:
    """`x > y`."""
    return y < x


@op(NoGradient)
def greater_equal(x: Tensor, y: Tensor) -> Tensor:
    """`x >= y`."""
    return y <= x


@op(NoGradient)
def isnan(x: Tensor) -> Tensor:
    """Where `x` is NaN."""
    return x != x


@op(NoGradient)
def isinf(x: Tensor) -> Tensor:
    """Where `x` is infinite."""
    if x.dtype in FLOATS:
        return abs(x) == inf
    return full(x.shape, False, BOOL)


@op(NoGradient)
def isfinite(x: Tensor) -> Tensor:
    """Where `x` is neither infinite nor NaN."""
    if x.dtype in FLOATS:
        return abs(x) < inf
    return full(x.shape, True, BOOL)


@op(NoGradient)
def logical_not(x: Tensor) -> Tensor:
    """Where `x` is 0."""
    return equal(x, False)


@op(NoGradient)
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    """Where neither is 0."""
    return where(x.astype(BOOL), y.astype(BOOL), False)


@op(NoGradient)
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    """Where either is not 0."""
    return where(x.astype(BOOL), True, y.astype(BOOL))


@op(NoGradient)
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    """Where just one is not 0."""
    return x.astype(BOOL) != y.astype(BOOL)


@op(NoGradient)
def isclose(x: Tensor, y: Tensor, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where `x` equals `y`, or `abs(x - y) <= atol + rtol * abs(y)` and `y` is finite. It is computed in float64."""
    x = x.astype(FLOAT64)
    y = y.astype(FLOAT64)
    is_near = abs(x - y) <= scalar(atol, FLOAT64) + scalar(rtol, FLOAT64) * abs(y)
    close = (x == y) | (is_near & isfinite(y))
    if not equal_nan:
        return close
    return close | (isnan(x) & isnan(y))


def _bit_by_bit(logical: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    dtype = common_dtype(x, y)
    if dtype == BOOL:
        return logical(x, y)
    need(dtype not in FLOATS, f"it needs integers or booleans, not {dtype}")
    weights = assign_value([63], INT64, [2**bit for bit in range(63)])
    x_bits, y_bits = (side.astype(INT64).reshape([*side.shape, 1]) // weights % 2 for side in (x, y))
    low = where(logical(x_bits, y_bits), weights, 0).sum(-1)
    return where(logical(x < 0, y < 0), low + -(2**63), low).astype(dtype)


@op(NoGradient)
def bitwise_and(x: Tensor, y: Tensor) -> Tensor:
    """`x & y`."""
    return _bit_by_bit(logical_and, x, y)


@op(NoGradient)
def bitwise_or(x: Tensor, y: Tensor) -> Tensor:
    """`x | y`."""
    return _bit_by_bit(logical_or, x, y)


@op(NoGradient)
def bitwise_xor(x: Tensor, y: Tensor) -> Tensor:
    """`x ^ y`."""
    return _bit_by_bit(logical_xor, x, y)


@op(NoGradient)
def bitwise_not(x: Tensor) -> Tensor:
    """`~x`."""
    need(x.dtype not in FLOATS, f"it needs integers or booleans, not {x.dtype}")
    if x.dtype == BOOL:
        return logical_not(x)
    return (255 if x.dtype.kind == "u" else -1) - x


def _power_of_two(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Whether a shift by `y` leaves any bit of `x`, and if so `2 ** y`, as an int64."""
    need(common_dtype(x, y).kind in "iu", f"it needs integers, not {x.dtype}")
    leaves_bits = (y >= 0) & (y < 8 * x.dtype.itemsize)
    count = y.astype(INT64)
    power = full((), 1, INT64)
    for bit in (1, 2, 4, 8, 16, 32):
        power = where(count // bit % 2 == 1, power * 2**bit, power)
    return leaves_bits, power


@op(NoGradient)
def bitwise_left_shift(x: Tensor, y: Tensor, is_arithmetic: bool = True) -> Tensor:
    """`x << y`. A shift that is negative, or as wide as the dtype, gives 0."""
    leaves_bits, power = _power_of_two(x, y)
    return where(leaves_bits, (x.astype(INT64) * power).astype(x.dtype), 0)


@op(NoGradient)
def bitwise_right_shift(x: Tensor, y: Tensor, is_arithmetic: bool = True) -> Tensor:
    """`x >> y`, which brings in copies of the sign bit if `is_arithmetic`, and otherwise zeros."""
    leaves_bits, power = _power_of_two(x, y)
    bits = 8 * x.dtype.itemsize
    wide = x.astype(INT64)
    sign = where(wide < 0, full((), -1, INT64), 0)
    shifted = where(leaves_bits & (y < 63), wide // power, sign)
    if not is_arithmetic:  # adding `2 ** (bits - y)` clears the copies of the sign bit
        shifted = where(leaves_bits, shifted - where(y > 0, sign * _power_of_two(x, bits - y)[1], 0), 0)
    return shifted.astype(x.dtype)


def mirror(x: Tensor) -> Tensor:
    """Reverses the order of values, and is its own inverse. Negating integers could overflow."""
    if x.dtype in FLOATS:
        return -x
    return ~x
