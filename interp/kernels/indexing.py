"""Gathers, scatters and sorting."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ...dialects.errors import Error, need
from ...dialects.pd.indexing import FORBIDDEN_INDEX
from .reductions import wide_copy
from .registry import kernel


@kernel(pd.argsort)
def argsort(x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    if descending:  # sorted from the far end, so that equal elements end up in their order
        indices = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        indices = np.argsort(x, axis, kind="stable")
    return np.take_along_axis(x, indices, axis), indices


def in_range(indices: Array, size: int) -> Array:
    if not indices.size:
        return indices
    for extreme in int(indices.min()), int(indices.max()):
        need(extreme != FORBIDDEN_INDEX, "an index is negative, which this op does not allow")
        if not -size <= extreme < size:
            raise Error(f"index {extreme} is out of range for an axis of size {size}")
    return indices


def along_axis(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that `take_along_axis` and `put_along_axis` stand for."""
    key = list(np.indices(indices.shape, sparse=True))
    key[axis] = in_range(indices, shape[axis])
    return tuple(key)


@kernel(pd.nonzero)
def nonzero(condition: Array) -> Array:
    return np.argwhere(condition)


@kernel(pd.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int) -> Array:
    return arr[along_axis(arr.shape, indices, axis)]


def add_at(x: Array, key: tuple[Array, ...], values: Array) -> Array:
    result = wide_copy(x)
    # `ufunc.at` has a fast path only for flat indices.
    if values.size:
        places = np.ravel_multi_index(key, x.shape, mode="wrap")
    else:
        places = np.zeros(0, int)
    np.add.at(result.reshape(-1), np.ravel(places), wide_copy(values).reshape(-1))
    return result


@kernel(pd.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Array, axis: int, reduce: str) -> Array:
    key = along_axis(arr.shape, indices, axis)
    if reduce == "add":
        return add_at(arr, key, values)
    result = arr.copy()
    if reduce == "assign":
        # With every array in C order, NumPy stores in that order, so the last of repeated indices wins.
        result[tuple(np.ravel(part) for part in np.broadcast_arrays(*key))] = values.ravel()
    else:
        {"mul": np.multiply, "amax": np.maximum}[reduce].at(result, key, values)
    return result


@kernel(pd.index_select)
def index_select(x: Array, index: Array, axis: int) -> Array:
    return x[(*[slice(None)] * axis, in_range(index, x.shape[axis]))]


@kernel(pd.index_add)
def index_add(x: Array, index: Array, add_value: Array, axis: int) -> Array:
    """Sums the slices of each index first, so that the work and the wide copy are the size of `add_value`."""
    result = x.copy()
    if in_range(index, x.shape[axis]).size:
        index = index.astype(np.int64) % x.shape[axis]
        order = np.argsort(index, kind="stable")
        targets, starts = np.unique(index[order], return_index=True)
        totals = np.add.reduceat(wide_copy(np.take(add_value, order, axis)), starts, axis)
        result[(*[slice(None)] * axis, targets)] += totals.astype(x.dtype)
    return result
