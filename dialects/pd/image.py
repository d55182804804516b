"""Ops on batches of images: borders, shuffles and sampling grids."""

import math
from typing import Literal

import numpy as np

from ..core.dtypes import FLOAT64
from ..core.grad_op import shape_of
from ..core.handler import current
from ..core.op import op
from ..core.params import Axis, Sizes
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, KeepsPrecision, MovesData
from ..errors import need
from ..shapes.dims import Dim, largest, static
from .arithmetic import clip
from .constraints import replaced, require_at_most, require_equal, require_float, require_rank, require_shape
from .indexing import index_select, take_along_axis
from .linalg import matmul
from .logic import where
from .movement import channels_first, concat, expand, in_format, stack
from .ordering import argmax
from .ranges import positions
from .slicing import narrow, pad
from .sources import full, size_tensor
from .windows import PlaneLayout


def _border_sources(size: Dim, before: Dim, after: Dim, mode: str) -> Tensor:
    """The element that each one of the padded axis copies."""
    require_at_most(1, size)
    place = positions(before + size + after) - before
    if mode == "reflect":
        require_at_most(before + 1, size)
        require_at_most(after + 1, size)
        return where(place < 0, -place, where(place < size, place, 2 * (size - 1) - place))
    if mode == "circular":
        return place % size
    return clip(place, 0, size_tensor(size - 1))


@op(MovesData, saves=[shape_of("x")])
def pad3d(
    x: Tensor,
    paddings: Sizes,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Literal["NCDHW", "NDHWC"] = "NCDHW",
) -> Tensor:
    """`x` with a border. `paddings` holds its widths at the left, right, top, bottom, front and back.

    A negative width crops that side. The other side's border still copies from the whole of `x`.
    """
    require_rank(x, 5)
    need(len(paddings) == 6, "paddings must hold six widths")
    facts = current().facts
    last = 3 if data_format.endswith("C") else 4
    for axis, before, after in zip(range(last, 0, -1), paddings[::2], paddings[1::2], strict=False):
        if mode == "constant":
            size = x.shape[axis]
            first = facts.larger(before, 0)
            second = facts.larger(after, 0)
            x = pad(x, [*[0, 0] * axis, first, second, *[0, 0] * (4 - axis)], pad_value)
            if (first, second) != (before, after):
                x = narrow(x, axis, first - before, *facts.sizes((before + size + after,)))
        elif (before, after) != (0, 0):
            x = index_select(x, _border_sources(x.shape[axis], before, after, mode), axis)
    return x


def _parts(size: Dim, divisor: int) -> Dim:
    need(divisor > 0, f"a factor or a number of groups must be positive, not {divisor}")
    require_equal(size, size // divisor * divisor)
    return size // divisor


@op(MovesData, saves=[shape_of("x")])
def pixel_shuffle(x: Tensor, upscale_factor: int = 1, data_format: PlaneLayout = "NCHW") -> Tensor:
    """Each run of `upscale_factor ** 2` channels becomes a square of pixels in one channel."""
    require_rank(x, 4)
    x = channels_first(x, data_format)
    side = upscale_factor
    batch, channels, height, width = x.shape
    channels = _parts(_parts(channels, side), side)
    blocks = x.reshape([batch, channels, side, side, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return in_format(blocks.reshape([batch, channels, height * side, width * side]), data_format)


@op(MovesData, saves=[shape_of("x")])
def pixel_unshuffle(x: Tensor, downscale_factor: int = 1, data_format: PlaneLayout = "NCHW") -> Tensor:
    """The inverse of `pixel_shuffle`."""
    require_rank(x, 4)
    x = channels_first(x, data_format)
    side = downscale_factor
    batch, channels = x.shape[:2]
    height = _parts(x.shape[2], side)
    width = _parts(x.shape[3], side)
    blocks = x.reshape([batch, channels, height, side, width, side]).transpose([0, 1, 3, 5, 2, 4])
    return in_format(blocks.reshape([batch, channels * side * side, height, width]), data_format)


@op(MovesData, saves=[])
def channel_shuffle(x: Tensor, groups: int, data_format: PlaneLayout = "NCHW") -> Tensor:
    """The channels, taken from each of `groups` in turn."""
    require_rank(x, 4)
    x = channels_first(x, data_format)
    grouped = x.reshape(replaced(x.shape, 1, groups, _parts(x.shape[1], groups)))
    return in_format(grouped.transpose([0, 2, 1, 3, 4]).reshape(x.shape), data_format)


@op(KeepsHalves, saves=["x", "out"])
def maxout(x: Tensor, groups: int, axis: Axis = 1) -> Tensor:
    """The largest of each run of `groups` channels. Of tied ones, the first gets the gradient."""
    count = _parts(x.shape[axis], groups)
    runs = x.reshape(replaced(x.shape, axis, count, groups))
    return take_along_axis(runs, argmax(runs, axis + 1, True), axis + 1).reshape(replaced(x.shape, axis, count))


@op(KeepsPrecision, saves=[shape_of("input")])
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


@op(MovesData, saves=[])
def shuffle_channel(x: Tensor, group: int = 1) -> Tensor:
    """The same as `channel_shuffle`."""
    return channel_shuffle(x, group)


@op(MovesData, saves=[])
def temporal_shift(x: Tensor, seg_num: int, shift_ratio: float = 0.25, data_format: PlaneLayout = "NCHW") -> Tensor:
    """In each clip of `seg_num` frames, a share of the channels comes from the frame before, and one from the next."""
    require_rank(x, 4)
    x = channels_first(x, data_format)
    (channels,) = static(x.shape[1])
    first, second = (int(np.float32(channels * count) * np.float32(shift_ratio)) for count in (1, 2))
    clips = pad(x.reshape([_parts(x.shape[0], seg_num), seg_num, *x.shape[1:]]), [0, 0, 1, 1, *[0] * 6])
    shifted = concat([clips[:, :-2, :first], clips[:, 2:, first:second], clips[:, 1:-1, second:]], 2)
    return in_format(shifted.reshape(x.shape), data_format)
