"""Primitives that rearrange elements, windows included."""

from math import prod
from types import EllipsisType

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ...dialects.core.handler import ResultType
from ...dialects.shapes.dims import static
from .registry import Ints, kernel

Index = tuple[EllipsisType | int | slice, ...]


@kernel(pd.reshape)
def reshape(out: ResultType, x: Array) -> Array:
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


def _along_axis(
    size: int, kernel: int, stride: int, before: int, after: int, dilation: int
) -> tuple[int, list[tuple[slice, slice]]]:
    """The count of windows, and for each element of the kernel the windows in which it meets a pixel, and those pixels.

    With 4 pixels, a kernel of 3 and a padding of 1, the first element meets pixels 0 to 2, in windows 1 to 3.
    """
    count = (size + before + after - dilation * (kernel - 1) - 1) // stride + 1
    pairs: list[tuple[slice, slice]] = []
    for offset in range(-before, kernel * dilation - before, dilation):
        first = max(0, -(offset // stride))
        end = max(first, min(count, (size - 1 - offset) // stride + 1))
        pairs.append((slice(first, end), slice(offset + first * stride, offset + end * stride, stride)))
    return count, pairs


def _window_slices(
    size: Ints, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> tuple[list[int], list[tuple[Index, Index]]]:
    """`_along_axis` for both axes, with indices into `[..., kh, kw, rows, columns]` and into the image."""
    (rows, down), (columns, across) = map(
        _along_axis, size, kernel_sizes, strides, paddings[:2], paddings[2:], dilations
    )
    return [rows, columns], [
        ((..., i, j, window_rows, window_columns), (..., pixel_rows, pixel_columns))
        for i, (window_rows, pixel_rows) in enumerate(down)
        for j, (window_columns, pixel_columns) in enumerate(across)
    ]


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
