"""Pooling: windows, then a reduction."""

import math
from collections.abc import Callable
from typing import Literal

from ..core.dtypes import FLOAT64, FLOATS, INT32, lowest
from ..core.grad_op import shape_of
from ..core.handler import current
from ..core.op import Op, op
from ..core.params import Indices, Ints, Sizes
from ..core.tensor import Tensor
from ..core.traits import KeepsHalves, MovesData
from ..errors import need
from ..shapes.dims import Shape, typical
from .arithmetic import maximum
from .constraints import replaced, require_float, require_rank, require_shape
from .convolution import ImageLayout
from .indexing import from_front_only, index_select, put_along_axis, take_along_axis
from .logic import where
from .movement import channels_first, expand, in_format
from .ordering import argmax, is_largest
from .ranges import positions
from .reduction import magnitude
from .slicing import pad
from .sources import full
from .windows import PaddingAlgorithm, PlaneLayout, Slide, slides, windows

Cut = Callable[[Tensor, float], Tensor]  # (tensor, what lies outside it) -> [N, C, elements of a window, *counts]

MIN_SAVING = 1.75  # in elements read, from which on a second pass pays


def _adaptive_along(x: Tensor, axis: int, count: int, fill: float) -> Tensor:
    """`x` with two axes in place of one: the windows, and their elements.

    Window `i` of `count` runs from `floor(i * size / count)` to `ceil((i + 1) * size / count)`.
    """
    size = x.shape[axis]
    if count > 1:  # an empty axis has no element to stand in for those outside a window
        current().facts.require(1, "<=", size)
    if size // count * count == size:
        return x.reshape(replaced(x.shape, axis, count, size // count))
    width = (size + count - 1) // count + 1
    window = positions(count, 0, 2)
    places = window * size // count + positions(width)
    inside = places < ((window + 1) * size + count - 1) // count
    picked = index_select(x, where(inside, places, 0).reshape([-1]), axis)
    mask = inside.reshape([count, width, *[1] * (x.ndim - axis - 1)])
    return where(mask, picked.reshape(replaced(x.shape, axis, count, width)), fill)


def _need_counts(x: Tensor, counts: Ints) -> None:
    need(len(counts) == x.ndim - 2 and min(counts) > 0, "it needs a positive output size for each axis")


def _adaptive_windows(x: Tensor, counts: Ints, fill: float) -> Tensor:
    _need_counts(x, counts)
    for axis, count in reversed(list(enumerate(counts, 2))):
        x = _adaptive_along(x, axis, count, fill)
    x = x.transpose([0, 1, *range(3, x.ndim, 2), *range(2, x.ndim, 2)])
    return x.reshape([*x.shape[:2], math.prod(x.shape[2 : -len(counts)]), *counts])


def _adaptive_sums(x: Tensor, counts: Ints) -> Tensor:
    """An axis at a time, so that each has less to read than the one before."""
    for axis, count in enumerate(counts, 2):
        x = _adaptive_along(x, axis, count, 0).sum(axis + 1)
    return x


def _are_even(x: Tensor, counts: Ints) -> bool:
    """Whether adaptive windows are proven to be of one size, and so are a mere reshape."""
    _need_counts(x, counts)
    return all(size // count * count == size for size, count in zip(x.shape[2:], counts, strict=True))


def _adaptive_largest(x: Tensor, counts: Ints) -> tuple[Tensor, Tensor]:
    """The largest element of each window and its index in the image, an axis at a time. The lowest index wins a tie."""
    area = math.prod(x.shape[2:])
    rank = area - positions(area).reshape([1, 1, *x.shape[2:]])  # which is 0 outside a window
    pooled = [(axis, count) for axis, count in enumerate(counts, 2) if x.shape[axis] != count]
    for step, (axis, count) in enumerate(pooled):
        elements = _adaptive_along(x, axis, count, lowest(x.dtype))
        ranks = expand(_adaptive_along(rank, axis, count, 0), elements.shape)
        # Along the first axis, the first of the tied elements has the lowest index.
        keys = elements if step == 0 else where(is_largest(elements, axis + 1), ranks, 0)
        place = argmax(keys, axis + 1, keepdims=True)
        shape = replaced(elements.shape, axis + 1)
        x, rank = (take_along_axis(each, place, axis + 1).reshape(shape) for each in (elements, ranks))
    return x, area - rank


def _adaptive_mean(x: Tensor, counts: Ints) -> Tensor:
    if _are_even(x, counts):
        return _adaptive_windows(x, counts, 0).mean(2)
    return _adaptive_sums(x, counts) / _adaptive_sums(_ones(x), counts)


def cutter(moves: list[Slide] | None, counts: Ints, ceil_mode: bool) -> Cut:
    """Sliding windows, or without `moves` adaptive ones."""
    if moves is None:
        return lambda x, fill: _adaptive_windows(x, counts, fill)
    moves = [move._replace(after=move.after + (move.stride - 1) * ceil_mode) for move in moves]
    return lambda x, fill: windows(x, list(map(Slide.overhanging, moves, x.shape[2:])), fill)


def first_largest(x: Tensor, cut: Cut, moves: list[Slide] | None) -> tuple[Tensor, Tensor]:
    """The largest element of each window, and its place in the window. Of tied elements the first is taken."""
    elements = cut(x, lowest(x.dtype))
    place = argmax(elements, 2, keepdims=True)
    if moves and any(move.before != 0 for move in moves):  # padding must not win a tie with an element of -inf
        place = maximum(place, argmax(cut(_ones(x), 0), 2, keepdims=True))
    return take_along_axis(elements, place, 2).reshape(replaced(elements.shape, 2)), place


def _ones(x: Tensor) -> Tensor:
    return full([1, 1, *x.shape[2:]], 1, x.dtype)


def _sliding_mean(x: Tensor, moves: list[Slide], ceil_mode: bool, exclusive: bool) -> Tensor:
    cut = cutter(moves, (), ceil_mode)
    elements = cut(x, 0)
    overhangs = ceil_mode or moves != list(map(Slide.overhanging, moves, x.shape[2:]))
    if not overhangs and (not exclusive or all(move.before == 0 == move.after for move in moves)):
        return elements.mean(2)
    ones = _ones(x)
    if not exclusive:  # the padding counts, but not where a window hangs over it
        ones = pad(ones, [0, 0, 0, 0, *(width for move in moves for width in (move.before, move.after))], 1)
        cut = cutter([move._replace(before=0, after=0) for move in moves], (), ceil_mode)
    return elements.sum(2) / cut(ones, 0).sum(2)


def _typical_count(move: Slide, size: int) -> int:
    return max((size + typical(move.before + move.after) - move.reach) // move.stride + 1, 1)


def _in_passes(x: Tensor, moves: list[Slide], pool: Callable[[Tensor, list[Slide]], Tensor]) -> Tensor:
    """Pool a volume, or a plane whose windows overlap much, in several passes: 13 by 13 reads 26 elements, not 169.

    The last axis goes first, so that the first of tied maxima is still the first in row-major order.
    """
    sizes = [max(typical(size), 1) for size in x.shape[2:]]
    counts = list(map(_typical_count, moves, sizes))
    if math.prod(counts) == 1:
        return pool(x, moves)
    if len(moves) == 3:
        batch, channels, depth, *plane = x.shape
        x = _in_passes(x.reshape([batch, channels * depth, *plane]), moves[1:], pool)
        plane = x.shape[2:]
        x = pool(x.reshape([batch, channels, depth, math.prod(plane)]), [moves[0], Slide(1)])
        return x.reshape([*x.shape[:3], *plane])
    down, across = moves
    # For each column of the result:
    reads_in_one_pass = counts[0] * down.kernel * across.kernel
    reads_in_two_passes = sizes[0] * across.kernel + counts[0] * down.kernel
    if reads_in_one_pass >= MIN_SAVING * reads_in_two_passes:
        return pool(pool(x, [Slide(1), across]), [down, Slide(1)])
    return pool(x, moves)


def _pooling(rank: int) -> Op[Tensor]:
    def pool(
        x: Tensor,
        kernel_size: Ints,
        strides: Ints = (1,) * rank,
        paddings: Ints = (0,) * rank,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: ImageLayout = "NCHW",
        pooling_type: Literal["max", "avg"] = "max",
        global_pooling: bool = False,
        adaptive: bool = False,
        padding_algorithm: PaddingAlgorithm = "EXPLICIT",
    ) -> Tensor:
        """The maximum or the mean of each window. `exclusive` leaves the padding out of a mean.

        If `adaptive`, `kernel_size` is the size of the result. Of tied maxima, the first gets the gradient.
        """
        require_rank(x, rank + 2)
        x = channels_first(x, data_format)
        if adaptive or global_pooling:
            counts = (1,) * rank if global_pooling else kernel_size
            if pooling_type == "avg":
                return in_format(_adaptive_mean(x, counts), data_format)
            if _are_even(x, counts):
                return in_format(first_largest(x, cutter(None, counts, ceil_mode), None)[0], data_format)
            return in_format(_adaptive_largest(x, counts)[0], data_format)

        def pool_planes(x: Tensor, moves: list[Slide]) -> Tensor:
            if pooling_type == "avg":
                return _sliding_mean(x, moves, ceil_mode, exclusive)
            return first_largest(x, cutter(moves, (), ceil_mode), moves)[0]

        moves = slides(x.shape[2:], kernel_size, strides, paddings, (), padding_algorithm)
        if pooling_type == "avg" and x.dtype not in FLOATS:  # each pass would round
            return in_format(pool_planes(x, moves), data_format)
        return in_format(_in_passes(x, moves, pool_planes), data_format)

    return op(name=f"pd.pool{rank}d", saves=["x", "out"])(pool)


def _pooling_with_index(rank: int) -> Op[tuple[Tensor, Tensor]]:
    def pool(
        x: Tensor,
        kernel_size: Ints,
        strides: Ints = (1,) * rank,
        paddings: Ints = (0,) * rank,
        global_pooling: bool = False,
        adaptive: bool = False,
        ceil_mode: bool = False,
    ) -> tuple[Tensor, Tensor]:
        """The maximum of each window, and its int32 index in the flattened image."""
        require_rank(x, rank + 2)
        space: Shape = x.shape[2:]
        counts = (1,) * rank if global_pooling else kernel_size
        moves = None
        if not (adaptive or global_pooling):
            moves = slides(space, kernel_size, strides, paddings)
        elif not _are_even(x, counts):
            out, index = _adaptive_largest(x, counts)
            return out, index.astype(INT32)
        cut = cutter(moves, counts, ceil_mode)
        out, place = first_largest(x, cut, moves)
        indices = cut(positions(math.prod(space)).reshape([1, 1, *space]), 0)
        index = take_along_axis(expand(indices, [*x.shape[:2], *indices.shape[2:]]), place, 2)
        return out, index.reshape(out.shape).astype(INT32)

    return op(KeepsHalves, name=f"pd.max_pool{rank}d_with_index", saves=["x", "mask"], results=["out", "mask"])(pool)


pool2d = _pooling(2)
pool3d = _pooling(3)
max_pool2d_with_index = _pooling_with_index(2)
max_pool3d_with_index = _pooling_with_index(3)


def _unpooled(x: Tensor, indices: Tensor, space: Shape, kernel: Ints, strides: Ints, paddings: Ints) -> Tensor:
    require_shape(indices, x.shape)
    if not space:
        steps = zip(x.shape[2:], slides(x.shape[2:], kernel, strides, paddings), strict=True)
        space = tuple((size - 1) * move.stride + move.kernel - move.before - move.after for size, move in steps)
    need(len(space) == x.ndim - 2, f"output_size must hold {x.ndim - 2} sizes")
    space = current().facts.sizes(space)
    flat = [*x.shape[:2], math.prod(x.shape[2:])]
    zeros = full([*x.shape[:2], math.prod(space)], 0, x.dtype)
    image = put_along_axis(zeros, from_front_only(indices).reshape(flat), x.reshape(flat), 2)
    return image.reshape(x.shape[:2] + space)


@op(MovesData, saves=[shape_of("x"), "indices"])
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


@op(MovesData, saves=[shape_of("x"), "indices"])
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


@op(saves=["x", "out"])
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
    steps = None
    if not (adaptive or global_pooling):
        steps = slides(x.shape[2:], kernel_size, strides, paddings, (), padding_algorithm)
    cut = cutter(steps, (1, 1) if global_pooling else kernel_size, ceil_mode)
    elements = cut(x, 0)
    if norm_type == 1:
        return in_format(elements.sum(2), data_format)
    # In float64 for the range of the gradient, as in `vector_norm`.
    unit = magnitude(elements, (2,), 0).astype(FLOAT64)
    total = _power(elements.astype(FLOAT64) / unit, norm_type).sum(2)
    out = _power(total, 1 / norm_type) * unit.reshape(total.shape)
    return in_format(out.astype(x.dtype), data_format)


def _power(x: Tensor, exponent: float) -> Tensor:
    """`x ** exponent`, whose slope at 0 is 0 where it would be infinite."""
    if exponent >= 1:
        return x**exponent
    return where(x == 0, 0, where(x == 0, 1, x) ** exponent)
