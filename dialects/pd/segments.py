"""Reductions over groups of rows, and messages along the edges of a graph."""

from typing import Literal

from ..core.dtypes import FLOAT32, FLOATS, INT64
from ..core.handler import current
from ..core.op import op
from ..core.params import Indices, Size, Sizes
from ..core.tensor import Tensor
from ..core.traits import NoGradient
from ..errors import need
from ..shapes.dims import Dim, Shape, largest, smallest
from . import reduction
from .arithmetic import maximum
from .constraints import as_float, require_equal, require_rank
from .indexing import from_front_only, index_add, index_select, put_along_axis
from .logic import where
from .movement import expand, left_padded
from .sources import full

Pooling = Literal["SUM", "MEAN", "MAX", "MIN"]
Message = Literal["ADD", "MUL"]


def _pooled(rows: Tensor, groups: Tensor, count: Dim, how: Pooling) -> Tensor:
    """For each of `count` groups, the reduction of its `rows`. A group with none gives zeros."""
    need(rows.ndim, "it needs rows")
    groups = from_front_only(groups.reshape([rows.shape[0]]))
    ones = [1] * (rows.ndim - 1)
    zeros = full([count, *rows.shape[1:]], 0, rows.dtype)
    if how in ("MAX", "MIN"):
        places = expand(groups.reshape([rows.shape[0], *ones]), rows.shape)
        return put_along_axis(zeros, places, rows, 0, "amax" if how == "MAX" else "amin", include_self=False)
    total = index_add(zeros, groups, rows)
    if how == "SUM":
        return total
    members = index_add(full([count], 0, INT64), groups, full(groups.shape, 1, INT64))
    divisor = maximum(members, 1).astype(rows.dtype).reshape([count, *ones])
    if rows.dtype in FLOATS:
        return total / divisor
    return total // divisor


def _one_past_largest(x: Tensor) -> Dim:
    return largest(current().elements(maximum(reduction.max(x), -1))[0] + 1, 0)


@op
def segment_pool(x: Tensor, segment_ids: Indices, pooltype: Pooling = "SUM") -> Tensor:
    """Row `i` reduces the rows of `x` whose id is `i`, up to the largest id. Tied extremes share the gradient."""
    return _pooled(x, segment_ids, _one_past_largest(segment_ids), pooltype)


def _node_count(x: Tensor, out_size: Shape) -> Dim:
    """The number of nodes: `out_size` if that is positive, and otherwise the rows of `x`."""
    need(len(out_size) == 1, "out_size must hold one size")
    return largest(out_size[0], 0) + (1 - smallest(largest(out_size[0], 0), 1)) * x.shape[0]


def _rows_of(x: Tensor, index: Tensor) -> Tensor:
    return index_select(x, from_front_only(index).reshape([index.size]))


def _combined(x: Tensor, y: Tensor, how: Message) -> Tensor:
    """The sum or the product of each pair of rows. The axes after the first broadcast."""
    rank = max(x.ndim, y.ndim)
    x, y = (side.reshape([side.shape[0], *left_padded(side.shape[1:], rank - 1)]) for side in (x, y))
    require_equal(x.shape[0], y.shape[0])
    if how == "ADD":
        return x + y
    return x * y


@op
def send_u_recv(
    x: Tensor, src_index: Indices, dst_index: Indices, reduce_op: Pooling = "SUM", out_size: Sizes = (0,)
) -> Tensor:
    """Each edge takes its source's row of `x` to its destination, which reduces those that it receives."""
    return _pooled(_rows_of(x, src_index), dst_index, _node_count(x, out_size), reduce_op)


@op
def send_ue_recv(
    x: Tensor,
    y: Tensor,
    src_index: Indices,
    dst_index: Indices,
    message_op: Message = "ADD",
    reduce_op: Pooling = "SUM",
    out_size: Sizes = (0,),
) -> Tensor:
    """`send_u_recv`, where each message is first combined with its edge's row of `y`."""
    return _pooled(_combined(_rows_of(x, src_index), y, message_op), dst_index, _node_count(x, out_size), reduce_op)


@op
def send_uv(x: Tensor, y: Tensor, src_index: Indices, dst_index: Indices, message_op: Message = "ADD") -> Tensor:
    """For each edge, its source's row of `x` combined with its destination's row of `y`."""
    return _combined(_rows_of(x, src_index), _rows_of(y, dst_index), message_op)


@op(NoGradient)
def bincount(x: Indices, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its `weights`."""
    require_rank(x, 1)
    if weights is None:
        weights = full(x.shape, 1, INT64)
    return _pooled(weights, x, largest(_one_past_largest(x), minlength), "SUM")


@op(NoGradient)
def histogram(
    input: Tensor,
    weight: Tensor | None = None,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    density: bool = False,
) -> Tensor:
    """How many elements fall in each of `bins` equal parts of `[min, max]`, or the float32 sum of their `weight`.

    Equal bounds stand for the range of the elements. With `density`, the result is scaled to have the integral 1.
    """
    need(bins > 0 and min <= max, "bins must be positive, and min at most max")
    x = as_float(input).reshape([input.size])
    if min == max:
        low = reduction.min(x)
        high = reduction.max(x)
        margin = (low == high).astype(x.dtype)
        low = low - margin
        high = high + margin
    else:
        low = full([], min, x.dtype)
        high = full([], max, x.dtype)
    is_inside = (x >= low) & (x <= high)
    place = where(is_inside, (x - low) * bins / (high - low), 0).astype(INT64)
    shares = full(x.shape, 1, INT64) if weight is None else weight.reshape(x.shape).astype(FLOAT32)
    counts = index_add(full([bins], 0, shares.dtype), where(place < bins, place, bins - 1), where(is_inside, shares, 0))
    if not density:
        return counts
    return counts.astype(FLOAT32) / counts.sum().astype(FLOAT32) / ((high - low) / bins).astype(FLOAT32)
