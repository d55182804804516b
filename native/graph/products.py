"""Products and windows. A convolution arrives as `unfold` and `matmul`, and its input's gradient as a `fold`.

No columns are made. A product reads the windows where they lie, and a `fold` of a product is another convolution.
"""

from collections.abc import Sequence
from itertools import product as combinations
from math import gcd, prod
from typing import Literal

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, widened
from ...dialects.core.params import Ints, Sizes
from ...dialects.core.tensor import Tensor
from ...dialects.pd.windows import Slide, plane_slides
from ...dialects.shapes.dims import Shape, bounds, static
from .lowering import Factors, Lowering, lowers
from .nodes import Constant, Convolution, Depthwise, Load, Node, Product, Store
from .operands import Operand, Windows
from .views import Order, View

CHANNELS_FIRST = (1, 0, 2, 3)  # each channel is then one stretch of memory, and one row of a product
FEWEST_CHANNELS = 16  # with which Winograd's method could pay
MOST_PHASES = 9  # of a strided convolution's adjoint, each of which is a product


@lowers(pd.matmul)
def _matmul(low: Lowering, out: Tensor, x: Node, y: Node, transpose_x: bool, transpose_y: bool) -> Node:
    dtype = widened(out.dtype) if out.dtype in FLOATS else INT64
    factors = Factors(low.cast(x, dtype), low.cast(y, dtype), transpose_x, transpose_y)
    # A batch axis that only y has joins the columns, so it goes beside them.
    x_batch = (1,) * (out.ndim - len(x.shape)) + x.shape[:-2]
    of_columns = [axis for axis, size in enumerate(x_batch) if size == 1]
    others = [axis for axis in range(out.ndim - 1) if axis not in of_columns]
    result = multiply(low, factors, View.new(out.shape, dtype, (*others, *of_columns, out.ndim - 1)))
    low.factors[result] = factors
    return low.cast(result, out.dtype)


def multiply(low: Lowering, factors: Factors, out: View) -> Node:
    """Writes the product to `out`, summed to its shape."""
    if not (_depthwise(low, factors, out) or _depthwise_filter_gradient(low, factors, out)):
        x, y = _operand(low, factors.x), _operand(low, factors.y)
        x, y = x.mT if factors.transpose_x else x, y.mT if factors.transpose_y else y
        _add_product(low, x, y, Operand.of(out)).convolution = _as_convolution(low, factors, x.view, y, out)
    return Load.of(out)


def _add_product(low: Lowering, x: Operand, y: Operand, out: Operand) -> Product:
    rank = max(len(x.ranks), len(y.ranks))
    x, y, out = x.with_rank(rank), y.with_rank(rank), out.with_rank(rank)
    return low.add(Product(out.view.shape, out.view.buffer.dtype, [], x, y, out))


def _as_convolution(low: Lowering, factors: Factors, x: View, y: Operand, out: View) -> Convolution | None:
    """`[K, C * 9] @ [N, C * 9, windows]`, or `[N, K, windows] @ [N, C * 9, windows].mT` summed over N."""
    windows = low.windows.get(low.before_reshape.get(factors.y, factors.y))
    if not windows or y.image is None or factors.transpose_x or not _is_three_by_three(windows.slides):
        return None
    (images, channels, *_), count = windows.image.shape, prod(windows.counts)
    outputs, (filter, result) = factors.x.shape[-2], (out, x) if factors.transpose_y else (x, out)
    if factors.y.shape != (images, channels * 9, count) or prod(filter.shape) != outputs * channels * 9:
        return None
    if (out.shape if not factors.transpose_y else factors.x.shape) != (images, outputs, count):
        return None
    top, left = static(*(slide.before for slide in windows.slides))
    views = (
        windows.image,
        filter.reshaped((outputs, channels, 3, 3)),
        result.reshaped((images, outputs, *windows.counts)),
    )
    return _convolution("filter" if factors.transpose_y else "result", *views, (top, left))


def _is_three_by_three(slides: Sequence[Slide]) -> bool:
    return all((slide.kernel, slide.stride, slide.dilation) == (3, 1, 1) for slide in slides)


def _convolution(
    gives: Literal["result", "input", "filter"],
    image: View,
    filter: View | None,
    result: View | None,
    padding: tuple[int, int],
) -> Convolution | None:
    if not filter or not result or not filter.is_dense or image.buffer.dtype != FLOAT32 or min(padding) < 0:
        return None
    is_thin = any(bounds(size)[1] < FEWEST_CHANNELS for size in filter.shape[:2])
    return (
        Convolution(gives, image, filter, result, padding)
        if image.strides[-1] == result.strides[-1] == 1 and not is_thin
        else None
    )


