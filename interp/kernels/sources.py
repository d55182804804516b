"""Primitives that make tensors from attributes and sizes."""

from math import prod
from typing import Any

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import INT64, Array, DType
from ...dialects.core.handler import ResultType
from ...dialects.core.streams import FRESH_SEEDS_END, is_chosen_by_user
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
    if is_chosen_by_user(op_seed) and 2**63 <= call_seed % 2**64 < FRESH_SEEDS_END % 2**64:
        call_seed = 0
    return mix((mix(int(op_seed) % 2**64) + call_seed * GOLDEN_GAMMA) % 2**64)


@kernel(pd.uniform)
def uniform(shape: Ints, dtype: DType, seed: int, call_seed: int | None, run_seed: int) -> Array:
    """Element `i` depends on the key and `i` alone, so any back end can give the same numbers."""
    key = stream_key(seed, run_seed if call_seed is None else int(call_seed))
    digits = np.finfo(dtype).nmant + 1
    bits = mix(np.arange(1, prod(shape) + 1, dtype=np.uint64) * GOLDEN_GAMMA + key)
    return ((bits >> (64 - digits)).astype(dtype) * 2.0**-digits).reshape(shape)


@kernel(pd.seed_of_call)
def seed_of_call(run_seed: int, dtype: DType) -> Array:
    return np.array(run_seed % 2**64, np.uint64).astype(dtype)
