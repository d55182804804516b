"""Products. A convolution arrives as `unfold` and `matmul`, and its product reads the windows where they lie."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOATS, INT64, widened
from ...dialects.core.tensor import Tensor
from ...dialects.pd.windows import Slide
from ...dialects.shapes.dims import bounds, static
from . import depthwise
from .builder import Factors, Lowering, lowers
from .nodes import Convolution, Load, Node, Product
from .operands import Operand
from .views import View

MIN_CHANNELS = 16  # with which Winograd's method could pay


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
    if not (depthwise.add_convolution(low, factors, out) or depthwise.add_filter_gradient(low, factors, out)):
        x = _operand(low, factors.x)
        y = _operand(low, factors.y)
        if factors.transpose_x:
            x = x.mT
        if factors.transpose_y:
            y = y.mT
        add_product(low, x, y, Operand.of(out)).convolution = _as_convolution(low, factors, x.view, y, out)
    return Load.of(out)


def add_product(low: Lowering, x: Operand, y: Operand, out: Operand) -> Product:
    rank = max(len(x.ranks), len(y.ranks))
    x = x.with_rank(rank)
    y = y.with_rank(rank)
    out = out.with_rank(rank)
    return low.add(Product(out.view.shape, out.view.buffer.dtype, [], x, y, out))


def _as_convolution(low: Lowering, factors: Factors, x: View, y: Operand, out: View) -> Convolution | None:
    """`[K, C * 9] @ [N, C * 9, windows]`, or `[N, K, windows] @ [N, C * 9, windows].mT` summed over N."""
    windows = low.windows.get(low.before_reshape.get(factors.y, factors.y))
    if not windows or y.image is None or factors.transpose_x or not is_three_by_three(windows.slides):
        return None
    images, channels, *_ = windows.image.shape
    count = prod(windows.counts)
    outputs = factors.x.shape[-2]
    filter, result = (out, x) if factors.transpose_y else (x, out)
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
    return for_winograd("filter" if factors.transpose_y else "result", *views, (top, left))


def is_three_by_three(slides: Sequence[Slide]) -> bool:
    return all((slide.kernel, slide.stride, slide.dilation) == (3, 1, 1) for slide in slides)


def for_winograd(
    gives: Literal["result", "input", "filter"],
    image: View,
    filter: View | None,
    result: View | None,
    padding: tuple[int, int],
) -> Convolution | None:
    if not filter or not result or not filter.is_dense or image.buffer.dtype != FLOAT32 or min(padding) < 0:
        return None
    is_thin = any(bounds(size)[1] < MIN_CHANNELS for size in filter.shape[:2])
    if image.strides[-1] == result.strides[-1] == 1 and not is_thin:
        return Convolution(gives, image, filter, result, padding)
    return None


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
