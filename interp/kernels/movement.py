"""Primitives that rearrange elements, windows included."""

from collections.abc import Iterator
from math import prod
from types import EllipsisType

import numpy as np

from ...dialects import pd
from ...dialects.core.context import Typed
from ...dialects.core.dtypes import Array
from ...dialects.shapes.dims import static
from .registry import Ints, kernel

Index = tuple[EllipsisType | int | slice, ...]


@kernel(pd.reshape)
def reshape(out: Typed, x: Array) -> Array:
    return x.reshape(static(*out.shape))


@kernel(pd.transpose)
def transpose(x: Array, perm: Ints) -> Array:
    return x.transpose(perm)


@kernel(pd.concat)
def concat(x: list[Array], axis: int) -> Array:
    return np.concatenate(x, axis)


@kernel(pd.expand)
def expand(x: Array, shape: Ints) -> Array:
    return np.broadcast_to(x, shape)


def slice_key(axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> tuple[slice, ...]:
    return (*[slice(None)] * axes[0], slice(starts[0], ends[0], strides[0]))


@kernel(pd.strided_slice)
def strided_slice(x: Array, axes: Ints, starts: Ints, ends: Ints, strides: Ints) -> Array:
    return x[slice_key(axes, starts, ends, strides)]


def _window_slices(
    size: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> tuple[list[int], Iterator[tuple[Index, Index]]]:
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
def unfold(x: Array, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    counts, pairs = _window_slices(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    columns = np.zeros((*x.shape[:2], *kernel_sizes, *counts), x.dtype)
    for windows, pixels in pairs:
        columns[windows] = x[pixels]
    return columns.reshape(x.shape[0], prod(columns.shape[1:4]), prod(counts))


@kernel(pd.fold)
def fold(x: Array, output_sizes: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Array:
    counts, pairs = _window_slices(output_sizes, kernel_sizes, strides, paddings, dilations)
    channels = x.shape[1] // prod(kernel_sizes)
    columns = x.reshape(x.shape[0], channels, *kernel_sizes, *counts)
    image = np.zeros((x.shape[0], channels, *output_sizes), x.dtype)
    for windows, pixels in pairs:
        image[pixels] += columns[windows]
    return image
