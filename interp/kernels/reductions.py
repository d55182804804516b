"""Sums, maxima, scans and matrix products."""

from math import prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS, MAX_PLAIN_SUM, Array, lowest
from .registry import Ints, kernel


def accurate_sum(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
    long = x.dtype == FLOAT32 and not pairwise and prod(x.shape[axis] for axis in axes) > MAX_PLAIN_SUM
    return np.asarray(x.sum(axes, FLOAT64 if long else None, keepdims=keepdims), x.dtype)


def sum_to(x: Array, shape: tuple[int, ...]) -> Array:
    extra = x.ndim - len(shape)
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or x.shape[axis] != shape[axis - extra])
    if not axes:
        return x
    return accurate_sum(x, axes).reshape(shape)


@kernel(pd.sum)
def sum_(x: Array, axis: Ints, keepdim: bool) -> Array:
    return accurate_sum(x, axis, keepdim)


@kernel(pd.reduce_as)
def reduce_as(x: Array, target: Ints) -> Array:
    return sum_to(x, target)


@kernel(pd.max)
def max_(x: Array, axis: Ints, keepdim: bool) -> Array:
    return np.max(x, axis, keepdims=keepdim, initial=lowest(x.dtype))


def wide_copy(x: Array) -> Array:
    """A copy to accumulate in."""
    if x.dtype in FLOATS:
        return x.astype(FLOAT64, order="C")
    return x.copy(order="C")


@kernel(pd.cumsum)
def cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(wide_copy(x), axis)


@kernel(pd.cumprod)
def cumprod(x: Array, dim: int) -> Array:
    return np.cumprod(wide_copy(x), dim)


@kernel(pd.logcumsumexp)
def logcumsumexp(x: Array, axis: int) -> Array:
    return np.logaddexp.accumulate(wide_copy(x), axis)


def transposed_if(x: Array, flag: bool) -> Array:
    return x.mT if flag else x


@kernel(pd.matmul)
def matmul(x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    return transposed_if(x, transpose_x) @ transposed_if(y, transpose_y)
