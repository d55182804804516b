"""Adjoints of sums, maxima, scans and matrix products."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.reductions import accurate_sum
from ..kernels.registry import Ints
from .registry import adjoint


def _total(x: Array, axis: int) -> Array:
    if not x.ndim:
        return x
    return accurate_sum(x, (axis,), keepdims=True)


@adjoint(pd.sum.grad)
def sum_adjoint(x: Ints, g: Array, axis: Ints, keepdim: bool) -> Array:
    return np.broadcast_to(g if keepdim else np.expand_dims(g, axis), x)


@adjoint(pd.max.grad)
def max_adjoint(x: Array, g: Array, axis: Ints, keepdim: bool) -> Array:
    is_top = x == x.max(axis, keepdims=True, initial=-np.inf)
    return np.where(is_top, (g if keepdim else np.expand_dims(g, axis)) / is_top.sum(axis, keepdims=True), 0)


def _carry_back(g: Array, factors: Array, axis: int) -> Array:
    """`total[i] = g[i] + factors[i + 1] * total[i + 1]`, step by step."""
    total = np.moveaxis(g, axis, 0).astype(np.float64)
    factors = np.moveaxis(factors, axis, 0)
    for index in range(len(total) - 1, 0, -1):
        total[index - 1] += factors[index] * total[index]
    return np.moveaxis(total, 0, axis)


def _previous(x: Array, axis: int, first: float) -> Array:
    shifted = np.roll(x, 1, axis)
    np.moveaxis(shifted, axis, 0)[:1] = first
    return shifted


@adjoint(pd.cumprod.grad)
def cumprod_adjoint(x: Array, g: Array, dim: int) -> Array:
    return _previous(np.cumprod(x, dim, np.float64), dim, 1) * _carry_back(g, x, dim)


@adjoint(pd.logcumsumexp.grad)
def logcumsumexp_adjoint(x: Array, g: Array, axis: int) -> Array:
    out = np.logaddexp.accumulate(x.astype(np.float64), axis)
    before = _previous(out, axis, -np.inf)
    carried = _carry_back(g, np.where(before == -np.inf, 0, np.exp(before - out)), axis)
    return np.where(x == -np.inf, 0, np.exp(x - out) * carried)


@adjoint(pd.matmul.grad)
def matmul_adjoint(x: Array, y: Array, g: Array, transpose_x: bool, transpose_y: bool) -> tuple[Array, Array]:
    left = x.mT if transpose_x else x
    right = y.mT if transpose_y else y
    g = np.ascontiguousarray(g)
    dleft = g @ right.mT
    dright = left.mT @ g
    return dleft.mT if transpose_x else dleft, dright.mT if transpose_y else dright


for _op, _function in {
    pd.softmax: lambda out, g, axis: out * g - out * _total(out * g, axis),
    pd.log_softmax: lambda out, g, axis: g - np.exp(out) * _total(g, axis),
    pd.reduce_as: lambda x, g: np.broadcast_to(g, x),
    pd.cumsum: lambda g, axis: np.flip(np.cumsum(np.flip(g, axis), axis, np.float64), axis),
}.items():
    adjoint(_op.grad)(_function)