def _operand(low: Lowering, node: Node) -> Operand:
    """From before any reshape that would copy it."""
    if node in low.before_reshape:
        original = low.before_reshape[node]
        if original in low.windows:
            whole = low.windows[original].operand()
        elif low.view(original).buffer is not low.view(node).buffer:
            whole = Operand.of(low.view(original))
        else:
            return Operand.of(low.view(node))
        if grouped := whole.grouped(node.shape):
            return grouped
    return Operand.of(low.view(node))


def _planes(low: Lowering, view: View) -> View:
    """Images whose rows are dense."""
    return view if view.strides[-1] == 1 else low.copy(Load.of(view), CHANNELS_FIRST)


def _windows_of_each_channel(low: Lowering, columns: Node) -> Windows | None:
    """If `columns` is `[N, C, elements of a window, windows]`."""
    windows = low.windows.get(low.before_reshape.get(columns, columns))
    if windows and columns.shape == (*windows.image.shape[:2], _area(windows.slides), prod(windows.counts)):
        return windows if columns.dtype in FLOATS else None
    return None


def _area(slides: Sequence[Slide]) -> int:
    return prod(slide.kernel for slide in slides)


def _reshaped(low: Lowering, node: Node, shape: Shape) -> View:
    return low.view(low.reshape(node, shape))


def _filter_shape(windows: Windows) -> Shape:
    return windows.image.shape[1], *(slide.kernel for slide in windows.slides)


def _depthwise(low: Lowering, factors: Factors, out: View) -> bool:
    """`[C, 1, k] @ [N, C, k, windows]`."""
    weights, columns, *transposes = factors
    if any(transposes) or not (windows := _windows_of_each_channel(low, columns)):
        return False
    images, channels, area, count = columns.shape
    y = out.reshaped((images, channels, *windows.counts))
    if (
        weights.shape != (channels, 1, area)
        or out.shape != (images, channels, 1, count)
        or not y
        or out.strides[-1] != 1
    ):
        return False
    filter = _reshaped(low, weights, _filter_shape(windows))
    low.add(Depthwise(y.shape, weights.dtype, [], _planes(low, windows.image), filter, y, windows.slides))
    return True


def _depthwise_filter_gradient(low: Lowering, factors: Factors, out: View) -> bool:
    """`[N, C, 1, windows] @ [N, C, k, windows].mT`, summed over N."""
    cotangent, columns, *transposes = factors
    if transposes != [False, True] or not (windows := _windows_of_each_channel(low, columns)):
        return False
    images, channels, area, count = columns.shape
    if cotangent.shape != (images, channels, 1, count) or out.shape not in (
        (channels, 1, area),
        (1, channels, 1, area),
    ):
        return False
    filter = out.reshaped(_filter_shape(windows))
    assert filter
    x, y = _planes(low, windows.image), _planes(low, _reshaped(low, cotangent, (images, channels, *windows.counts)))
    low.add(Depthwise(y.shape, columns.dtype, [], x, filter, y, windows.slides, gives_filter=True))
    return True


def _padded(shape: Shape, like: Node, paddings: Ints, order: Order) -> tuple[View, View]:
    """A buffer of zeros with room for the padding, and the image within it."""
    top, left, bottom, right = paddings
    whole = View.new((*shape[:2], shape[2] + top + bottom, shape[3] + left + right), like.dtype, order, fill=0)
    return whole, whole.narrowed(2, top, shape[2]).narrowed(3, left, shape[3])


def _unpadded(slides: Sequence[Slide]) -> list[Slide]:
    return [slide._replace(before=0, after=0) for slide in slides]


