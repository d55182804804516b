"""Primitives that make tensors, or compute each element from the operands' elements at the same place."""

from collections.abc import Callable
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOATS, HALVES, INT64, DType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.streams import FRESH_SEEDS_END, is_chosen_by_user
from ...interp.kernels import sources
from .movement import stretched
from .replay import Replay, Sizes, converts


def _power(x: Array, y: Array) -> Array:
    if x.dtype in FLOATS:
        return lax.pow(*jnp.broadcast_arrays(x, y))
    return jnp.where(y < 0, jnp.where(abs(x) == 1, x ** (y % 2), 0), x ** jnp.maximum(y, 0))


FORMULAS: dict[Schema, Callable[..., Array]] = {
    pd.abs: jnp.abs,
    pd.exp: jnp.exp,
    pd.expm1: jnp.expm1,
    pd.log: jnp.log,
    pd.log1p: jnp.log1p,
    pd.sqrt: jnp.sqrt,
    pd.sin: jnp.sin,
    pd.cos: jnp.cos,
    pd.tanh: jnp.tanh,
    pd.erf: lax.erf,
    pd.floor: jnp.floor,
    pd.atan2: jnp.arctan2,
    pd.add: jnp.add,
    pd.subtract: jnp.subtract,
    pd.multiply: jnp.multiply,
    pd.divide: jnp.divide,
    pd.remainder: jnp.remainder,
    pd.elementwise_pow: _power,
    pd.maximum: jnp.maximum,
    pd.equal: jnp.equal,
    pd.less_than: jnp.less,
    pd.less_equal: jnp.less_equal,
    pd.where: jnp.where,
    pd.share_data: lambda x: lax.stop_gradient(x),
}


@converts(*FORMULAS)
def _elementwise(call: Call, out_shape: Sizes) -> Array:
    operands = [jnp.asarray(x.value, FLOAT32 if x.dtype in HALVES else x.dtype) for x in call.tensors()]
    return FORMULAS[call.op](*(stretched(x, out_shape) for x in operands))


@converts(pd.floor_divide)
def _floor_divide(replay: Replay, x: Array, y: Array, out_shape: Sizes) -> Array:
    replay.failures.append(jnp.broadcast_to(stretched(y, out_shape) == 0, out_shape).any())
    return stretched(x, out_shape) // stretched(y, out_shape)


@converts(pd.cast)
def _cast(x: Array, dtype: DType) -> Array:
    return x.astype(dtype)


@converts(pd.full)
def _full(out_shape: Sizes, value: float, dtype: DType) -> Array:
    return jnp.broadcast_to(sources.full((), value, dtype), out_shape)


@converts(pd.assign_value)
def _assign_value(out_shape: Sizes, values: tuple[float, ...], dtype: DType) -> Array:
    return jnp.asarray(sources.assign_value(values, out_shape, dtype))


@converts(pd.arange)
def _arange(out_shape: Sizes) -> Array:
    return lax.iota(INT64, out_shape[0])


@converts(pd.seed_of_call)
def _seed_of_call(replay: Replay) -> Array:
    return replay.seed


@converts(pd.uniform)
def _uniform(replay: Replay, out_shape: Sizes, dtype: DType, seed: int | Array, call_seed: int | Array | None) -> Array:
    """The interpreter's numbers. Each follows from its place, so it is the same however the result is sharded."""
    of_call = jnp.asarray(replay.seed if call_seed is None else call_seed, INT64)
    if is_chosen_by_user(seed):
        of_call = jnp.where(of_call < FRESH_SEEDS_END, 0, of_call)
    gamma = np.uint64(sources.GOLDEN_GAMMA)
    key = _mixed(_mixed(jnp.asarray(seed, INT64).astype(np.uint64)) + of_call.astype(np.uint64) * gamma)
    counts = jnp.ones((), np.uint64)
    for axis in range(len(out_shape)):
        stride = jnp.asarray(prod(out_shape[axis + 1 :]), np.uint64)
        counts += lax.broadcasted_iota(np.uint64, out_shape, axis) * stride
    digits = np.finfo(dtype).nmant + 1
    bits = _mixed(counts * gamma + key) >> np.uint64(64 - digits)
    return bits.astype(f"int{dtype.itemsize * 8}").astype(dtype) * 2.0**-digits


def _mixed(bits: Array) -> Array:
    for shift, factor in sources.MIX_STEPS:
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits
