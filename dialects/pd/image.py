"""Ops on batches of images: borders, shuffles, unpooling and sampling grids."""

import math
from typing import Literal

from ..context import current
from ..dims import Dim, Shape, largest
from ..dtypes import FLOAT64
from ..errors import need
from ..params import Axis, Indices, Ints, Sizes
from ..schema import op
from ..tensor import Tensor
from .arithmetic import clip
from .constraints import replaced, require_at_most, require_equal, require_float, require_rank, require_shape
from .indexing import from_front_only, index_select, put_along_axis, take_along_axis
from .linalg import matmul
from .logic import where
from .movement import channels_first, expand, in_format, moves, stack
from .ordering import argmax
from .pooling import cutter, pool2d
from .reduction import magnitude
from .slicing import pad
from .sources import full, positions, size_tensor
from .windows import PaddingAlgorithm, slides

PlaneLayout = Literal["NCHW", "NHWC"]


def _border_sources(size: Dim, before: Dim, after: Dim, mode: str) -> Tensor:
    """The element that each one of the padded axis copies."""
    require_at_most(1, size)
    place = positions(before + size + after) - before
    if mode == "reflect":
        require_at_most(before + 1, size)
        require_at_most(after + 1, size)
        return where(place < 0, -place, where(place < size, place, 2 * (size - 1) - place))
    return place % size if mode == "circular" else clip(place, 0, size_tensor(size - 1))


