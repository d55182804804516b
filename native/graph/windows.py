"""`unfold` and `fold`. Windows are a view, and a `fold` of a product is another convolution, so no columns are made."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product as combinations
from math import gcd, prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, BOOL, FLOAT32, FLOAT64, FLOATS, HALVES, INT64, widened
from ...dialects.core.params import Ints
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.pd.windows import Slide, plane_slides
from ...dialects.shapes.dims import Shape, static
from .builder import Factors, GraphBuilder, OneHot, lowers
from .casts import before_rounding, in_bfloat16, narrowest
from .depthwise import CHANNELS_FIRST, area_of, planes, reshaped_view
from .nodes import Constant, Depthwise, Gather, Load, Node, PaddingRepair, Scatter, Store
from .operands import Operand, Windows
from .products import add_product
from .splitting import split_between, with_axes_split
from .views import Buffer, Order, View, typical

MAX_PHASES = 9  # of a strided convolution's adjoint, each of which is a product
MIN_SPREAD_SIDE = 8  # of a plane


def _padded(shape: Shape, like: Node, paddings: Ints, order: Order) -> tuple[View, View]:
    """A buffer of zeros with room for the padding, and the image within it."""
    top, left, bottom, right = paddings
    whole = View.new((*shape[:2], shape[2] + top + bottom, shape[3] + left + right), like.dtype, order, fill=0)
    return whole, whole.narrowed(2, top, shape[2]).narrowed(3, left, shape[3])


def _unpadded(slides: Sequence[Slide]) -> list[Slide]:
    return [slide._replace(before=0, after=0) for slide in slides]


def _for_windows(builder: GraphBuilder, image: View, slides: Sequence[Slide]) -> View:
    """Where windows overlap, channels that come last are turned once, and not for each window."""
    are_last = image.order is not None and image.order[-1] == 1
    if are_last and area_of(slides) > prod(slide.stride for slide in slides):
        return planes(builder, image)
    return image


@lowers(pd.unfold)
def _unfold(
    builder: GraphBuilder, out: Tensor, x: Node, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Node:
    slides, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    image = _for_windows(builder, builder.view(x), slides)
    windows = Windows(image, slides, counts)
    if any(paddings):  # for any user but a product
        image, inside = _padded(x.shape, x, paddings, x.order)
        builder.store(x, inside)
    spread = Load.of(Windows(image, _unpadded(slides), counts).operand().view)
    builder.windows[spread] = windows
    return builder.reshape(spread, out.shape)


@lowers(pd.fold)
def _fold(
    builder: GraphBuilder, out: Tensor, x: Node, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Node:
    if (*kernel_sizes, *strides) == (1, 1, 1, 1) and not any(paddings):
        return builder.reshape(x, out.shape)
    slides, counts = plane_slides(out.shape[2:], kernel_sizes, strides, paddings, dilations)
    result = Windows(View.new(out.shape, out.dtype, CHANNELS_FIRST), slides, counts)
    if (factors := builder.factors.get(builder.before_reshape.get(x, x))) and _as_transposed_convolution(
        builder, factors, result
    ):
        return Load.of(result.image)
    columns = builder.before_reshape.get(x, x)
    is_pooling = out.dtype in FLOATS and columns.shape == (*out.shape[:2], area_of(slides), *counts)
    if is_pooling and (spread := _as_spread(builder, columns, result)):
        return spread
    image, inside = _padded(out.shape, x, paddings, None)
    windows = Windows(image, _unpadded(slides), counts).operand().view
    if is_pooling and (one_hot := builder.one_hots.get(columns)) and one_hot.axis == 2:
        _add_scatter(builder, one_hot, windows)
        return Load.of(inside)
    combine = pd.max if out.dtype == BOOL else pd.sum  # adding single bits would wrap around
    if split := split_between(columns.shape, windows.shape):
        terms = with_axes_split(builder, columns, split)
    else:
        terms = builder.reshape(x, windows.shape)
    builder.add(Store(windows.shape, out.dtype, [terms], windows, combine, widened(out.dtype)))
    return Load.of(inside)


def _as_spread(builder: GraphBuilder, columns: Node, result: Windows) -> Node | None:
    """Where all of a window gets one value, as in a mean's gradient, it is a transposed convolution with ones."""
    if not isinstance(columns, Load) or columns.view.strides[2] != 0 or columns.dtype in HALVES:
        return None
    image, slides, _ = result
    is_small = min(map(typical, image.shape[2:])) < MIN_SPREAD_SIDE
    if is_small or max(slide.stride for slide in slides) > 2:  # the depthwise kernel is slow there
        return None
    view = columns.view
    values = planes(builder, view._replace(shape=replaced(view.shape, 2), strides=replaced(view.strides, 2)))
    one = View.new((), columns.dtype, contents=np.ones(()))
    filter = one.broadcast((image.shape[1], *(slide.kernel for slide in slides)))
    out = View.new(image.shape, columns.dtype, values.order and CHANNELS_FIRST)
    builder.add(Depthwise(out.shape, columns.dtype, [], values, filter, out, slides, spreads=True))
    return Load.of(out)


