"""exp, log and their relatives in float32 and float64, as arithmetic on vectors.

Zeros, infinities, NaN, subnormal numbers, overflow and underflow are as in C. Errors are stated in ulps, which are
units in the last place of the exact result, and hold for both dtypes.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np
from llvmlite import ir

from ...dialects.core.dtypes import FLOAT32, FLOAT64, DType
from .floats import (
    add_product,
    at_most,
    bits,
    clamp,
    constant_bits,
    copysign,
    exponent_and_mantissa,
    fma,
    horner,
    multiply_add,
    normal_exponent_and_mantissa,
    power_of_two,
    power_of_two_factors,
    shift,
    split,
)
from .polynomials import EXP2, EXPM1, LOG1P, LOG2_RATIO, LOG2_SLOPE, LOG_ERFC
from .values import Value, intrinsic, select, unless

PI = Fraction("3.1415926535897932384626433832795028841972")
LN2 = Fraction("0.6931471805599453094172321214581765680755")


def exp(x: Value) -> Value:
    """Within 1.5 ulps."""
    limit = _exponent_limit(x.dtype) * float(LN2)
    vanishes = x < -limit  # as a masked score does; to get 0 by underflow would take Intel's CPUs a slow path
    shifted, growth = _reduce_exp(select(vanishes, 0, at_most(x, limit)), factors=2)
    first, second = power_of_two_factors(shifted)
    return select(vanishes, 0, multiply_add(first, growth, first) * second)


def expm1(x: Value) -> Value:
    """Within 2.5 ulps."""
    limit = _exponent_limit(x.dtype) * float(LN2)
    shifted, growth = _reduce_exp(clamp(x, -40, limit), factors=2)  # exp(-40) is lost beside 1
    first, second = power_of_two_factors(shifted)
    return copysign(multiply_add(first, growth, first - 1 / second) * second, x)


def tanh(x: Value) -> Value:
    """Within 3 ulps."""
    growth = _moderate_expm1(2 * at_most(abs(x), 20))
    return copysign(growth / (growth + 2), x)


def erf(x: Value) -> Value:
    """Within 3 ulps. log(erfc(x)) is nearly a parabola, so one polynomial serves until erf(x) rounds to 1."""
    size = at_most(abs(x), 4 if x.dtype == FLOAT32 else 6)
    log_erfc = -multiply_add(size, horner(LOG_ERFC[x.dtype], size), size)
    return copysign(_moderate_expm1(log_erfc), x)


def log(x: Value) -> Value:
    """Within 1.5 ulps."""
    exponent, mantissa = exponent_and_mantissa(x)
    f = mantissa - 1
    log_mantissa = multiply_add(f * horner(LOG1P[x.dtype], f), f, f)
    return multiply_add(select(x < 0, math.nan, exponent), float(LN2), log_mantissa)


def log1p(x: Value) -> Value:
    """Within 2 ulps."""
    total = 1 + x
    correction = (x - (total - 1)) / total  # what the sum lost, times the slope of log
    correction = select(correction < 1, correction, 1)  # it is NaN where the log is infinite
    return copysign(log(total) + correction, x)


def sin(x: Value) -> Value:
    """Within 1 ulp."""
    return _sine(x, quarter_turns=0)


def cos(x: Value) -> Value:
    """Within 1 ulp."""
    return _sine(x, quarter_turns=1)


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns pi / 2). A moderate float32 is done in float64, and the rest by the C library."""
    name = "cos" if quarter_turns else "sin"
    if x.dtype != FLOAT32:
        return intrinsic(name, x)
    wide = x.astype(FLOAT64)
    offset = 1.5 * 2.0**52
    shifted = multiply_add(wide, float(1 / PI), quarter_turns / 2) + offset
    half_turns = shifted - offset - quarter_turns / 2
    high, low = split(PI, FLOAT64, spare_bits=22)  # so that the first product is exact
    r = wide - half_turns * high - half_turns * low
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]  # to 7e-10 for |r| <= pi / 2
    usual = (bits(r * horner(series, r * r)) ^ (bits(shifted) << 63)).view(FLOAT64).astype(FLOAT32)
    return unless(abs(x) > 2.0**20, usual if quarter_turns else select(x == 0, x, usual), lambda: intrinsic(name, x))


def pow(x: Value, y: Value) -> Value:
    """Within 2.5 ulps, and almost always 2. Powers of one base share the code for its logarithm."""
    if y.lanes == 1 and isinstance(y.raw, ir.Constant) and y.raw.constant in _SIMPLE_POWERS:
        return _SIMPLE_POWERS[y.raw.constant](x)
    # A third of the work is for special values, which most vectors do not hold.
    info = np.finfo(x.dtype)
    shifted, r = _reduce_product(y, *_log2(*normal_exponent_and_mantissa(x)))
    is_normal = (x >= float(info.smallest_normal)) & (x < math.inf)
    is_usual = is_normal & (abs(shift(x.dtype, factors=2) - shifted) < info.maxexp - 2)
    usual = horner((1, *EXP2[x.dtype]), r) * power_of_two(shifted - (info.maxexp - 1))
    return unless(~is_usual, usual, lambda: _any_power(x, y))


def _any_power(x: Value, y: Value) -> Value:
    # A huge y acts as infinity does: it is even, and takes every |x| but 1 out of range. Yet it fits an integer.
    huge = 0.875 * np.iinfo(bits(y).dtype).max
    y = clamp(y, -huge, huge)
    size = _exp2(*_reduce_product(y, *_log2(*exponent_and_mantissa(abs(x)))))
    return select((x == 1) | (y == 0), 1, (bits(size) | _sign_of_power(x, y)).view(x.dtype))


def _root(x: Value) -> Value:
    """x ** 0.5, which differs from sqrt at -0 and -inf."""
    return select(x == -math.inf, math.inf, abs(intrinsic("sqrt", x)))


_SIMPLE_POWERS: dict[float, Callable[[Value], Value]] = {
    -2: lambda x: 1 / x / x,  # x * x would overflow where the result is still subnormal
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / _root(x),
    0.5: _root,
    1: lambda x: x,
    1.5: lambda x: abs(x) * _root(x),
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    4: lambda x: (x * x) * (x * x),
}


def _exponent_limit(dtype: DType) -> float:
    """2 to this power overflows. Its inverse is so far below the subnormals that the CPU takes no slow path to 0."""
    return 1.5 * np.finfo(dtype).maxexp


def _reduce_exp(x: Value, factors: int) -> tuple[Value, Value]:
    """k + shift(factors) and expm1(r), where x = k log(2) + r."""
    shifted = multiply_add(x, float(1 / LN2), shift(x.dtype, factors))
    k = shifted - shift(x.dtype, factors)
    high, low = split(LN2, x.dtype, spare_bits=11)  # so that k * high is exact
    r = multiply_add(k, -low, multiply_add(k, -high, x))
    return shifted, multiply_add(r * horner(EXPM1[x.dtype], r), r, r)


def _moderate_expm1(x: Value) -> Value:
    """For an x whose exp is a normal number."""
    shifted, growth = _reduce_exp(x, factors=1)
    scale = power_of_two(shifted)
    return multiply_add(scale, growth, scale - 1)


def _log2(exponent: Value, mantissa: Value) -> tuple[Value, Value]:
    """The log2 as high + low. pow multiplies its error by up to the largest exponent, so one float is not enough."""
    # With s = (m - 1) / (m + 1), log2(m) = 2 s / log(2) + s tail, and the tail is at most 1% of the whole.
    f = mantissa - 1
    s = f / (mantissa + 1)
    square = s * s
    slope, slope_low = split(2 / LN2, f.dtype)
    high, low = add_product(exponent, s, slope)
    remainder = fma(-s, f, multiply_add(s, -2, f))  # of the division
    low = multiply_add(remainder, horner(LOG2_SLOPE[f.dtype], s), low)
    if f.dtype == FLOAT32:
        tail = multiply_add(square, horner(LOG2_RATIO[f.dtype], square), slope_low)
    else:  # exponents are 8 times as large, so even the tail's rounding errors count
        first, *rest = LOG2_RATIO[f.dtype]
        series, series_low = add_product(first, square, horner(rest, square))
        tail = square * series
        tail_low = fma(square, series, -tail) + square * series_low + fma(s, s, -square) * series + slope_low
        low = multiply_add(s, tail_low, low)
    high, lost = add_product(high, s, tail)
    return high, low + lost


def _reduce_product(y: Value, high: Value, low: Value) -> tuple[Value, Value]:
    """k + shift(2) and r, where y (high + low) = k + r."""
    offset = shift(y.dtype, factors=2)
    shifted = multiply_add(y, high, offset)
    return shifted, multiply_add(y, low, fma(y, high, offset - shifted))


def _exp2(shifted: Value, r: Value) -> Value:
    """2^(k + r), for any k."""
    offset = shift(r.dtype, factors=2)
    limit = _exponent_limit(r.dtype)
    clamped = clamp(shifted, offset - limit, offset + limit)
    r = select((clamped < shifted) | (clamped > shifted), 0, r)  # `!=` would drop a NaN too
    first, second = power_of_two_factors(clamped)
    return horner((1, *EXP2[r.dtype]), r) * first * second


def _sign_of_power(x: Value, y: Value) -> Value:
    """The bits to set in |x|^y: the sign of x for an odd y, and all of them, which is NaN, if x^y is complex."""
    integer = y.astype(bits(y).dtype)
    odd = integer << (8 * y.dtype.itemsize - 1)
    is_negative = bits(x) - 1 < constant_bits(-math.inf, x.dtype) - 1  # -inf < x < 0, in fewer instructions
    return select(integer.astype(y.dtype) == y, bits(x) & odd, -is_negative.astype(integer.dtype))
