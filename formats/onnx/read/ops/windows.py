"""Convolutions and pooling, over one, two or three axes of space."""

import math
from collections.abc import Callable, Sequence

from .....dialects import pd
from .....dialects.core.dtypes import INT64
from .....dialects.core.params import lift
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.constraints import require_equal, require_rank
from .....dialects.pd.indexing import put_at_places
from .....dialects.pd.normalization import per_channel
from .....dialects.pd.pooling import cutter, first_largest
from .....dialects.pd.ranges import positions
from .....dialects.pd.reduction import vector_norm
from .....dialects.pd.windows import Slide, windows
from .....dialects.shapes.dims import Dim, Shape, is_static, largest, static
from ..registry import Setting, reads
from ..settings import chosen, dims_in
from .indexing import gather
from .movement import padded

Ints = Sequence[int]


def _slides(space: Shape, kernel: Ints, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> list[Slide]:
    """How a window moves along each axis. `pads` holds all the widths before, and then all those after."""
    rank = len(space)
    need(1 <= rank <= 3, "it needs one, two or three axes of space")
    pads = pads or [0] * (2 * rank)
    columns = (kernel, strides or [1] * rank, dilations or [1] * rank, pads[:rank], pads[rank:])
    need(all(len(column) == rank for column in columns), f"its attributes do not fit {rank} axes of space")
    need(min(*columns[0], *columns[1], *columns[2]) > 0 <= min(pads), "a size is not positive, or a pad is negative")
    moves = list(map(Slide, *columns))
    if not chosen("auto_pad", auto_pad, {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}):
        return moves
    totals = [largest((n - 1) // m.stride * m.stride + m.reach - n, 0) for n, m in zip(space, moves, strict=True)]
    return [_shared(move, total, auto_pad == "SAME_UPPER") for move, total in zip(moves, totals, strict=True)]


def _shared(move: Slide, total: Dim, odd_one_after: bool) -> Slide:
    """The slide, with `total` elements of padding shared between its two sides."""
    if odd_one_after:
        return move._replace(before=total // 2, after=total - total // 2)
    return move._replace(before=total - total // 2, after=total // 2)


def _widths(moves: Sequence[Slide]) -> list[Dim]:
    return [width for move in moves for width in (move.before, move.after)]


def _on_planes(function: Callable[..., Tensor], moves: list[Slide], *tensors: Tensor) -> Tensor:
    """Call `function(moves, *tensors)`. Our ops take planes and volumes, so a line becomes a plane of one row."""
    if len(moves) > 1:
        return function(moves, *tensors)
    return pd.squeeze(function([Slide(1), *moves], *(pd.unsqueeze(x, 2) for x in tensors)), [2])


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    return x + per_channel(bias, x)


def _kernel_of(filter: Tensor, kernel_shape: Ints) -> Ints:
    if kernel_shape:
        return static(*map(require_equal, filter.shape[2:], kernel_shape))
    return static(*filter.shape[2:])


@reads("Conv")
def convolution(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Tensor:
    def convolve(moves: list[Slide], x: Tensor, filter: Tensor) -> Tensor:
        widths = _widths(moves)
        if not is_static(widths):
            x = pd.pad(x, [0, 0, 0, 0, *widths])
            widths = [0] * len(widths)
        op = pd.conv2d if len(moves) == 2 else pd.conv3d
        steps = [move.stride for move in moves]
        return op(x, filter, steps, widths, dilations=[move.dilation for move in moves], groups=group)

    if not kernel_shape and not is_static(filter.shape[2:]):
        need(not auto_pad.startswith("SAME"), f"{auto_pad} is not supported for a kernel of dynamic size")
        moves = _slides(x.shape[2:], [1] * (filter.ndim - 2), strides, dilations, pads, auto_pad)
        return _biased(_gathered_convolution(x, filter, moves, group), bias)
    moves = _slides(x.shape[2:], _kernel_of(filter, kernel_shape), strides, dilations, pads, auto_pad)
    return _biased(_on_planes(convolve, moves, x, filter), bias)


def _gathered_convolution(x: Tensor, filter: Tensor, moves: Sequence[Slide], groups: int) -> Tensor:
    """For a filter of dynamic size, as in the gradient of a filter. The windows are gathered, axis by axis."""
    batch, channels, *_ = x.shape
    require_equal(channels, filter.shape[1] * groups)
    x = pd.pad(x, [0, 0, 0, 0, *_widths(moves)])
    for axis in reversed(range(2, x.ndim)):
        move = moves[axis - 2]
        kernel = filter.shape[axis]
        count = (x.shape[axis] - move.dilation * (kernel - 1) - 1) // move.stride + 1
        places = positions(kernel, 0, 2) * move.dilation + positions(count) * move.stride
        x = gather(x, places, axis=axis)
    counts = x.shape[3::2]
    depth = math.prod(filter.shape[1:])
    columns = x.transpose([0, 1, *range(2, x.ndim, 2), *range(3, x.ndim, 2)])
    columns = columns.reshape([batch, groups, depth, math.prod(counts)])
    weights = filter.reshape([groups, filter.shape[0] // groups, depth])
    return (weights @ columns).reshape([batch, filter.shape[0], *counts])


@reads("ConvTranspose")
def transposed_convolution(
    x: Tensor,
    filter: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str,
    group: int,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Tensor:
    """The whole result is computed, and then cropped or padded to the size that is asked for."""

    def convolve(moves: list[Slide], x: Tensor, filter: Tensor) -> Tensor:
        op = pd.conv2d_transpose if len(moves) == 2 else pd.conv3d_transpose
        return op(x, filter, [move.stride for move in moves], groups=group, dilations=[m.dilation for m in moves])

    space = x.shape[2:]
    moves = _slides(space, _kernel_of(filter, kernel_shape), strides, dilations, pads, auto_pad)
    whole = _on_planes(convolve, moves, x, filter)
    extras = output_padding or [0] * len(space)
    wanted: Sequence[Dim] = output_shape[-len(space) :]
    if not wanted and auto_pad.startswith("SAME"):
        wanted = [size * move.stride for size, move in zip(space, moves, strict=True)]
    for axis, size in enumerate(wanted):
        total = whole.shape[2 + axis] + extras[axis] - size
        move = _shared(moves[axis], largest(total, 0), auto_pad == "SAME_UPPER")
        moves[axis] = move._replace(after=total - move.before)
    afters = [extra - move.after for extra, move in zip(extras, moves, strict=True)]
    return _biased(padded(whole, range(2, x.ndim), [-move.before for move in moves], afters), bias)


@reads("DeformConv")
def deformable_convolution(
    x: Tensor,
    filter: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints = (),
    strides: Ints = (1, 1),
    dilations: Ints = (1, 1),
    pads: Ints = (0, 0, 0, 0),
) -> Tensor:
    require_rank(x, 4)
    _kernel_of(filter, kernel_shape)
    x = padded(x, [2, 3], pads[:2], pads[2:])
    return _biased(pd.deformable_conv(x, offset, filter, mask, strides, [0, 0], dilations, offset_group, group), bias)


def _ceiled(moves: list[Slide], ceil_mode: int) -> list[Slide]:
    """With the further padding that rounds the count of windows up. None may start after the last element."""
    if not ceil_mode:
        return moves
    return [move._replace(after=min(*static(move.after + move.stride - 1), move.reach - 1)) for move in moves]


def _is_plain(moves: list[Slide]) -> bool:
    return is_static(_widths(moves)) and all(move.dilation == 1 for move in moves)


def _pooled(moves: list[Slide], x: Tensor, kind: str, *, exclusive: bool = True) -> Tensor:
    op = pd.pool2d if len(moves) == 2 else pd.pool3d
    kernel = [move.kernel for move in moves]
    return op(x, kernel, [move.stride for move in moves], _widths(moves), exclusive=exclusive, pooling_type=kind)


@reads("MaxPool")
def max_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    output_count: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Tensor]:
    """An index counts the elements of all of `x`, with the axes of space reversed if `storage_order`."""

    def largest_of(moves: list[Slide], x: Tensor) -> Tensor:
        if _is_plain(moves):
            return _pooled(moves, x, "max")
        return first_largest(x, cutter(moves, (), False), moves)[0]

    def index_of(moves: list[Slide], x: Tensor, indices: Tensor) -> Tensor:
        cut = cutter(moves, (), False)
        return pd.squeeze(pd.take_along_axis(cut(indices, 0), first_largest(x, cut, moves)[1], 2), [2])

    moves = _slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    moves = _ceiled(moves, ceil_mode and auto_pad == "NOTSET")
    out = _on_planes(largest_of, moves, x)
    if output_count == 1:
        return [out]
    order = list(range(x.ndim))
    if storage_order:
        order[2:] = reversed(order[2:])
    indices = positions(x.size).reshape([x.shape[axis] for axis in order]).transpose(order)
    return [out, _on_planes(index_of, moves, x, indices)]


@reads("AveragePool")
def average_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    count_include_pad: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Tensor:
    """Padding may count toward a mean, but what `ceil_mode` adds beyond it never does."""

    def average(moves: list[Slide], x: Tensor) -> Tensor:
        ceiled = _ceiled(moves, ceil_mode and auto_pad == "NOTSET")
        if _is_plain(moves) and (ceiled == moves or not count_include_pad):
            return _pooled(ceiled, x, "avg", exclusive=not count_include_pad)
        is_disputed = count_include_pad and ceiled != moves and any(move.dilation > 1 for move in moves)
        need(not is_disputed, "dilations with ceil_mode and count_include_pad are not supported: runtimes differ there")
        total = windows(x, ceiled).sum(2)
        counted = pd.full([1, 1, *x.shape[2:]], 1, x.dtype)
        if count_include_pad:
            afters = [min(*static(a.after, b.after)) if a != b else a.after for a, b in zip(moves, ceiled, strict=True)]
            counted = padded(counted, range(2, x.ndim), [move.before for move in moves], afters, value=lift(1))
            ceiled = [move._replace(before=0, after=move.after - n) for move, n in zip(ceiled, afters, strict=True)]
        return total / windows(counted, ceiled).sum(2)

    return _on_planes(average, _slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad), x)


@reads("LpPool")
def lp_pool(
    x: Tensor,
    *,
    auto_pad: str,
    kernel_shape: Ints,
    p: int,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    ceil_mode: int = 0,
) -> Tensor:
    moves = _slides(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad)
    moves = _ceiled(moves, ceil_mode and auto_pad == "NOTSET")
    return _on_planes(lambda moves, x: pd.p_norm(windows(x, moves), p, 2), moves, x)


def _space_axes(x: Tensor) -> tuple[int, ...]:
    need(x.ndim > 2, "it needs an axis of space")
    return tuple(range(2, x.ndim))


@reads("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_space_axes(x), keepdim=True)


@reads("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return pd.max(x, _space_axes(x), keepdim=True)


@reads("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    return vector_norm(x, p, _space_axes(x), keepdim=True)


@reads("MaxUnpool")
def max_unpool(
    x: Tensor, indices: Tensor, shape: Setting | None = None, *, kernel_shape: Ints, strides: Ints = (), pads: Ints = ()
) -> Tensor:
    """The indices count the elements of the result. Without `shape`, it is the smallest that pools to `x`."""
    if shape is None:
        steps = zip(x.shape[2:], _slides(x.shape[2:], kernel_shape, strides, (), pads, "NOTSET"), strict=True)
        dims = [*x.shape[:2], *((size - 1) * m.stride + m.kernel - m.before - m.after for size, m in steps)]
    else:
        dims = dims_in(shape)
    return put_at_places(pd.full(dims, 0, x.dtype), indices, x)


@reads("Col2Im")
def columns_to_image(
    columns: Tensor, image: Setting, block: Setting, *, strides: Ints = (), dilations: Ints = (), pads: Ints = ()
) -> Tensor:
    """Each element is added at its place in the flat, padded image. The block's shape need not be constant."""
    space = dims_in(image)
    kernel = dims_in(block)
    rank = len(space)
    pads = pads or [0] * (2 * rank)
    whole = [size + pads[axis] + pads[rank + axis] for axis, size in enumerate(space)]
    places = pd.full([], 0, INT64)
    for axis, (stride, dilation) in enumerate(zip(strides or [1] * rank, dilations or [1] * rank, strict=True)):
        count = (whole[axis] - dilation * (kernel[axis] - 1) - 1) // stride + 1
        offsets = positions(kernel[axis], axis, 2 * rank) * dilation + positions(count, rank + axis, 2 * rank) * stride
        places = places * whole[axis] + offsets
    batch = columns.shape[0]
    channels = columns.shape[1] // math.prod(kernel)
    zeros = pd.full([batch, channels, math.prod(whole)], 0, columns.dtype)
    out = pd.index_add(zeros, pd.flatten(places), columns.reshape([batch, channels, places.size]), 2)
    crops = [-width for width in pads]
    return padded(out.reshape([batch, channels, *whole]), range(2, 2 + rank), crops[:rank], crops[rank:])
