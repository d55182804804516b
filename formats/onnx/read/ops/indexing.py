"""Gathers, scatters and selections."""

import math
from collections.abc import Sequence

import numpy as np

from .....dialects import pd
from .....dialects.core.dtypes import FLOAT32, INT64
from .....dialects.core.params import lift, wrap_axis
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.constraints import replaced, require_shape
from .....dialects.pd.control import emit_scan
from .....dialects.pd.detector_heads import overlaps
from .....dialects.pd.movement import move_axis
from .....dialects.pd.ranges import positions
from .....dialects.shapes.dims import static
from ..registry import Setting, Value, reads
from ..settings import chosen, dims_in

REDUCTIONS = {"none": "assign", "add": "add", "mul": "mul", "max": "amax", "min": "amin", "mean": "mean"}


@reads("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = wrap_axis(axis, x.ndim)
    return pd.index_select(x, indices.reshape([indices.size]), axis).reshape(replaced(x.shape, axis, *indices.shape))


@reads("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return pd.take_along_axis(x, indices, axis)


@reads("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Each batch axis becomes one more coordinate."""
    column = [*indices.shape[:-1], 1]
    batch = [pd.expand(positions(indices.shape[axis], axis, indices.ndim), column) for axis in range(batch_dims)]
    return pd.gather_nd(x, pd.concat([*batch, indices.astype(INT64)], -1))


@reads("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none") -> Tensor:
    require_shape(updates, indices.shape)
    return pd.put_along_axis(x, indices, updates, axis, chosen("reduction", reduction, REDUCTIONS))


@reads("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if reduction == "add":
        return pd.scatter_nd_add(x, indices, updates)
    (depth,) = static(indices.shape[-1])
    require_shape(updates, indices.shape[:-1] + x.shape[depth:])
    height = math.prod(x.shape[:depth])
    width = math.prod(x.shape[depth:])
    count = math.prod(indices.shape[:-1])
    rows = pd.gather_nd(positions(height).reshape(x.shape[:depth]), indices).reshape([count, 1])
    places = pd.expand(rows, [count, width])
    table = x.reshape([height, width])
    out = scatter_elements(table, places, updates.reshape([count, width]), axis=0, reduction=reduction)
    return out.reshape(x.shape)


@reads("TensorScatter")
def tensor_scatter(cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str) -> Tensor:
    axis = wrap_axis(axis, cache.ndim)
    places = positions(update.shape[axis], axis, cache.ndim)
    if starts is not None:
        places = places + starts.reshape([starts.size, *[1] * (cache.ndim - 1)])
    if chosen("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    return pd.put_along_axis(cache, pd.expand(places, update.shape), update, axis)


@reads("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return pd.nonzero(x).T


@reads("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    places = pd.nonzero(condition)[:, 0]
    if axis is None:
        return pd.index_select(x.reshape([x.size]), places)
    return pd.index_select(x, places, axis)


@reads("OneHot")
def one_hot(indices: Tensor, depth: Setting, values: Setting, *, axis: int) -> Tensor:
    (count,) = dims_in(depth.astype(INT64))
    indices = indices.astype(INT64)
    is_hot = pd.where(indices < 0, indices + count, indices)[..., None] == positions(count)
    out = pd.where(is_hot, lift(values)[1], lift(values)[0])
    return move_axis(out, -1, wrap_axis(axis, out.ndim))


@reads("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    need({batch_axis, time_axis} == {0, 1}, "the batch and the time must be the first two axes")
    time = positions(x.shape[time_axis], time_axis, x.ndim)
    length = lengths.astype(INT64).reshape([x.shape[batch_axis], *[1] * (x.ndim - batch_axis - 1)])
    return pd.take_along_axis(x, pd.expand(pd.where(time < length, length - 1 - time, time), x.shape), time_axis)


@reads("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    _, first, inverse, counts = pd.unique(x, axis=[] if axis is None else [axis])
    along = axis or 0
    if axis is None:
        x = x.reshape([x.size])
    if not sorted:
        first, order = pd.argsort(first)
        inverse = pd.index_select(pd.argsort(order)[1], inverse)
        counts = pd.index_select(counts, order)
    return [pd.index_select(x, first, along), first, inverse, counts]


@reads("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Setting | None = None,
    iou_threshold: Setting | None = None,
    score_threshold: Setting | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    """The image, the class and the index of each box that is kept, the best of each class first."""
    first = boxes[..., :2]
    second = boxes[..., 2:]
    if center_point_box:
        corners = pd.concat([first - second / 2, first + second / 2], -1)
    else:
        corners = pd.concat([pd.minimum(first, second), pd.maximum(first, second)], -1)
    ranked, order = pd.argsort(scores, -1, descending=True)
    shape = [*scores.shape, 4]
    corners = pd.take_along_axis(pd.expand(corners[:, None], shape), pd.expand(order[..., None], shape), 2)
    candidates = pd.full(scores.shape, True, "bool")
    if score_threshold is not None:
        candidates = ranked > lift(score_threshold).astype(FLOAT32).reshape([])
    kept = _suppressed(corners, candidates, np.zeros(1) if iou_threshold is None else iou_threshold)
    limit = 0 if most is None else lift(most).reshape([])
    places = pd.nonzero(kept & (pd.cumsum(kept, -1) <= limit))
    return pd.concat([places[:, :2], pd.gather_nd(order, places)[:, None]], 1)


def _suppressed(boxes: Tensor, candidates: Tensor, threshold: Value) -> Tensor:
    """`pd.suppress` takes a constant threshold. For any other, each box in turn strikes out those after it."""
    if not isinstance(threshold, Tensor):
        return pd.suppress(boxes, candidates, threshold.item())
    places = positions(boxes.shape[2])

    def strike(values: Sequence[Tensor]) -> list[Tensor]:
        kept, place = values
        is_near = overlaps(boxes[:, :, place, None], boxes) > threshold.reshape([])
        return [kept & ~(kept[:, :, place, None] & is_near & (places > place))]

    return emit_scan(strike, [candidates], [places])[0]
