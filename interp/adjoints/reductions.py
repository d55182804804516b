"""Adjoints of sums, maxima, scans and matrix products."""

from types import NotImplementedType

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.reductions import accurate_sum, transposed_if
from ..kernels.registry import Ints
from .registry import adjoint


def _total(x: Array, axis: int) -> Array:
    if not x.ndim:
        return x
    return accurate_sum(x, (axis,), keepdims=True)


def _with_axes(g: Array, axes: Ints, keepdim: bool) -> Array:
    """The cotangent of a reduction, with a size of 1 for each reduced axis."""
    if keepdim:
        return g
    return np.expand_dims(g, axes)


@adjoint(pd.sum.grad)
def sum_adjoint(x: Ints, g: Array, axis: Ints, keepdim: bool) -> Array:
    return np.broadcast_to(_with_axes(g, axis, keepdim), x)


@adjoint(pd.max.grad)
def max_adjoint(x: Array, g: Array, axis: Ints, keepdim: bool) -> Array:
    is_top = x == x.max(axis, keepdims=True, initial=-np.inf)
    return np.where(is_top, _with_axes(g, axis, keepdim) / is_top.sum(axis, keepdims=True), 0)


def _norm_adjoint(x: Array, g: Array, order: float, axes: Ints) -> Array:
    """`sign(x) * (abs(x) / norm) ** (order - 1)`, in float64 and relative to the element that dominates the norm."""
    sizes = np.abs(x).astype(np.float64)
    is_flat = x == 0
    if order < 0:
        is_flat = is_flat.any(axes, keepdims=True)  # one zero makes the norm 0
        ratios = sizes / sizes.min(axes, keepdims=True, initial=np.inf)
    else:
        ratios = sizes / sizes.max(axes, keepdims=True, initial=0)
    norm = (ratios**order).sum(axes, keepdims=True) ** (1 / order)
    return np.where(is_flat, 0, np.sign(x) * (ratios / norm) ** (order - 1) * g)


@adjoint(pd.p_norm.grad)
def p_norm_adjoint(
    x: Array, g: Array, porder: float, axis: int, keepdim: bool, asvector: bool
) -> Array | NotImplementedType:
    if porder in (0, 1, np.inf, -np.inf):
        return NotImplemented
    if asvector or not x.ndim:
        return _norm_adjoint(x, g, porder, tuple(range(x.ndim)))
    return _norm_adjoint(x, _with_axes(g, (axis,), keepdim), porder, (axis,))


@adjoint(pd.frobenius_norm.grad)
def frobenius_norm_adjoint(x: Array, g: Array, axis: Ints, keep_dim: bool, reduce_all: bool) -> Array:
    if reduce_all:
        axis = tuple(range(x.ndim))
    return _norm_adjoint(x, _with_axes(g, axis, keep_dim), 2, axis)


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
    g = np.ascontiguousarray(g)
    dx = g @ transposed_if(y, not transpose_y)
    dy = transposed_if(x, not transpose_x) @ g
    return transposed_if(dx, transpose_x), transposed_if(dy, transpose_y)


for _op, _function in {
    pd.softmax: lambda out, g, axis: out * g - out * _total(out * g, axis),
    pd.log_softmax: lambda out, g, axis: g - np.exp(out) * _total(g, axis),
    pd.reduce_as: lambda x, g: np.broadcast_to(g, x),
    pd.cumsum: lambda g, axis: np.flip(np.cumsum(np.flip(g, axis), axis, np.float64), axis),
}.items():
    adjoint(_op.grad)(_function)
