"""Ops that read an image at places which depend on data: within boxes, or at learnt offsets."""

import math
from typing import NamedTuple

from ..core.dtypes import FLOAT32, INT64
from ..core.handler import current
from ..core.op import op
from ..core.params import Indices, Ints
from ..core.tape import zeros_like
from ..core.tensor import Tensor
from ..core.traits import KeepsPrecision
from ..errors import need
from ..shapes.dims import Dim, largest, static
from . import reduction
from .arithmetic import clip, maximum, minimum
from .casts import share_data
from .constraints import require_equal, require_float, require_rank, require_shape
from .detection import image_of_each_box
from .diagonals import diagonal
from .indexing import index_select, take_along_axis
from .logic import where
from .movement import concat, move_axis
from .ordering import argmax
from .ranges import positions
from .resampling import Neighbour, linear_neighbours, sampled
from .sources import full, size_tensor
from .unary import ceil, floor, sign, trunc
from .windows import Slide, slides


def _most(counts: Tensor) -> Dim:
    """The largest of some counts, as a size of at least 1."""
    return largest(current().elements(reduction.max(counts))[0], 1)


def _sides(x: Tensor, boxes: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Down and then across, where each box starts and ends, as `[boxes, 1, 1]`. Boxes get no gradient."""
    require_rank(x, 4)
    require_float(x)
    require_rank(boxes, 2)
    require_equal(boxes.shape[1], 4)
    corners = share_data(boxes).astype(x.dtype)[:, :, None, None]
    return [(corners[:, 1], corners[:, 3]), (corners[:, 0], corners[:, 2])]


class _Taps(NamedTuple):
    """Along one axis, the pixels that each bin of each box reads, as `[boxes, bins, taps]`, and their weights."""

    pixels: Tensor
    weights: Tensor


def _gathered(x: Tensor, boxes_num: Tensor | None, down: _Taps, across: _Taps) -> tuple[Tensor, Tensor]:
    """The values `[bins of all boxes, taps, C]` of all pairs of taps, and their weights, with 1 for the channels."""
    batch, channels, height, width = x.shape
    count = down.pixels.shape[0]
    if boxes_num is None:
        require_equal(batch, 1)
        image = full([count], 0, INT64)
    else:
        image = image_of_each_box(boxes_num, count)
    rows = image[:, None, None] * height + _within(down.pixels, height)
    places = rows[:, :, None, :, None] * width + _within(across.pixels, width)[:, None, :, None, :]
    weights = down.weights[:, :, None, :, None] * across.weights[:, None, :, None, :]
    shape = [math.prod(places.shape[:3]), math.prod(places.shape[3:])]
    table = move_axis(x, 1, -1).reshape([batch * height * width, channels])
    return index_select(table, places.reshape([places.size])).reshape([*shape, channels]), weights.reshape([*shape, 1])


def _as_images(bins: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    return move_axis(bins.reshape([boxes.shape[0], height, width, bins.shape[-1]]), -1, 1)


def _within(pixels: Tensor, size: Dim) -> Tensor:
    return clip(pixels, 0, size_tensor(size - 1))


def _sample_taps(start: Tensor, length: Tensor, bins: int, size: Dim, sampling_ratio: int) -> _Taps:
    """Evenly spaced samples in each bin, each between two pixels. Their weights sum to 1."""
    step = length / bins
    if sampling_ratio > 0:
        samples = full(step.shape, sampling_ratio, step.dtype)
        most = sampling_ratio
    else:
        samples = ceil(step)
        most = _most(samples.astype(INT64))
    sample = positions(most).astype(step.dtype)
    place = start + (positions(bins, 0, 2).astype(step.dtype) + (sample + 0.5) / maximum(samples, 1)) * step
    share = where((sample < samples) & (place >= -1) & (place <= size), 1 / maximum(samples, 1), 0)
    place = minimum(maximum(place, 0), size - 1)
    below = floor(place)
    pixels = concat([below, below + 1], -1).astype(INT64)
    return _Taps(pixels, concat([share * (1 - (place - below)), share * (place - below)], -1))


@op(KeepsPrecision)
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Indices | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Tensor:
    """The mean of bilinear samples in each bin of each box, as `[boxes, C, pooled_height, pooled_width]`.

    Unless `sampling_ratio` gives their count, there is about one for each pixel. `aligned` moves boxes by half a pixel.
    """
    taps: list[_Taps] = []
    for (start, end), bins, size in zip(_sides(x, boxes), (pooled_height, pooled_width), x.shape[2:], strict=True):
        length = end * spatial_scale - start * spatial_scale
        first = start * spatial_scale
        if aligned:
            first = first - 0.5
        else:
            length = maximum(length, 1)
        taps.append(_sample_taps(first, length, bins, size, sampling_ratio))
    values, weights = _gathered(x, boxes_num, *taps)
    return _as_images((values * weights).sum(1), boxes, pooled_height, pooled_width)


def _bin_taps(start: Tensor, step: Tensor, bins: int, size: Dim, offset: Tensor | float = 0) -> _Taps:
    """Every whole pixel that a bin touches, with the weight 1."""
    place = positions(bins, 0, 2).astype(step.dtype)
    first, end = (
        clip((edge + offset).astype(INT64), 0, size_tensor(size))
        for edge in (floor(place * step + start), ceil((place + 1) * step + start))
    )
    pixels = first + positions(_most(end - first))
    return _Taps(pixels, (pixels < end).astype(step.dtype))


def _rounded(x: Tensor) -> Tensor:
    """As C rounds: halves go away from 0."""
    return trunc(x + sign(x) * 0.5)


@op
def roi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Indices | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    """The largest pixel in each bin of each box, or 0 for an empty bin. Of tied ones, the first gets the gradient."""
    taps: list[_Taps] = []
    for (start, end), bins, size in zip(_sides(x, boxes), (pooled_height, pooled_width), x.shape[2:], strict=True):
        start = _rounded(start * spatial_scale)
        end = _rounded(end * spatial_scale)
        step = maximum(end - start + 1, 1).astype(FLOAT32) / bins  # in float32 as in Paddle, which decides the edges
        taps.append(_bin_taps(zeros_like(step), step, bins, size, start.astype(FLOAT32)))
    values, weights = _gathered(x, boxes_num, *taps)
    best = argmax(where(weights > 0, values, -math.inf), 1, keepdims=True)
    return _as_images(take_along_axis(where(weights > 0, values, 0), best, 1), boxes, pooled_height, pooled_width)


@op
def psroi_pool(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Indices | None = None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    output_channels: int = 1,
    spatial_scale: float = 1.0,
) -> Tensor:
    """The mean of each bin of each box, where every bin has `output_channels` channels of `x` to itself."""
    taps: list[_Taps] = []
    for (start, end), bins, size in zip(_sides(x, boxes), (pooled_height, pooled_width), x.shape[2:], strict=True):
        start = _rounded(start) * spatial_scale
        end = (_rounded(end) + 1) * spatial_scale
        taps.append(_bin_taps(start, maximum(end - start, 0.1) / bins, bins, size))
    require_equal(x.shape[1], output_channels * pooled_height * pooled_width)
    values, weights = _gathered(x, boxes_num, *taps)
    means = where(weights > 0, values, 0).sum(1) / maximum(weights.sum(1), 1)
    count = boxes.shape[0]
    bins = pooled_height * pooled_width
    own = diagonal(means.reshape([count, bins, output_channels, bins]), 0, 1, 3)
    return own.reshape([count, output_channels, pooled_height, pooled_width])


@op
def deformable_conv(
    x: Tensor,
    offset: Tensor,
    filter: Tensor,
    mask: Tensor | None = None,
    strides: Ints = (1, 1),
    paddings: Ints = (0, 0),
    dilations: Ints = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
    im2col_step: int = 1,
) -> Tensor:
    """A convolution whose every tap is moved by `offset`, read bilinearly with zeros outside, and weighed by `mask`.

    `offset` is `[N, deformable_groups * taps * 2, rows, columns]`, with each tap's move down before its move across.
    """
    require_rank(x, 4)
    require_rank(filter, 4)
    need(groups > 0 and deformable_groups > 0, "groups and deformable_groups must be positive")
    batch, channels, height, width = x.shape
    kernel = static(*filter.shape[2:])
    moves = slides(x.shape[2:], kernel, strides, paddings, dilations)
    counts = list(map(Slide.windows, moves, x.shape[2:]))
    require_equal(channels, filter.shape[1] * groups)
    require_shape(offset, [batch, deformable_groups * math.prod(kernel) * 2, *counts])
    images = batch * deformable_groups
    offsets = offset.reshape([images, *kernel, 2, *counts])
    points = math.prod([*kernel, *counts])
    neighbours: list[list[Neighbour]] = []
    for axis, move in enumerate(moves):
        usual = positions(move.kernel, axis, 4) * move.dilation + positions(counts[axis], axis + 2, 4) * move.stride
        place = offsets[..., axis, :, :] + (usual - move.before).astype(x.dtype)
        neighbours.append(linear_neighbours(place.reshape([images, points])))
    values = sampled(x.reshape([images, channels // deformable_groups, height, width]), neighbours)
    if mask is not None:
        values = values * mask.reshape([images, points, 1])
    columns = move_axis(values, -1, 1)
    depth = math.prod(filter.shape[1:])
    products = filter.reshape([groups, filter.shape[0] // groups, depth]) @ columns.reshape(
        [batch, groups, depth, math.prod(counts)]
    )
    return products.reshape([batch, filter.shape[0], *counts])
