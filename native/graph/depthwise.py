"""Products in which each channel has a filter of its own. Each function tells whether it found its pattern."""

from collections.abc import Sequence
from math import prod

from ...dialects.core.dtypes import FLOATS
from ...dialects.pd.windows import Slide
from ...dialects.shapes.dims import Shape
from .builder import Factors, Lowering
from .nodes import Depthwise, Load, Node
from .operands import Windows
from .views import View

CHANNELS_FIRST = (1, 0, 2, 3)  # each channel is then one stretch of memory, and one row of a product


def planes(low: Lowering, view: View) -> View:
    """Images whose rows are dense."""
    if view.strides[-1] == 1:
        return view
    return low.copy(Load.of(view), CHANNELS_FIRST)


def _windows_of_each_channel(low: Lowering, columns: Node) -> Windows | None:
    """If `columns` is `[N, C, elements of a window, windows]`."""
    windows = low.windows.get(low.before_reshape.get(columns, columns))
    if windows and columns.shape == (*windows.image.shape[:2], area_of(windows.slides), prod(windows.counts)):
        if columns.dtype in FLOATS:
            return windows
        return None
    return None


def area_of(slides: Sequence[Slide]) -> int:
    return prod(slide.kernel for slide in slides)


def reshaped_view(low: Lowering, node: Node, shape: Shape) -> View:
    return low.view(low.reshape(node, shape))


def _filter_shape(windows: Windows) -> Shape:
    return windows.image.shape[1], *(slide.kernel for slide in windows.slides)


def add_convolution(low: Lowering, factors: Factors, out: View) -> bool:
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
    filter = reshaped_view(low, weights, _filter_shape(windows))
    low.add(Depthwise(y.shape, weights.dtype, [], planes(low, windows.image), filter, y, windows.slides))
    return True


def add_filter_gradient(low: Lowering, factors: Factors, out: View) -> bool:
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
    x = planes(low, windows.image)
    y = planes(low, reshaped_view(low, cotangent, (images, channels, *windows.counts)))
    low.add(Depthwise(y.shape, columns.dtype, [], x, filter, y, windows.slides, gives_filter=True))
    return True
