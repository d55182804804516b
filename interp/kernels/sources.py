"""Primitives that make tensors from attributes and sizes."""

from math import prod
from typing import Any

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import INT64, Array, DType
from ...dialects.core.handler import ResultType
from ...dialects.shapes.dims import static
from .registry import Ints, kernel


@kernel(pd.full)
def full(shape: Ints, value: float, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.broadcast_to(np.asarray(value).astype(dtype), shape)


@kernel(pd.assign_value)
def assign_value(values: tuple[float, ...], shape: Ints, dtype: DType) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).reshape(shape)


@kernel(pd.arange)
def arange(out: ResultType) -> Array:
    return np.arange(*static(*out.shape))


@kernel(pd.shape)
def shape(input: Array) -> Array:
    return np.array(input.shape, INT64)


GOLDEN_GAMMA = 0x9E3779B97F4A7C15


MIX_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def mix(bits: Any) -> Any:
    """The output function of SplitMix64, on an int or on unsigned 64-bit numbers."""
    for shift, factor in MIX_STEPS:
        bits = (bits ^ (bits >> shift)) * factor & (2**64 - 1)
    return bits


def stream_key(op_seed: int, call_seed: int) -> int:
    return mix((mix(op_seed % 2**64) + call_seed * GOLDEN_GAMMA) % 2**64)


@kernel(pd.uniform)
def uniform(shape: Ints, dtype: DType, seed: int, call_seed: int) -> Array:
    """Element `i` depends on the key and `i` alone, so any back end can give the same numbers."""
    digits = np.finfo(dtype).nmant + 1
    bits = mix(np.arange(1, prod(shape) + 1, dtype=np.uint64) * GOLDEN_GAMMA + stream_key(int(seed), call_seed))
    return ((bits >> (64 - digits)).astype(dtype) * 2.0**-digits).reshape(shape)
