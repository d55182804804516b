"""The pieces of floating-point arithmetic that `elementary.py` is made of."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ...dialects.core.dtypes import INT32, DType
from .values import Operand, Value, intrinsic, select


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once or twice, whichever is faster."""
    return intrinsic("fmuladd", a, b, c)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """a * b + c, rounded once on every CPU."""
    return intrinsic("fma", a, b, c)


def add_product(total: Operand, a: Value, b: Operand) -> tuple[Value, Value]:
    """total + a * b, and what rounding it lost. `total` must be 0, or at least twice the size of the product."""
    high = fma(a, b, total)
    return high, fma(a, b, total - high)


def horner(coefficients: Sequence[float], x: Value) -> Value:
    first, *rest = coefficients
    return multiply_add(horner(rest, x) if len(rest) > 1 else rest[0], x, first)


def copysign(size: Value, sign: Value) -> Value:
    return intrinsic("copysign", size, sign)


def at_most(x: Value, high: float) -> Value:
    """NaN stays NaN."""
    return select(x > high, high, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(select(x < low, low, x), high)


def split(number: Fraction, dtype: DType, spare_bits: int = 0) -> tuple[float, float]:
    """A constant as high + low, where `dtype` holds the high part with some bits to spare."""
    fraction, exponent = math.frexp(number)
    digits = np.finfo(dtype).nmant + 1 - spare_bits
    high = math.ldexp(round(math.ldexp(fraction, digits)), exponent - digits)
    return high, float(number - Fraction(high))


def bits(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def constant_bits(number: float, dtype: DType) -> int:
    return int(np.array(number, dtype).view(f"i{dtype.itemsize}"))


def normal_exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """x = 2^e m for a positive normal x, where sqrt(1/2) <= m < sqrt(2)."""
    digits = np.finfo(x.dtype).nmant
    steps = (bits(x) - constant_bits(math.sqrt(0.5), x.dtype)) >> digits
    exponent = steps.astype(INT32).astype(x.dtype)  # AVX2 cannot convert int64
    return exponent, (bits(x) - (steps << digits)).view(x.dtype)


def exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """The same for any x >= 0. At 0, infinity and NaN, e is -inf, inf and NaN."""
    info = np.finfo(x.dtype)
    is_subnormal = x < float(info.smallest_normal)
    exponent, mantissa = normal_exponent_and_mantissa(select(is_subnormal, x * 2.0**info.nmant, x))
    exponent = select(is_subnormal, exponent - info.nmant, exponent)
    return select(x == 0, -math.inf, select(x < math.inf, exponent, x)), mantissa


def shift(dtype: DType, factors: int) -> float:
    """Adding this rounds a number to an integer k, and leaves in the sum's low bits the exponent field of 2^k.

    Or, for a 2^k that is to be made as two factors, the total of their two fields.
    """
    info = np.finfo(dtype)
    return 1.5 * 2.0**info.nmant + factors * (info.maxexp - 1)


def power_of_two(shifted: Value) -> Value:
    """2^k, from k + shift(1). It must be a normal number."""
    return (bits(shifted) << np.finfo(shifted.dtype).nmant).view(shifted.dtype)


def power_of_two_factors(shifted: Value) -> tuple[Value, Value]:
    """2^k as two factors, from k + shift(2). Multiplying by each in turn overflows and underflows as it should."""
    digits = np.finfo(shifted.dtype).nmant
    first = bits(shifted) >> 1 << digits
    return first.view(shifted.dtype), ((bits(shifted) << digits) - first).view(shifted.dtype)
