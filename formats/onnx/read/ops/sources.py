"""Ops that make tensors from attributes and shapes, and random ones."""

import struct

import numpy as np

from .....dialects import pd
from .....dialects.core.dtypes import FLOAT32, FLOATS, INT64, Array, DType
from .....dialects.core.handler import current
from .....dialects.core.params import lift
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.ranges import positions
from .....dialects.pd.sources import size_tensor
from ..registry import Setting, Value, reads
from ..settings import dims_in
from ..tensors import dtype_of


@reads("Constant")
def constant(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Array:
    arrays = [each for each in (value, sparse_value) if each is not None]
    arrays += [np.array(each, FLOAT32) for each in (value_float, value_floats) if each is not None]
    arrays += [np.array(each, INT64) for each in (value_int, value_ints) if each is not None]
    need(len(arrays) == 1, "it must have just one value")
    return arrays[0]


@reads("ConstantOfShape")
def constant_of_shape(shape: Setting, *, value: Array | None = None) -> Tensor:
    if value is None:
        return pd.full(dims_in(shape), 0, FLOAT32)
    return pd.full(dims_in(shape), value.item(), value.dtype)


@reads("Shape")
def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return current().sizes(x.shape[start:end])


@reads("Size")
def size(x: Tensor) -> Tensor:
    return size_tensor(x.size)


@reads("Range")
def arange(start: Setting, limit: Setting, delta: Setting, *, stash_type: int = 1) -> Tensor:
    """The values are computed in float64, whatever `stash_type` says."""

    def bound(value: Value) -> float | Tensor:
        if isinstance(value, Tensor):
            return value
        return value.item()

    return pd.arange(bound(start), bound(limit), bound(delta), start.dtype)


def _dtype_or(element_type: int | None, like: Tensor) -> DType:
    if element_type is None:
        return like.dtype
    return dtype_of(element_type)


@reads("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = x.shape
    return (positions(rows, 0, 2) + k == positions(columns)).astype(_dtype_or(dtype, x))


@reads("OptionalHasElement")
def has_element(x: Tensor | None = None) -> Array:
    return np.array(x is not None)


def _seed(seed: float | None) -> int:
    """Ours are positive integers, with 0 for none. No two runtimes draw the same numbers from a seed."""
    if seed is None:
        return 0
    return 1 + int.from_bytes(struct.pack(">f", seed))


@reads("RandomUniform", is_random=True)
def uniform(*, shape: list[int], low: float, high: float, dtype: int, seed: float | None = None) -> Tensor:
    return pd.uniform(shape, low, high, dtype_of(dtype), _seed(seed))


@reads("RandomUniformLike", is_random=True)
def uniform_like(x: Tensor, *, low: float, high: float, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return pd.uniform(x.shape, low, high, _dtype_or(dtype, x), _seed(seed))


@reads("RandomNormal", is_random=True)
def normal(*, shape: list[int], mean: float, scale: float, dtype: int, seed: float | None = None) -> Tensor:
    return pd.gaussian(shape, mean, scale, _seed(seed), dtype_of(dtype))


@reads("RandomNormalLike", is_random=True)
def normal_like(x: Tensor, *, mean: float, scale: float, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return pd.gaussian(x.shape, mean, scale, _seed(seed), _dtype_or(dtype, x))


@reads("Bernoulli", is_random=True)
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None) -> Tensor:
    return pd.bernoulli(x, _seed(seed)).astype(_dtype_or(dtype, x))


@reads("Multinomial", is_random=True)
def multinomial(logits: Tensor, *, sample_size: int, dtype: int, seed: float | None = None) -> Tensor:
    return pd.multinomial(pd.softmax(logits), sample_size, True, _seed(seed)).astype(dtype_of(dtype))


@reads("Dropout", is_random=True)
def dropout(
    x: Tensor,
    ratio: Setting | None = None,
    training_mode: Setting | None = None,
    *,
    training: bool,
    seed: int | None = None,
) -> list[Tensor]:
    need(x.dtype in FLOATS, f"it needs floating-point values, not {x.dtype}")
    if training:
        training_mode = np.array(True)
    if training_mode is None or not (isinstance(training_mode, Tensor) or training_mode.item()):
        return [x, pd.full(x.shape, True, "bool")]
    share = lift(0.5 if ratio is None else ratio).astype(FLOAT32)
    if isinstance(training_mode, Tensor):
        share = pd.where(training_mode, share, 0)
    out, kept = pd.dropout(x, share, seed=_seed(seed))
    return [out, kept.astype("bool")]