@op(grad="shape(x)", widens=False)
def pad3d(
    x: Tensor,
    paddings: Sizes,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    """`x` with a border. `paddings` holds its widths at the left, right, top, bottom, front and back."""
    require_rank(x, 5)
    need(len(paddings) == 6, "paddings must hold six widths")
    paddings = current().facts.sizes(paddings)
    last = 3 if data_format.endswith("C") else 4
    for axis, before, after in zip(range(last, 0, -1), paddings[::2], paddings[1::2], strict=False):
        if mode == "constant":
            x = pad(x, [*[0, 0] * axis, before, after, *[0, 0] * (4 - axis)], pad_value)
        elif (before, after) != (0, 0):
            x = index_select(x, _border_sources(x.shape[axis], before, after, mode), axis)
    return x


def _parts(size: Dim, divisor: int) -> Dim:
    need(divisor > 0, f"a factor or a number of groups must be positive, not {divisor}")
    require_equal(size, size // divisor * divisor)
    return size // divisor


@moves(grad="shape(x)")
def pixel_shuffle(x: Tensor, upscale_factor: int = 1, data_format: PlaneLayout = "NCHW") -> Tensor:
    """Each run of `upscale_factor ** 2` channels becomes a square of pixels in one channel."""
    require_rank(x, 4)
    x, side = channels_first(x, data_format), upscale_factor
    batch, channels, height, width = x.shape
    channels = _parts(_parts(channels, side), side)
    blocks = x.reshape([batch, channels, side, side, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return in_format(blocks.reshape([batch, channels, height * side, width * side]), data_format)


@moves(grad="shape(x)")
def pixel_unshuffle(x: Tensor, downscale_factor: int = 1, data_format: PlaneLayout = "NCHW") -> Tensor:
    """The inverse of `pixel_shuffle`."""
    require_rank(x, 4)
    x, side = channels_first(x, data_format), downscale_factor
    batch, channels, height, width = *x.shape[:2], _parts(x.shape[2], side), _parts(x.shape[3], side)
    blocks = x.reshape([batch, channels, height, side, width, side]).transpose([0, 1, 3, 5, 2, 4])
    return in_format(blocks.reshape([batch, channels * side * side, height, width]), data_format)


@moves(grad="")
def channel_shuffle(x: Tensor, groups: int, data_format: PlaneLayout = "NCHW") -> Tensor:
    """The channels, taken from each of `groups` in turn."""
    require_rank(x, 4)
    x = channels_first(x, data_format)
    grouped = x.reshape(replaced(x.shape, 1, groups, _parts(x.shape[1], groups)))
    return in_format(grouped.transpose([0, 2, 1, 3, 4]).reshape(x.shape), data_format)


@moves(grad="x, out")
def maxout(x: Tensor, groups: int, axis: Axis = 1) -> Tensor:
    """The largest of each run of `groups` channels. Of tied ones, the first gets the gradient."""
    count = _parts(x.shape[axis], groups)
    runs = x.reshape(replaced(x.shape, axis, count, groups))
    return take_along_axis(runs, argmax(runs, axis + 1, True), axis + 1).reshape(replaced(x.shape, axis, count))


def _unpooled(x: Tensor, indices: Tensor, space: Shape, kernel: Ints, strides: Ints, paddings: Ints) -> Tensor:
    require_shape(indices, x.shape)
    if not space:
        steps = zip(x.shape[2:], slides(x.shape[2:], kernel, strides, paddings), strict=True)
        space = tuple((size - 1) * move.stride + move.kernel - move.before - move.after for size, move in steps)
    need(len(space) == x.ndim - 2, f"output_size must hold {x.ndim - 2} sizes")
    space, flat = current().facts.sizes(space), [*x.shape[:2], math.prod(x.shape[2:])]
    zeros = full([*x.shape[:2], math.prod(space)], 0, x.dtype)
    return put_along_axis(zeros, from_front_only(indices).reshape(flat), x.reshape(flat), 2).reshape(
        x.shape[:2] + space
    )


@moves(grad="shape(x), indices")
def unpool(
    x: Tensor,
    indices: Indices,
    ksize: Ints,
    strides: Ints = (1, 1),
    padding: Ints = (0, 0),
    output_size: Sizes = (),
    data_format: Literal["NCHW"] = "NCHW",
) -> Tensor:
    """Zeros, with each of `x` at its index in the flattened image. Of repeated indices the last wins.

    Without `output_size`, the image is the smallest that pools to the shape of `x`.
    """
    require_rank(x, 4)
    return _unpooled(x, indices, output_size, ksize, strides, padding)


@moves(grad="shape(x), indices")
def unpool3d(
    x: Tensor,
    indices: Indices,
    ksize: Ints,
    strides: Ints = (1, 1, 1),
    paddings: Ints = (0, 0, 0),
    output_size: Sizes = (),
    data_format: Literal["NCDHW"] = "NCDHW",
) -> Tensor:
    """`unpool` for volumes."""
    require_rank(x, 5)
    return _unpooled(x, indices, output_size, ksize, strides, paddings)


@op(grad="x, out")
def lp_pool2d(
    x: Tensor,
    kernel_size: Ints,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: PlaneLayout = "NCHW",
    pooling_type: Literal["lp"] = "lp",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    norm_type: float = 2.0,
) -> Tensor:
    """`sum(x ** p) ** (1 / p)` over each window, where `p` is `norm_type`; for infinity, the maximum.

    No absolute value is taken. The gradient is 0 where the sum is. `exclusive` has no effect.
    """
    require_rank(x, 4)
    require_float(x)
    need(norm_type > 0, "norm_type must be positive")
    if norm_type == math.inf:
        options = (ceil_mode, exclusive, data_format, "max", global_pooling, adaptive, padding_algorithm)
        return pool2d(x, kernel_size, strides, paddings, *options)
    x = channels_first(x, data_format)
    sliding = not (adaptive or global_pooling)
    steps = slides(x.shape[2:], kernel_size, strides, paddings, (), padding_algorithm) if sliding else None
    cut = cutter(steps, (1, 1) if global_pooling else kernel_size, ceil_mode)
    elements = cut(x, 0)
    if norm_type == 1:
        return in_format(elements.sum(2), data_format)
    unit = magnitude(elements, (2,), 0)
    total = _power(elements / unit, norm_type).sum(2)
    return in_format(_power(total, 1 / norm_type) * unit.reshape(total.shape), data_format)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, whose slope at 0 is 0 where it would be infinite."""
    return x**exponent if exponent >= 1 else where(x == 0, 0, where(x == 0, 1, x) ** exponent)


@op(grad="shape(input)")
def affine_grid(input: Tensor, output_shape: Sizes, align_corners: bool = True) -> Tensor:
    """The grid with which `grid_sample` applies a batch of affine maps, each 2 by 3 or 3 by 4.

    `output_shape` is that of the sampled images, `[N, C, *space]`. An axis of one pixel has the coordinate 0.
    """
    need(len(output_shape) in (4, 5), "output_shape must hold four or five sizes")
    require_float(input)
    space = current().facts.sizes(output_shape[2:])
    rank = len(space)
    require_rank(input, 3)
    batch, *_ = require_shape(input, (input.shape[0], rank, rank + 1))
    centres = [
        (2 * positions(size, axis, rank) + 1 - size).astype(FLOAT64) / largest(size - align_corners, 1)
        for axis, size in enumerate(space)
    ]
    points = stack([*(expand(c.astype(input.dtype), space) for c in centres[::-1]), full(space, 1, input.dtype)], -1)
    return matmul(points.reshape([math.prod(space), rank + 1]), input, transpose_y=True).reshape([batch, *space, rank])
