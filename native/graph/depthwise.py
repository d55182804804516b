"""Products in which each channel has a filter of its own. Each function tells whether it found its pattern."""

from collections.abc import Sequence
from math import prod

from ...dialects.core.dtypes import FLOATS
from ...dialects.pd.windows import Slide
from ...dialects.shapes.dims import Shape
from .builder import Factors, GraphBuilder
from .casts import narrowest
from .nodes import Depthwise, Load, Node
from .operands import Windows
from .views import View

CHANNELS_FIRST = (1, 0, 2, 3)  # each channel is then one stretch of memory, and one row of a product


def planes(builder: GraphBuilder, view: View) -> View:
    """The images of a view with dense rows, which are copied if they are not so."""
    view = narrowest(builder, view)
    if view.strides[-1] == 1:
        return view
    return builder.copy(Load.of(view), CHANNELS_FIRST)


def _windows_of_each_channel(builder: GraphBuilder, columns: Node) -> Windows | None:
    """The windows behind `columns`, if that is `[N, C, elements of a window, windows]` of floats."""
    windows = builder.windows.get(builder.before_reshape.get(columns, columns))
    if not windows or columns.dtype not in FLOATS:
        return None
    if columns.shape == (*windows.image.shape[:2], area_of(windows.slides), prod(windows.counts)):
        return windows
    return None


def area_of(slides: Sequence[Slide]) -> int:
    return prod(slide.kernel for slide in slides)


def reshaped_view(builder: GraphBuilder, node: Node, shape: Shape) -> View:
    return builder.view(builder.reshape(node, shape))


def _filter_shape(windows: Windows) -> Shape:
    return windows.image.shape[1], *(slide.kernel for slide in windows.slides)


def add_convolution(builder: GraphBuilder, factors: Factors, out: View) -> bool:
    """`[C, 1, k] @ [N, C, k, windows]`."""
    weights, columns, *transposes = factors
    if any(transposes) or not (windows := _windows_of_each_channel(builder, columns)):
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
    dtype = out.buffer.dtype
    filter = reshaped_view(builder, builder.cast(weights, dtype), _filter_shape(windows))
    builder.add(Depthwise(y.shape, dtype, [], planes(builder, windows.image), filter, y, windows.slides))
    return True


def add_filter_gradient(builder: GraphBuilder, factors: Factors, out: View) -> bool:
    """`[N, C, 1, windows] @ [N, C, k, windows].mT`, summed over N."""
    cotangent, columns, *transposes = factors
    if transposes != [False, True] or not (windows := _windows_of_each_channel(builder, columns)):
        return False
    images, channels, area, count = columns.shape
    if cotangent.shape != (images, channels, 1, count) or out.shape not in (
        (channels, 1, area),
        (1, channels, 1, area),
    ):
        return False
    filter = out.reshaped(_filter_shape(windows))
    if filter is None:
        return False
    x = planes(builder, windows.image)
    y = planes(builder, reshaped_view(builder, cotangent, (images, channels, *windows.counts)))
    builder.add(Depthwise(y.shape, out.buffer.dtype, [], x, filter, y, windows.slides, gives_filter=True))
    return True