def _add_scatter(builder: GraphBuilder, one_hot: OneHot, windows: View) -> None:
    """Where one element of each window gets a value, as in a maximum's gradient, only that one is visited."""
    down, across = static(*windows.shape[2:4])
    row, column = windows.strides[2:4]
    corners = windows._replace(shape=replaced(windows.shape, 3), strides=replaced(windows.strides, 3)).narrowed(2, 0, 1)
    taps = [i * row + j * column for i, j in combinations(range(down), range(across))]
    table = View(Buffer(INT64, len(taps), contents=np.array(taps, object)), (), ())
    shape = corners.shape
    offsets = builder.add(
        Gather(shape, INT64, [one_hot.indices], pd.put_along_axis, table.broadcast(shape), len(taps), 1)
    )
    dtype = windows.buffer.dtype
    builder.add(Scatter(shape, dtype, [one_hot.values, offsets], corners, pd.sum, widened(dtype), reach=taps[-1] + 1))


def _as_transposed_convolution(builder: GraphBuilder, factors: Factors, result: Windows) -> bool:
    """Add the `fold` of a product as a transposed convolution, and return whether it is one.

    Its product is `[groups, outputs, inputs * k].mT @ [N, groups, outputs, windows]`, where one group has no axis.
    """
    weights, cotangent, transpose_weights, transpose_cotangent = factors
    out, slides, counts = result
    if not transpose_weights or transpose_cotangent or weights.dtype not in (FLOAT32, FLOAT64):
        return False
    if len(cotangent.shape) not in (3, 4):
        return False
    images, *grouping, outputs, count = cotangent.shape
    channels = out.shape[1]
    groups = prod(grouping)
    if not isinstance(groups, int) or not groups or channels // groups * groups != channels:
        return False
    inputs = channels // groups
    if weights.shape != (*grouping, outputs, inputs * area_of(slides)):
        return False
    if (images, count) != (out.shape[0], prod(counts)):
        return False
    is_depthwise = inputs == 1 == outputs
    if not is_depthwise and prod(slide.stride for slide in slides) > MAX_PHASES:
        return False
    kernel = [slide.kernel for slide in slides]
    source = reshaped_view(builder, cotangent, (images, groups * outputs, *counts))
    dense_weights = builder.dense(weights)
    filter = View.dense(dense_weights, (groups, outputs, inputs, *kernel))
    if is_depthwise:
        filters = View.dense(dense_weights, (channels, *kernel))
        builder.add(
            Depthwise(out.shape, weights.dtype, [], planes(builder, source), filters, out, slides, spreads=True)
        )
    else:
        _add_phases(builder, _for_windows(builder, source, slides), filter.transposed((0, 2, 1, 3, 4)), result)
    repair = PaddingRepair(out.shape, weights.dtype, [], narrowest(builder, source), filter, out, slides)
    if (
        not is_depthwise
        and repair.source_image.buffer.dtype == BFLOAT16
        and (narrow := in_bfloat16(builder, filter.buffer))
    ):
        repair = replace(repair, filter=filter._replace(buffer=before_rounding(builder, narrow)), in_bfloat16=True)
    builder.add(repair)
    return True


def _taps(slide: Slide, phase: int) -> range:
    """The taps that reach the positions `phase`, `phase + stride`, ..."""
    reaching = [tap for tap in range(slide.kernel) if (phase + slide.before - tap * slide.dilation) % slide.stride == 0]
    if reaching:
        return range(reaching[0], slide.kernel, slide.stride // gcd(slide.stride, slide.dilation))
    return range(0)


def _add_phases(builder: GraphBuilder, source: View, filter: View, result: Windows) -> None:
    """Add a transposed convolution as one product for each remainder by the stride.

    The positions that have one remainder are a convolution of stride 1, with some of the taps.
    With 3 taps, stride 2 and padding 1, `out[2u] = w[1] g[u]` and `out[2u + 1] = w[0] g[u + 1] + w[2] g[u]`. The
    weights are read forwards, which is quicker to pack, and so the windows go backwards.
    Each product is `[groups, inputs, (outputs, kh, kw)] @ [N, groups, (outputs, kh, kw), (rows, columns)]`.
    """
    out, slides, _ = result
    groups, inputs, outputs = filter.shape[:3]
    all_phases = list(combinations(*(range(slide.stride) for slide in slides)))
    reached = [phases for phases in all_phases if all(map(_taps, slides, phases))]
    if reached != all_phases:
        builder.store(Constant(out.shape, out.buffer.dtype, [], 0), out)
    for phases in reached:
        weights = filter
        target = out
        moves = []
        for axis, (slide, phase) in enumerate(zip(slides, phases, strict=True), 2):
            taps = _taps(slide, phase)
            weights = weights.narrowed(axis + 1, taps[0], len(taps), taps.step)
            target = target.narrowed(
                axis, phase, (out.shape[axis] - phase + slide.stride - 1) // slide.stride, slide.stride
            )
            first = (phase + slide.before - taps[0] * slide.dilation) // slide.stride
            moves.append(Slide(len(taps), 1, -taps.step * slide.dilation // slide.stride, before=-first, after=1))
        columns = Windows(source, moves, target.shape[2:]).operand()
        add_product(
            builder,
            Operand(weights, (1, 1, 3)),
            columns.in_channel_groups(groups, outputs)._replace(ranks=(1, 1, 3, 2)),
            Operand.of(target).in_channel_groups(groups, inputs)._replace(ranks=(1, 1, 1, 2)),
        )