@lowers(pd.unfold)
def _unfold(
    low: Lowering, out: Tensor, x: Node, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Node:
    slides, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    image = low.view(x)
    windows = Windows(image, slides, counts)
    if any(paddings):  # for any user but a product
        image, inside = _padded(x.shape, x, paddings, x.order)
        low.store(x, inside)
    spread = Load.of(Windows(image, _unpadded(slides), counts).operand().view)
    low.windows[spread] = windows
    return low.reshape(spread, out.shape)


@lowers(pd.fold)
def _fold(
    low: Lowering,
    out: Tensor,
    x: Node,
    output_sizes: Sizes,
    kernel_sizes: Ints,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
) -> Node:
    if (*kernel_sizes, *strides) == (1, 1, 1, 1) and not any(paddings):
        return low.reshape(x, out.shape)
    slides, counts = plane_slides(out.shape[2:], kernel_sizes, strides, paddings, dilations)
    result = Windows(View.new(out.shape, out.dtype, CHANNELS_FIRST), slides, counts)
    if (factors := low.factors.get(low.before_reshape.get(x, x))) and _adjoint_convolution(low, factors, result):
        return Load.of(result.image)
    image, inside = _padded(out.shape, x, paddings, None)
    windows = Windows(image, _unpadded(slides), counts).operand().view
    combine = pd.max if out.dtype == BOOL else pd.sum  # adding single bits would wrap around
    low.add(Store(windows.shape, out.dtype, [low.reshape(x, windows.shape)], windows, combine, widened(out.dtype)))
    return Load.of(inside)


def _adjoint_convolution(low: Lowering, factors: Factors, result: Windows) -> bool:
    """`fold` of `[groups, outputs, inputs * k].mT @ [N, groups, outputs, windows]`, where one group has no axis."""
    (weights, cotangent, transpose_weights, transpose_cotangent), (out, slides, counts) = factors, result
    *grouping, outputs, count = cotangent.shape[1:] if len(cotangent.shape) > 2 else (0, 0)
    images, channels, groups = *out.shape[:2], prod(grouping)
    if not transpose_weights or transpose_cotangent or weights.dtype not in (FLOAT32, FLOAT64) or len(grouping) > 1:
        return False
    if weights.shape[:-1] != (*grouping, outputs) or (*cotangent.shape[:1], count) != (images, prod(counts)):
        return False
    if not isinstance(groups, int) or not groups or channels // groups * groups != channels:
        return False
    inputs, kernel = channels // groups, [slide.kernel for slide in slides]
    if weights.shape[-1] != inputs * _area(slides):
        return False
    source = _reshaped(low, cotangent, (images, groups * outputs, *counts))
    if inputs == 1 == outputs:
        filter = _reshaped(low, weights, (channels, *kernel))
        low.add(Depthwise(out.shape, weights.dtype, [], _planes(low, source), filter, out, slides, spreads=True))
        return True
    if prod(slide.stride for slide in slides) > MOST_PHASES:
        return False
    filter = _reshaped(low, weights, (groups, outputs, inputs, *kernel)).transposed((0, 2, 1, 3, 4))
    _add_phases(low, source, filter, result)
    return True


def _taps(slide: Slide, phase: int) -> range:
    """The taps that reach the positions `phase`, `phase + stride`, ..., from the last to the first."""
    reaching = [tap for tap in range(slide.kernel) if (phase + slide.before - tap * slide.dilation) % slide.stride == 0]
    return range(reaching[-1], -1, -(slide.stride // gcd(slide.stride, slide.dilation))) if reaching else range(0)


def _add_phases(low: Lowering, source: View, filter: View, result: Windows) -> None:
    """The positions that have one remainder by the stride are a convolution of stride 1, with some of the taps.

    With 3 taps, stride 2 and padding 1, `out[2u] = w[1] g[u]` and `out[2u + 1] = w[2] g[u] + w[0] g[u + 1]`.
    `filter` is `[groups, inputs, outputs, kh, kw]`.
    """
    out, slides, _ = result
    groups, inputs, outputs = filter.shape[:3]
    all_phases = list(combinations(*(range(slide.stride) for slide in slides)))
    reached = [phases for phases in all_phases if all(map(_taps, slides, phases))]
    if reached != all_phases:
        low.store(Constant(out.shape, out.buffer.dtype, [], 0), out)
    for phases in reached:
        weights, target, moves = filter, out, []
        for axis, (slide, phase) in enumerate(zip(slides, phases, strict=True), 2):
            taps = _taps(slide, phase)
            weights = weights.narrowed(axis + 1, taps[0], len(taps), taps.step)
            target = target.narrowed(
                axis, phase, (out.shape[axis] - phase + slide.stride - 1) // slide.stride, slide.stride
            )
            first = (phase + slide.before - taps[0] * slide.dilation) // slide.stride
            moves.append(Slide(len(taps), 1, -taps.step * slide.dilation // slide.stride, before=-first, after=1))
        images, _, *counts = target.shape
        depth = outputs * _area(moves)
        columns = Windows(source, moves, counts).operand().grouped((images, groups, depth, prod(counts)))
        written = Operand.of(target).grouped((images, groups, inputs, prod(counts)))
        assert columns and written
        product = _add_product(low, Operand(weights, (1, 1, 3)), columns, written)
        if groups == 1 and _is_three_by_three(slides):
            top, left = static(*(move.before for move in moves))
            as_saved = filter.transposed((0, 2, 1, 3, 4)).reshaped((outputs, inputs, 3, 3))
            product.convolution = _convolution("input", source, as_saved, out, (top, left))
