"""A scatter whose indices may repeat, and which therefore goes in order."""

from math import prod

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT64, FLOATS
from ...dialects.shapes.dims import Dim, Shape, smallest
from .builder import GraphBuilder, gather, positions
from .nodes import Load, Node, Sequential


def scatter(builder: GraphBuilder, arr: Node, indices: Node, values: Node, axis: int, reduce: str) -> Node:
    """What `put_along_axis` gives."""
    if reduce == "add" and arr.dtype in FLOATS:
        dtype = FLOAT64
    else:
        dtype = arr.dtype
    indices, inner = _one_for_each_row(indices, arr.shape, axis)
    places = gather(builder, pd.put_along_axis, indices.shape, positions(arr.shape).view, indices, axis)
    inputs = [builder.dense(places), builder.dense(builder.cast(values, dtype))]
    slots = builder.copy(builder.cast(arr, dtype))
    rows = prod(indices.shape[:axis]), prod(indices.shape[axis:]), inner
    builder.add(Sequential(rows, dtype, [], pd.put_along_axis, inputs, slots, reduce, updates=True))
    return builder.cast(Load.of(slots), arr.dtype)


def _one_for_each_row(indices: Node, shape: Shape, axis: int) -> tuple[Node, Dim]:
    """If indices repeat along the last axes of `shape`, the first of each such row, and a row's length."""
    if not isinstance(indices, Load):
        return indices, 1
    view = indices.view
    length: Dim = 1
    for last in reversed(range(axis + 1, len(shape))):
        if view.shape[last] != shape[last] or (view.strides[last] != 0 and shape[last] != 1):
            break
        view = view.narrowed(last, 0, smallest(shape[last], 1))  # an empty row has no index
        length *= shape[last]
    return Load.of(view), length
