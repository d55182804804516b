"""Grad ops on NumPy, written apart from their rules so that agreement between the two is evidence.

There is one for each primitive, and one for each op whose grad op does not receive its input. Every other grad op
sweeps back through its forward body. Here an operand that is needed for its shape alone is a tuple.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dialects import pd
from ..dialects.dtypes import Array
from ..dialects.grad_op import Formula, GradOp
from ..dialects.schema import Op
from . import kernels

ADJOINTS: dict[GradOp, Formula] = {}


def adjoint(op: Op[Any]) -> Callable[[Any], Any]:
    return lambda function: ADJOINTS.setdefault(op.grad, Formula(op.grad, function))


def _total(x: Array, axis: int) -> Array:
    return kernels.accurate_sum(x, (axis,), keepdims=True) if x.ndim else x


for _op, _function in {
    pd.cast: lambda g: g,
    pd.abs: lambda x, g: np.select([x > 0, x < 0], [g, -g]),
    pd.exp: lambda out, g: out * g,
    pd.expm1: lambda out, g: (1 + out) * g,
    pd.log: lambda x, g: g / x,
    pd.log1p: lambda x, g: g / (1 + x),
    pd.sqrt: lambda out, g: 0.5 * g / out,
    pd.rsqrt: lambda out, g: -0.5 * g * out * out * out,
    pd.reciprocal: lambda out, g: -g * out * out,
    pd.sin: lambda x, g: np.cos(x) * g,
    pd.cos: lambda x, g: -np.sin(x) * g,
    pd.tanh: lambda out, g: (1 - out) * (1 + out) * g,
    pd.erf: lambda x, g: np.exp(-np.square(x)) * 1.1283791670955126 * g,
    pd.sinh: lambda x, g: np.cosh(x) * g,
    pd.cosh: lambda x, g: np.sinh(x) * g,
    pd.asin: lambda x, g: g / np.sqrt(1 - x) / np.sqrt(1 + x),
    pd.acos: lambda x, g: -g / np.sqrt(1 - x) / np.sqrt(1 + x),
    pd.asinh: lambda x, g: g / np.hypot(1, x),
    pd.acosh: lambda x, g: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    pd.floor: lambda g: np.zeros_like(g),
    pd.add: lambda g: (g, g),
    pd.subtract: lambda g: (g, -g),
    pd.multiply: lambda x, y, g: (y * g, x * g),
    pd.divide: lambda y, out, g: (g / y, -out * (g / y)),
    pd.remainder: lambda x, y, g: (g, -np.floor_divide(x, y) * g),
    pd.maximum: lambda x, y, g: tuple(np.select([a > b, a == b], [g, g / 2]) for a, b in ((x, y), (y, x))),
    pd.where: lambda condition, g: (np.where(condition, g, 0), np.where(condition, 0, g)),
    pd.relu: lambda out, g: np.where(out > 0, g, 0),
    pd.relu6: lambda out, g: np.where((out > 0) & (out < 6), g, 0),
    pd.hardsigmoid: lambda out, g, slope: np.where((out > 0) & (out < 1), slope * g, 0),
    pd.selu: lambda out, g, scale, alpha: np.where(out > 0, scale * g, (out + alpha * scale) * g),
    pd.sigmoid: lambda out, g: (out - out * out) * g,
    pd.softmax: lambda out, g, axis: out * g - out * _total(out * g, axis),
    pd.log_softmax: lambda out, g, axis: g - np.exp(out) * _total(g, axis),
    pd.reshape: lambda x, g: g.reshape(x),
    pd.transpose: lambda g, perm: g.transpose(np.argsort(perm)),
    pd.expand: lambda x, g: kernels.sum_to(g, x),
    pd.reduce_as: lambda x, g: np.broadcast_to(g, x),
    pd.concat: lambda x, g, axis: np.split(g, np.cumsum([part.shape[axis] for part in x[:-1]], dtype=int), axis),
    pd.cumsum: lambda g, axis: np.flip(np.cumsum(np.flip(g, axis), axis, np.float64), axis),
    pd.argsort: lambda indices, g, axis: np.take_along_axis(g, np.argsort(indices, axis), axis),
    pd.index_add: lambda index, g, axis: (g, kernels.index_select(None, g, index, axis)),
}.items():
    adjoint(_op)(_function)


@adjoint(pd.elementwise_pow)
def elementwise_pow(x: Array, y: Array, g: Array) -> tuple[Array, Array]:
    by_base = np.where(y == 0, 0, y * np.power(x, y - 1))
    by_exponent = np.where((x == 0) & (y >= 0), 0, np.power(x, y) * np.log(x))
    return by_base * g, by_exponent * g


@adjoint(pd.atan2)
def atan2(x: Array, y: Array, g: Array) -> tuple[Array, Array]:
    radius = np.hypot(x, y)
    flat = (radius == 0) | np.isinf(radius)
    return np.where(flat, 0, y / radius / radius) * g, np.where(flat, 0, -x / radius / radius) * g


@adjoint(pd.bce_loss)
def bce_loss(input: Array, label: Array, g: Array) -> tuple[Array, Array]:
    slope = np.where((input == 0) | (input == 1), (input - label) * 1e12, (1 - label) / (1 - input) - label / input)
    return slope * g, (np.maximum(np.log1p(-input), -100) - np.maximum(np.log(input), -100)) * g


@adjoint(pd.dropout)
def dropout(mask: Array, g: Array, p: Any, is_test: bool, mode: str) -> tuple[Array, Array]:
    share = 1 - np.asarray(p, g.dtype).reshape(())
    if is_test:
        return g if mode == "upscale_in_train" else g * share, np.zeros_like(p)
    return np.where(mask, g / share if mode == "upscale_in_train" else g, 0), np.zeros_like(p)


@adjoint(pd.sum)
def sum_(x: Any, g: Array, axis: Any, keepdim: bool) -> Array:
    return np.broadcast_to(g if keepdim else np.expand_dims(g, axis), x)


@adjoint(pd.max)
def max_(x: Array, g: Array, axis: Any, keepdim: bool) -> Array:
    is_top = x == x.max(axis, keepdims=True, initial=-np.inf)
    return np.where(is_top, (g if keepdim else np.expand_dims(g, axis)) / is_top.sum(axis, keepdims=True), 0)


def _carry_back(g: Array, factors: Array, axis: int) -> Array:
    """`total[i] = g[i] + factors[i + 1] * total[i + 1]`, step by step."""
    total, factors = np.moveaxis(g, axis, 0).astype(np.float64), np.moveaxis(factors, axis, 0)
    for index in range(len(total) - 1, 0, -1):
        total[index - 1] += factors[index] * total[index]
    return np.moveaxis(total, 0, axis)


def _previous(x: Array, axis: int, first: float) -> Array:
    shifted = np.roll(x, 1, axis)
    np.moveaxis(shifted, axis, 0)[:1] = first
    return shifted


@adjoint(pd.cumprod)
def cumprod(x: Array, g: Array, dim: int) -> Array:
    return _previous(np.cumprod(x, dim, np.float64), dim, 1) * _carry_back(g, x, dim)


@adjoint(pd.logcumsumexp)
def logcumsumexp(x: Array, g: Array, axis: int) -> Array:
    out = np.logaddexp.accumulate(x.astype(np.float64), axis)
    before = _previous(out, axis, -np.inf)
    carried = _carry_back(g, np.where(before == -np.inf, 0, np.exp(before - out)), axis)
    return np.where(x == -np.inf, 0, np.exp(x - out) * carried)


@adjoint(pd.strided_slice)
def strided_slice(x: Any, g: Array, axes: Any, starts: Any, ends: Any, strides: Any) -> Array:
    dx = np.zeros(x, g.dtype)
    dx[kernels.slice_key(axes, starts, ends, strides)] = g
    return dx


@adjoint(pd.take_along_axis)
def take_along_axis(arr: Any, indices: Array, g: Array, axis: int) -> Array:
    darr = np.zeros(arr)
    np.add.at(darr, kernels.along_axis(arr, indices, axis), g)
    return darr


@adjoint(pd.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Array, out: Array, g: Array, axis: int, reduce: str) -> Any:
    key = kernels.along_axis(arr.shape, indices, axis)
    if reduce == "add":
        return g, g[key]
    if reduce == "amax":
        ties = (arr == out).astype(np.int64)
        np.add.at(ties, key, values == out[key])
        return np.where(arr == out, g / ties, 0), np.where(values == out[key], (g / ties)[key], 0)
    # Undo the updates one layer at a time, from the last. Within a layer no two of them meet.
    layers = [(*[slice(None)] * axis, index) for index in range(indices.shape[axis])]
    keys = [tuple(part[layer] for part in np.broadcast_arrays(*key)) for layer in layers]
    state, earlier = arr.copy(), []
    for layer, slots in zip(layers, keys, strict=True):
        earlier.append(state[slots])
        state[slots] *= values[layer]
    darr, dvalues = g.copy(), np.zeros_like(values)
    for layer, slots, before in reversed(list(zip(layers, keys, earlier, strict=True))):
        dvalues[layer] = darr[slots] * before if reduce == "mul" else darr[slots]
        darr[slots] = darr[slots] * values[layer] if reduce == "mul" else 0
    return darr, dvalues


@adjoint(pd.index_select)
def index_select(x: Any, index: Array, g: Array, axis: int) -> Array:
    return kernels.index_add(None, np.zeros(x, g.dtype), index, g, axis)


@adjoint(pd.unfold)
def unfold(x: Any, g: Array, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> Array:
    return kernels.fold(
        None, g, x[2:], kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations
    )


@adjoint(pd.fold)
def fold(g: Array, kernel_sizes: Any, strides: Any, paddings: Any, dilations: Any) -> Array:
    return kernels.unfold(None, g, kernel_sizes=kernel_sizes, strides=strides, paddings=paddings, dilations=dilations)


@adjoint(pd.matmul)
def matmul(x: Array, y: Array, g: Array, transpose_x: bool, transpose_y: bool) -> tuple[Array, Array]:
    left, right, g = x.mT if transpose_x else x, y.mT if transpose_y else y, np.ascontiguousarray(g)
    dleft, dright = g @ right.mT, left.mT @ g
    return dleft.mT if transpose_x else dleft, dright.mT if transpose_y else dright
