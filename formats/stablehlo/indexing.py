"""Gathers, scatters and sorting. An index that is out of range gathers NaN, scatters nothing, and is noted."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, INT32, INT64
from .replay import Replay, Size, Sizes, converts


def _checked(replay: Replay, indices: Array, size: Size) -> Array:
    """Count indices from the front, and make those that are out of range equal to `size`."""
    limit = jnp.asarray(size, INT64)
    is_valid = (-limit <= indices) & (indices < limit)
    replay.failures.append(~is_valid.all())
    places = jnp.where(is_valid, jnp.where(indices < 0, indices + limit, indices), limit)
    is_long = isinstance(size, int) and size >= 2**31
    return places.astype(INT64 if is_long else INT32)


def _filler(x: Array) -> float:
    return jnp.nan if x.dtype in FLOATS else 0


def _corner(shape: Sizes, axis: int, whole: Sizes) -> tuple[slice, ...]:
    """The part of a tensor that indices of `shape` can reach."""
    pairs = enumerate(zip(shape, whole, strict=True))
    return tuple(slice(None) if other == axis or count == size else slice(count) for other, (count, size) in pairs)


@converts(pd.index_select)
def _index_select(replay: Replay, x: Array, index: Array, axis: int, out_shape: Sizes) -> Array:
    places = _checked(replay, index, x.shape[axis])
    if x.shape[axis] == 0:
        return jnp.full(out_shape, _filler(x), x.dtype)
    return jnp.take(x, places, axis, mode="fill", fill_value=_filler(x))


@converts(pd.take_along_axis)
def _take_along_axis(replay: Replay, arr: Array, indices: Array, axis: int) -> Array:
    places = _checked(replay, indices, arr.shape[axis])
    if arr.shape[axis] == 0:
        return jnp.full(indices.shape, _filler(arr), arr.dtype)
    reached = arr[_corner(indices.shape, axis, arr.shape)]
    return jnp.take_along_axis(reached, places, axis, mode="fill", fill_value=_filler(arr))


@converts(pd.index_add)
def _index_add(replay: Replay, x: Array, index: Array, add_value: Array, axis: int) -> Array:
    places = _checked(replay, index, x.shape[axis])
    return x.at[(*[slice(None)] * axis, places)].add(add_value, mode="drop")


def _assign(row: Array, places: Array, values: Array) -> Array:
    """XLA leaves open which of repeated indices wins, so each place looks up the last that names it."""
    last = jnp.full(row.shape, -1, INT32).at[places].max(lax.iota(INT32, places.shape[0]), mode="drop")
    return jnp.where(last < 0, row, values.at[last].get(mode="clip"))


_SCATTERS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "assign": _assign,
    "add": lambda row, places, values: row.at[places].add(values, mode="drop"),
    "mul": lambda row, places, values: row.at[places].multiply(values, mode="drop"),
    "amax": lambda row, places, values: row.at[places].max(values, mode="drop"),
}


@converts(pd.put_along_axis)
def _put_along_axis(replay: Replay, arr: Array, indices: Array, values: Array, axis: int, reduce: str) -> Array:
    """The other axes are batching dims of the scatter, along which XLA can shard it."""
    places = _checked(replay, indices, arr.shape[axis])
    if 0 in (*indices.shape, *arr.shape):
        return arr
    scatter = _SCATTERS[reduce]
    for _ in range(arr.ndim - 1):
        scatter = jax.vmap(scatter)
    corner = _corner(indices.shape, axis, arr.shape)
    new = jnp.moveaxis(scatter(*(jnp.moveaxis(x, axis, -1) for x in (arr[corner], places, values))), -1, axis)
    if new.shape == arr.shape:
        return new
    return arr.at[corner].set(new)


@converts(pd.argsort)
def _argsort(x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    order = jnp.argsort(x, axis, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, axis, mode="clip"), order


@converts(pd.nonzero)
def _nonzero(replay: Replay) -> Array:
    raise replay.size_from_data()
