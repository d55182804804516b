"""The arithmetic of each elementwise primitive. Half-precision numbers are float32 while they are in registers."""

import operator
from collections.abc import Callable

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, HALVES, INT32, INT64, DType, widened
from ...dialects.core.schema import Schema
from ...interp.kernels.sources import GOLDEN_GAMMA, mix
from . import elementary
from .floats import bits, copysign
from .values import BYTE, UINT16, UINT32, UINT64, Value, intrinsic, select


def maximum(x: Value, y: Value) -> Value:
    if x.dtype in FLOATS:
        return select(x != x, x, select(x > y, x, y))
    return select(x > y, x, y)


def _running_maximum(total: Value, term: Value) -> Value:
    """`maximum`, in which `total` waits on only two quick instructions. All bits set are a NaN."""
    largest = select(term > total, term, total)
    if total.dtype not in FLOATS:
        return largest
    return (bits(largest) | -(term != term).astype(bits(largest).dtype)).view(total.dtype)


def _floored(x: Value, y: Value) -> tuple[Value, Value]:
    """The quotient and the remainder of integers, as in Python. Dividing by 0 gives some quotient, and leaves 0."""
    wide_x = x.astype(INT64)
    wide_y = y.astype(INT64)
    divisor = select((wide_y == 0) | (wide_y == -1), 1, wide_y)  # either could trap
    quotient = wide_x / divisor
    rest = wide_x % divisor
    overshot = (rest != 0) & ((rest < 0) != (divisor < 0))
    quotient = select(wide_y == -1, -quotient, quotient - overshot.astype(INT64))
    return quotient.astype(x.dtype), select(overshot, rest + divisor, rest).astype(x.dtype)


def _remainder(x: Value, y: Value) -> Value:
    if x.dtype not in FLOATS:
        return _floored(x, y)[1]
    rest = x % y
    return select(rest == 0, copysign(rest, y), select((rest < 0) != (y < 0), rest + y, rest))


def _floor_divide(x: Value, y: Value) -> Value:
    if x.dtype not in FLOATS:
        return _floored(x, y)[0]
    rest = x % y
    quotient = (x - rest) / y - ((rest != 0) & ((rest < 0) != (y < 0))).astype(x.dtype)
    return intrinsic("rint", quotient)


def _power(x: Value, y: Value) -> Value:
    """Of integers it is by squaring, and a negative power of anything but 1 or -1 is 0."""
    if x.dtype in FLOATS:
        return elementary.pow(x, y)
    base = x
    result = select(y < 0, ((x == 1) | (x == -1)).astype(x.dtype), 1)
    for bit in range(8 * x.dtype.itemsize):
        result = select((y >> bit) & 1 != 0, result * base, result)
        base = base * base
    return result


def _cast(x: Value, dtype: DType) -> Value:
    if x.dtype != FLOAT64 or dtype not in HALVES:
        return x.astype(widened(dtype))
    # Rounding to float32 must not make a tie for the rounding to the half, so an inexact result is made odd.
    near = x.astype(FLOAT32)
    towards_zero = near.view(INT32) - (abs(near.astype(FLOAT64)) > abs(x)).astype(INT32)
    return (towards_zero | (near.astype(FLOAT64) != x).astype(INT32)).view(FLOAT32)


ARITHMETIC: dict[Schema, Callable[..., Value]] = {
    pd.exp: elementary.exp,
    pd.expm1: elementary.expm1,
    pd.log: elementary.log,
    pd.log1p: elementary.log1p,
    pd.tanh: elementary.tanh,
    pd.erf: elementary.erf,
    pd.elementwise_pow: _power,
    pd.sin: elementary.sin,
    pd.cos: elementary.cos,
    pd.atan2: lambda x, y: intrinsic("atan2", x, y),
    pd.remainder: _remainder,
    pd.floor_divide: _floor_divide,
    pd.sqrt: lambda x: intrinsic("sqrt", x),
    pd.divide: operator.truediv,
    pd.abs: lambda x: abs(x),
    pd.floor: lambda x: intrinsic("floor", x),
    pd.add: operator.add,
    pd.subtract: operator.sub,
    pd.multiply: operator.mul,
    pd.maximum: maximum,
    pd.equal: operator.eq,
    pd.less_than: operator.lt,
    pd.less_equal: operator.le,
    pd.where: select,
}
COMBINE: dict[Schema, Callable[[Value, Value], Value]] = {pd.sum: operator.add, pd.max: _running_maximum}


def compute(op: Schema, dtype: DType, operands: list[Value]) -> Value:
    if op is pd.uniform:
        return _uniform(dtype, *(operand.view(UINT64) for operand in operands))
    if op is pd.cast:
        value = _cast(operands[0], dtype)
    else:
        value = ARITHMETIC[op](*operands)
    if dtype not in HALVES:
        return value
    return from_memory(to_memory(value, dtype), dtype)


def _uniform(dtype: DType, position: Value, op_seed: Value, call_seed: Value) -> Value:
    digits = np.finfo(dtype).nmant + 1
    word = mix((position + 1) * GOLDEN_GAMMA + mix(mix(op_seed) + call_seed * GOLDEN_GAMMA)) >> (64 - digits)
    return (word.astype(INT32) if dtype == FLOAT32 else word).astype(dtype) * 2.0**-digits


def memory_dtype(dtype: DType) -> DType:
    if dtype in HALVES:
        return UINT16
    return BYTE if dtype.kind == "b" else dtype


def from_memory(stored: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        return (stored.astype(UINT32) << 16).view(FLOAT32)
    if dtype == FLOAT16:
        return stored.view(FLOAT16).astype(FLOAT32)
    return stored.astype(dtype)


def as_factor(stored: Value, dtype: DType, *, rounds: bool) -> Value:
    """An operand of a product, which a product of bfloat16 `rounds` as it reads it."""
    value = from_memory(stored, dtype)
    if rounds and dtype != BFLOAT16:
        return compute(pd.cast, BFLOAT16, [value])
    return value


def exactly_to_memory(value: Value, dtype: DType) -> Value:
    """`to_memory`, for a value that has been rounded to `dtype` already."""
    if dtype == BFLOAT16:
        return (value.view(UINT32) >> 16).astype(UINT16)
    return to_memory(value, dtype)


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        word = value.view(UINT32)
        nearest_even = (word + 0x7FFF + ((word >> 16) & 1)) >> 16
        return select(value != value, 0x7FC0, nearest_even).astype(UINT16)
    if dtype == FLOAT16:
        return value.astype(FLOAT16).view(UINT16)
    return value.astype(memory_dtype(dtype))
