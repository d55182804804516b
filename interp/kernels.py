"""A NumPy kernel for each primitive, in core form. The op's function has checked the shapes and dtypes."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..dialects import pd
from ..dialects.context import Typed
from ..dialects.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, Array, lowest
from ..dialects.errors import Error, need
from ..dialects.schema import Call, Op
from .products import LONGEST_PLAIN_SUM, summed_product

# A kernel takes the result type, then the op's parameters.
KERNELS: dict[Op[Any], Callable[..., Any]] = {}
_ONLY_MOVE = {pd.shape, pd.share_data, pd.take_along_axis, pd.index_select, pd.reshape, pd.transpose, pd.expand}


def kernel(op: Op[Any]) -> Callable[[Any], Any]:
    return lambda function: KERNELS.setdefault(op, function)


def widen(value: Any) -> Any:
    if type(value) is list:
        return [widen(item) for item in value]
    return value.astype(FLOAT32) if isinstance(value, np.ndarray) and value.dtype in HALVES else value


def run_kernel(call: Call, types: list[Typed], seed: int = 0) -> list[Array]:
    """`call` holds arrays in place of tensors."""
    args = call.args if call.op in _ONLY_MOVE else {name: widen(value) for name, value in call.args.items()}
    if call.op is pd.uniform:
        args = args | {"seed": stream_key(args["seed"], seed)}
    results = KERNELS[call.op](types[0], **args)
    results = results if len(types) > 1 else [results]
    return [np.asarray(result, typed.dtype) for result, typed in zip(results, types, strict=True)]


def erf(x: Array) -> Array:
    from scipy import special  # slow to import

    return special.erf(x)


def _floor_divide(x: Array, y: Array) -> Array:
    need(y.all() or not x.size, "an integer is divided by zero")
    return x // y


def _power(x: Array, y: Array) -> Array:
    if x.dtype in FLOATS:
        # NumPy takes a square root for a lone exponent of 0.5, which differs from pow at -inf and -0.
        return np.where(x == -np.inf, np.inf, x + 0) ** y if y.size == 1 and y.item() == 0.5 else np.power(x, y)
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y % 2), 0), x ** np.maximum(y, 0))


def _where(condition: Array, x: Array, y: Array) -> Array:
    if x.dtype == BOOL and not y.ndim:  # `and` and `or`, which NumPy does much faster than it selects
        return ~condition | x if y else condition & x
    return np.where(condition, x, y)


for _op, _function in {
    pd.abs: np.abs,
    pd.exp: np.exp,
    pd.expm1: np.expm1,
    pd.log: np.log,
    pd.log1p: np.log1p,
    pd.sqrt: np.sqrt,
    pd.sin: np.sin,
    pd.cos: np.cos,
    pd.tanh: np.tanh,
    pd.erf: erf,
    pd.floor: np.floor,
    pd.add: np.add,
    pd.subtract: np.subtract,
    pd.multiply: np.multiply,
    pd.divide: np.divide,
    pd.floor_divide: _floor_divide,
    pd.remainder: np.remainder,
    pd.elementwise_pow: _power,
    pd.maximum: np.maximum,
    pd.atan2: np.arctan2,
    pd.equal: np.equal,
    pd.less_than: np.less,
    pd.less_equal: np.less_equal,
    pd.where: _where,
    pd.share_data: np.asarray,
    pd.shape: np.shape,
    pd.transpose: np.transpose,
    pd.concat: np.concatenate,
    pd.nonzero: np.argwhere,
}.items():
    KERNELS[_op] = partial(lambda function, out, **args: function(*args.values()), _function)


@kernel(pd.full)
def full(out: Typed, value: float, **_: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.broadcast_to(np.asarray(value).astype(out.dtype), out.shape)  # pyright: ignore


@kernel(pd.assign_value)
def assign_value(out: Typed, values: tuple[float, ...], shape: Any, **_: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(out.dtype).reshape(shape)


@kernel(pd.arange)
def arange(out: Typed, **_: Any) -> Array:
    return np.arange(out.shape[0])  # pyright: ignore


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
def uniform(out: Typed, shape: Any, seed: int, **_: Any) -> Array:
    """Element `i` depends on the key and `i` alone, so any back end can give the same numbers."""
    digits = np.finfo(out.dtype).nmant + 1
    bits = mix(np.arange(1, prod(shape) + 1, dtype=np.uint64) * GOLDEN_GAMMA + seed)
    return ((bits >> (64 - digits)).astype(out.dtype) * 2.0**-digits).reshape(shape)


@kernel(pd.cast)
def cast(out: Typed, x: Array, dtype: Any) -> Array:
    return x.astype(dtype)


@kernel(pd.reshape)
def reshape(out: Typed, x: Array, **_: Any) -> Array:
    return x.reshape(out.shape)  # pyright: ignore


@kernel(pd.expand)
def expand(out: Typed, x: Array, shape: Any) -> Array:
    return np.broadcast_to(x, shape)


def slice_key(axes: Any, starts: Any, ends: Any, strides: Any) -> tuple[slice, ...]:
    return (*[slice(None)] * axes[0], slice(starts[0], ends[0], strides[0]))


@kernel(pd.strided_slice)
def strided_slice(out: Typed | None, x: Array, **bounds: Any) -> Array:
    return x[slice_key(**bounds)]


def accurate_sum(x: Array, axes: tuple[int, ...], keepdims: bool = False) -> Array:
    pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
    long = x.dtype == FLOAT32 and not pairwise and prod(x.shape[axis] for axis in axes) > LONGEST_PLAIN_SUM
    return np.asarray(x.sum(axes, FLOAT64 if long else None, keepdims=keepdims), x.dtype)


def sum_to(x: Array, shape: tuple[int, ...]) -> Array:
    extra = x.ndim - len(shape)
    axes = tuple(axis for axis in range(x.ndim) if axis < extra or x.shape[axis] != shape[axis - extra])
    return accurate_sum(x, axes).reshape(shape) if axes else x


@kernel(pd.sum)
def sum_(out: Typed, x: Array, axis: Any, keepdim: bool, **_: Any) -> Array:
    return accurate_sum(x, axis, keepdim)


@kernel(pd.reduce_as)
def reduce_as(out: Typed, x: Array, target: Any) -> Array:
    return sum_to(x, target)


@kernel(pd.max)
def max_(out: Typed, x: Array, axis: Any, keepdim: bool) -> Array:
    return np.max(x, axis, keepdims=keepdim, initial=lowest(x.dtype))


def _wide(x: Array) -> Array:
    """A copy to accumulate in."""
    return x.astype(FLOAT64 if x.dtype in FLOATS else x.dtype, order="C")


@kernel(pd.cumsum)
def cumsum(out: Typed, x: Array, axis: int, **_: Any) -> Array:
    return np.cumsum(_wide(x), axis)


@kernel(pd.cumprod)
def cumprod(out: Typed, x: Array, dim: int, **_: Any) -> Array:
    return np.cumprod(_wide(x), dim)


@kernel(pd.logcumsumexp)
def logcumsumexp(out: Typed, x: Array, axis: int, **_: Any) -> Array:
    return np.logaddexp.accumulate(_wide(x), axis)


@kernel(pd.argsort)
def argsort(out: Typed, x: Array, axis: int, descending: bool, **_: Any) -> tuple[Array, Array]:
    if descending:  # sorted from the far end, so that equal elements end up in their order
        indices = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        indices = np.argsort(x, axis, kind="stable")
    return np.take_along_axis(x, indices, axis), indices


def in_range(indices: Array, size: int) -> Array:
    for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
        need(extreme != pd.FORBIDDEN_INDEX, "an index is negative, which this op does not allow")
        if not -size <= extreme < size:
            raise Error(f"index {extreme} is out of range for an axis of size {size}")
    return indices


def along_axis(shape: tuple[int, ...], indices: Array, axis: int) -> tuple[Array, ...]:
    """The NumPy index that `take_along_axis` and `put_along_axis` stand for."""
    key = list(np.indices(indices.shape, sparse=True))
    key[axis] = in_range(indices, shape[axis])
    return tuple(key)


@kernel(pd.take_along_axis)
def take_along_axis(out: Typed, arr: Array, indices: Array, axis: int) -> Array:
    return arr[along_axis(arr.shape, indices, axis)]


def add_at(x: Array, key: tuple[Array, ...], values: Array) -> Array:
    result = _wide(x)
    # `ufunc.at` has a fast path only for flat indices.
    places = np.ravel_multi_index(key, x.shape, mode="wrap") if values.size else np.zeros(0, int)
    np.add.at(result.reshape(-1), np.ravel(places), _wide(values).reshape(-1))
    return result


@kernel(pd.put_along_axis)
def put_along_axis(out: Typed, arr: Array, indices: Array, values: Array, axis: int, reduce: str, **_: Any) -> Array:
    key = along_axis(arr.shape, indices, axis)
    if reduce == "add":
        return add_at(arr, key, values)
    result = arr.copy()
    if reduce == "assign":
        # With every array in C order, NumPy stores in that order, so the last of repeated indices wins.
        result[tuple(np.ravel(part) for part in np.broadcast_arrays(*key))] = values.ravel()
    else:
        (np.multiply if reduce == "mul" else np.maximum).at(result, key, values)
    return result


@kernel(pd.index_select)
def index_select(out: Typed, x: Array, index: Array, axis: int) -> Array:
    return x[(*[slice(None)] * axis, in_range(index, x.shape[axis]))]


@kernel(pd.index_add)
def index_add(out: Typed | None, x: Array, index: Array, add_value: Array, axis: int) -> Array:
    """Sums the slices of each index first, so that the work and the wide copy are the size of `add_value`."""
    result = x.copy()
    if in_range(index, x.shape[axis]).size:
        index = index.astype(np.int64) % x.shape[axis]
        order = np.argsort(index, kind="stable")
        targets, starts = np.unique(index[order], return_index=True)
        totals = np.add.reduceat(_wide(np.take(add_value, order, axis)), starts, axis)
        result[(*[slice(None)] * axis, targets)] += totals.astype(x.dtype)
    return result


def _window_slices(
    size: Any, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any
) -> tuple[list[int], Iterator[tuple[Any, Any]]]:
    """The count of windows, and for each element of the kernel the windows and the pixels that it joins."""
    counts, per_axis = [], []
    for axis in (0, 1):
        n, k, step, before, gap = size[axis], kernel_sizes[axis], strides[axis], paddings[axis], dilations[axis]
        counts.append(count := (n + before + paddings[axis + 2] - gap * (k - 1) - 1) // step + 1)
        pairs = []
        for offset in range(-before, k * gap - before, gap):
            first = max(0, -(offset // step))
            last = max(first, min(count, (n - 1 - offset) // step + 1))
            pairs.append((slice(first, last), slice(offset + first * step, offset + last * step, step)))
        per_axis.append(list(enumerate(pairs)))
    return counts, (((..., i, j, a, c), (..., b, d)) for i, (a, b) in per_axis[0] for j, (c, d) in per_axis[1])


@kernel(pd.unfold)
def unfold(out: Typed | None, x: Array, **window: Any) -> Array:
    counts, pairs = _window_slices(x.shape[2:], **window)
    columns = np.zeros((*x.shape[:2], *window["kernel_sizes"], *counts), x.dtype)
    for windows, pixels in pairs:
        columns[windows] = x[pixels]
    return columns.reshape(x.shape[0], prod(columns.shape[1:4]), prod(counts))


@kernel(pd.fold)
def fold(out: Typed | None, x: Array, output_sizes: Any, **window: Any) -> Array:
    counts, pairs = _window_slices(output_sizes, **window)
    channels = x.shape[1] // prod(window["kernel_sizes"])
    columns = x.reshape(x.shape[0], channels, *window["kernel_sizes"], *counts)
    image = np.zeros((x.shape[0], channels, *output_sizes), x.dtype)
    for windows, pixels in pairs:
        image[pixels] += columns[windows]
    return image


@kernel(pd.matmul)
def matmul(out: Typed, x: Array, y: Array, transpose_x: bool, transpose_y: bool) -> Array:
    return summed_product(x.mT if transpose_x else x, y.mT if transpose_y else y, out.shape)  # pyright: ignore
