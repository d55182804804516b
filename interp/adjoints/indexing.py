"""Adjoints of gathers, scatters and sorting."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ..kernels.indexing import along_axis, index_add, index_select
from ..kernels.registry import Ints
from .registry import adjoint


@adjoint(pd.take_along_axis.grad)
def take_along_axis_adjoint(arr: Ints, indices: Array, g: Array, axis: int) -> Array:
    darr = np.zeros(arr)
    np.add.at(darr, along_axis(arr, indices, axis), g)
    return darr


@adjoint(pd.put_along_axis.grad)
def put_along_axis_adjoint(
    arr: Array, indices: Array, values: Array, out: Array, g: Array, axis: int, reduce: str
) -> tuple[Array, Array]:
    key = along_axis(arr.shape, indices, axis)
    if reduce == "add":
        return g, g[key]
    if reduce == "amax":
        ties = (arr == out).astype(np.int64)
        np.add.at(ties, key, values == out[key])
        return np.where(arr == out, g / ties, 0), np.where(values == out[key], (g / ties)[key], 0)
    # Undo the updates one layer at a time, from the last. Within a layer no two of them meet.
    layers = [(*[slice(None)] * axis, index) for index in range(indices.shape[axis])]
    keys = [tuple(part[layer] for part in np.broadcast_arrays(*key)) for layer in layers]
    state = arr.copy()
    earlier = []
    for layer, slots in zip(layers, keys, strict=True):
        earlier.append(state[slots])
        state[slots] *= values[layer]
    darr = g.copy()
    dvalues = np.zeros_like(values)
    for layer, slots, before in reversed(list(zip(layers, keys, earlier, strict=True))):
        if reduce == "mul":
            dvalues[layer] = darr[slots] * before
            darr[slots] *= values[layer]
        else:
            dvalues[layer] = darr[slots]
            darr[slots] = 0
    return darr, dvalues


@adjoint(pd.index_select.grad)
def index_select_adjoint(x: Ints, index: Array, g: Array, axis: int) -> Array:
    return index_add(np.zeros(x, g.dtype), index, g, axis)


for _op, _function in {
    pd.argsort: lambda indices, g, axis: np.take_along_axis(g, np.argsort(indices, axis), axis),
    pd.index_add: lambda index, g, axis: (g, index_select(g, index, axis)),
}.items():
    adjoint(_op.grad)(_function)
