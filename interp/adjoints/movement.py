"""Adjoints of the primitives that rearrange elements."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.movement import fold, slice_key, unfold
from ..kernels.reductions import sum_to
from ..kernels.registry import Ints
from .registry import adjoint


@adjoint(pd.strided_slice.grad)
def strided_slice_adjoint(x: Ints, g: Array, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Array:
    dx = np.zeros(x, g.dtype)
    dx[slice_key(axes, starts, ends, strides)] = g
    return dx


@adjoint(pd.unfold.grad)
def unfold_adjoint(x: Ints, g: Array, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    return fold(g, x[2:], kernel_sizes, strides, paddings, dilations)


@adjoint(pd.fold.grad)
def fold_adjoint(g: Array, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    return unfold(g, kernel_sizes, strides, paddings, dilations)


for _op, _function in {
    pd.reshape: lambda x, g: g.reshape(x),
    pd.transpose: lambda g, perm: g.transpose(np.argsort(perm)),
    pd.expand: lambda x, g: sum_to(g, x),
    pd.split: lambda g, axis: np.concatenate(g, axis),
    pd.concat: lambda x, g, axis: np.split(g, np.cumsum([part.shape[axis] for part in x[:-1]], dtype=int), axis),
}.items():
    adjoint(_op.grad)(_function)
