"""The arithmetic of each elementwise primitive. Half-precision numbers are float32 while they are in registers."""

import operator
from collections.abc import Callable

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOATS, HALVES, INT32, DType, widened
from ...dialects.core.schema import Schema
from ...interp.kernels.sources import GOLDEN_GAMMA, mix
from . import functions
from .values import Value, intrinsic, select

UINT16, UINT32, UINT64 = map(np.dtype, ("u2", "u4", "u8"))


def maximum(x: Value, y: Value) -> Value:
    return select((x > y) | (x != x), x, y) if x.dtype in FLOATS else select(x > y, x, y)


_FUNCTIONS: dict[Schema, Callable[..., Value]] = {
    pd.exp: functions.exp,
    pd.expm1: functions.expm1,
    pd.log: functions.log,
    pd.log1p: functions.log1p,
    pd.tanh: functions.tanh,
    pd.erf: functions.erf,
    pd.elementwise_pow: functions.pow,
    pd.sqrt: lambda x: intrinsic("sqrt", x),
    pd.divide: operator.truediv,
}
_ARITHMETIC = _FUNCTIONS | {
    pd.abs: abs,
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
COMBINE: dict[Schema, Callable[[Value, Value], Value]] = {pd.sum: operator.add, pd.max: maximum}


def compute(op: Schema, dtype: DType, operands: list[Value]) -> Value:
    if op is pd.uniform:
        return _uniform(dtype, *(operand.view(UINT64) for operand in operands))
    value = operands[0].astype(widened(dtype)) if op is pd.cast else _ARITHMETIC[op](*operands)
    return from_memory(to_memory(value, dtype), dtype) if dtype in HALVES else value


def _uniform(dtype: DType, position: Value, op_seed: Value, call_seed: Value) -> Value:
    digits = np.finfo(dtype).nmant + 1
    bits = mix((position + 1) * GOLDEN_GAMMA + mix(mix(op_seed) + call_seed * GOLDEN_GAMMA)) >> (64 - digits)
    return (bits.astype(INT32) if dtype == FLOAT32 else bits).astype(dtype) * 2.0**-digits


def memory_dtype(dtype: DType) -> DType:
    return UINT16 if dtype in HALVES else np.dtype("u1") if dtype.kind == "b" else dtype


def from_memory(stored: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        return (stored.astype(UINT32) << 16).view(FLOAT32)
    return stored.view(FLOAT16).astype(FLOAT32) if dtype == FLOAT16 else stored.astype(dtype)


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype == BFLOAT16:
        bits = value.view(UINT32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return select(value != value, 0x7FC0, nearest_even).astype(UINT16)
    return value.astype(FLOAT16).view(UINT16) if dtype == FLOAT16 else value.astype(memory_dtype(dtype))
