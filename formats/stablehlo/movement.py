"""Primitives that move elements, sum them, or multiply matrices."""

import jax.numpy as jnp
from jax import Array, lax

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT64, FLOATS, INT32, lowest, widened
from ...dialects.core.params import Ints
from ...dialects.core.schema import Call
from ...dialects.pd.slicing import slice_extent
from ...dialects.shapes.dims import is_static
from .replay import Replay, Size, Sizes, converts, precision, varying_alike


def _clamped_places(count: Size, size: Size) -> Array:
    return jnp.minimum(lax.iota(INT32, count), jnp.asarray(size - 1, INT32))


def stretched(x: Array, shape: Sizes) -> Array:
    """Return `x` fit for JAX to broadcast to `shape`. It takes two symbolic dims for equal or else for an error."""
    for axis in range(-x.ndim, 0):
        if x.shape[axis] not in (1, shape[axis]):
            x = jnp.take(x, _clamped_places(shape[axis], x.shape[axis]), axis, mode="clip")
    return x


@converts(pd.reshape)
def _reshape(x: Array, out_shape: Sizes) -> Array:
    return x.reshape(out_shape)


@converts(pd.transpose)
def _transpose(x: Array, perm: Ints) -> Array:
    return x.transpose(perm)


@converts(pd.expand)
def _expand(x: Array, out_shape: Sizes) -> Array:
    return jnp.broadcast_to(stretched(x, out_shape), out_shape)


@converts(pd.concat)
def _concat(x: list[Array], axis: int) -> Array:
    return jnp.concatenate(x, axis)


@converts(pd.strided_slice)
def _strided_slice(replay: Replay, call: Call, x: Array, axes: Ints, strides: Ints, out_shape: Sizes) -> Array:
    (axis,) = axes
    (step,) = strides
    size = call.args["x"].shape[axis]
    (start,) = call.args["starts"]
    (end,) = call.args["ends"]
    if is_static([size, start, end]):
        return x[(*[slice(None)] * axis, slice(start, end, step))]
    # JAX can seldom prove that symbolic bounds are in range.
    first, _ = slice_extent(size, start, end, step)
    places = jnp.asarray(replay.size(first), INT32) + step * lax.iota(INT32, out_shape[axis])
    return jnp.take(x, places, axis, mode="clip")


@converts(pd.sum)
def _sum(x: Array, axis: Ints, keepdim: bool) -> Array:
    return x.sum(axis, keepdims=keepdim)


@converts(pd.max)
def _max(x: Array, axis: Ints, keepdim: bool) -> Array:
    return x.max(axis, keepdims=keepdim, initial=lowest(x.dtype))


@converts(pd.reduce_as)
def _reduce_as(x: Array, out_shape: Sizes) -> Array:
    x = x.sum(tuple(range(x.ndim - len(out_shape))))
    for axis, size in enumerate(out_shape):
        if size == 1:
            x = x.sum(axis, keepdims=True)
        elif size != x.shape[axis]:  # two symbolic dims, of which this may turn out to be 1
            zeros = jnp.zeros((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype)
            x = zeros.at[(*[slice(None)] * axis, _clamped_places(x.shape[axis], size))].add(x)
    return x


@converts(pd.cumsum)
def _cumsum(x: Array, axis: int) -> Array:
    return lax.cumsum(x, axis)


@converts(pd.cumprod)
def _cumprod(x: Array, dim: int) -> Array:
    """One factor after another, since the product of a stretch can overflow where no running product does."""
    rows = jnp.moveaxis(x.astype(FLOAT64) if x.dtype in FLOATS else x, dim, 0)
    (ones,) = varying_alike([jnp.ones(rows.shape[1:], rows.dtype)], [rows])
    _, products = lax.scan(lambda product, row: (product * row, product * row), ones, rows)
    return jnp.moveaxis(products, 0, dim)


@converts(pd.logcumsumexp)
def _logcumsumexp(x: Array, axis: int) -> Array:
    return lax.cumlogsumexp(x, axis)


@converts(pd.matmul)
def _matmul(replay: Replay, call: Call, transpose_x: bool, transpose_y: bool, out_shape: Sizes) -> Array:
    """Halves stay halves, for the hardware that multiplies those, and are summed in float32."""
    in_bfloat16 = replay.in_bfloat16(call)
    x, y = (jnp.asarray(each.value, BFLOAT16 if in_bfloat16 else None) for each in call.tensors())
    x, y = (stretched(each, (*out_shape[:-2], *each.shape[-2:])) for each in (x, y))
    if transpose_x:
        x = x.mT
    if transpose_y:
        y = y.mT
    return jnp.matmul(x, y, precision=precision(in_bfloat16), preferred_element_type=widened(x.dtype))
