"""Finds sums of slices that are picked along one axis, and makes each one product with a sparse matrix.

    x[:, i] * u + x[:, j] * v                        resizing
    index_add(0, i, g * u) + index_add(0, j, g * v)  its gradient
    where(inside, x[:, i], 0).sum(taps)              adaptive pooling, `roi_align`, a bag of embeddings
    index_add(0, receivers, x[senders] * w)          messages in a graph

The slices then need no memory, and the indices, which all rows share, need no gather.
"""

from math import prod
from typing import NamedTuple

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.shapes.dims import Dim, Shape
from .builder import Entries, GraphBuilder, SparseSum, checked, lowers, positions, positions_along
from .nodes import Compute, Constant, Load, Node, Sequential, SparseMatrix, SparseProduct
from .scatter import scatter
from .views import POSITIONS, View, typical

# How many elements must share an index to repay sorting the indices:
MIN_SLICE = 32  # in place of a gather
MIN_SORTED_SLICE = 8  # in place of a scatter
MAX_JOINED = 16  # sums that become one product
WEIGHTED = FLOAT32, FLOAT64  # a half would be rounded after each step


class _Slices(NamedTuple):
    """A tensor whose slices along one or two neighbouring axes are each a slice of `x`, times a weight."""

    x: Node  # which has a single axis in their place
    shape: Shape  # the tensor's, with 1 for all other axes
    sources: Node
    weights: Node | None = None
    mask: Node | None = None  # where this is false, the slice is 0
    is_picked: bool = False


def _joined(shape: Shape, axes: range) -> Shape:
    return *shape[: axes.start], prod(shape[axes.start : axes.stop]), *shape[axes.stop :]


def _slices(builder: GraphBuilder, node: Node, axes: range) -> _Slices:
    """Take a node apart. The nodes that this adds are dead unless the result is used."""

    def is_per_slice(factor: Node) -> bool:
        first = len(node.shape) - len(factor.shape)
        return all(size == 1 or axis in axes for axis, size in enumerate(factor.shape, first))

    match node:
        case Compute(op=pd.multiply, operands=[a, b]) if node.dtype in WEIGHTED:
            for value, factor in ((a, b), (b, a)):
                if is_per_slice(factor) and (found := _plain_slices(builder, value, node.shape, axes)):
                    return found._replace(weights=factor)
        case Compute(op=pd.where, operands=[mask, value, Constant(value=0)]):
            if is_per_slice(mask) and (found := _plain_slices(builder, value, node.shape, axes)):
                return found._replace(mask=mask)
    found = _plain_slices(builder, node, node.shape, axes)
    assert found
    return found


def _plain_slices(builder: GraphBuilder, node: Node, whole: Shape, axes: range) -> _Slices | None:
    """The slices of a node that is broadcast to `whole`: picked ones, or repeated ones, or else just its own."""
    shape = tuple(size if axis in axes else 1 for axis, size in enumerate(whole))
    joined = _joined(whole, axes)
    original = builder.before_reshape.get(node, node)
    pick = builder.picks.get(original)
    if pick and (pick.axis, original.shape, node.shape) == (axes.start, joined, whole) and _is_dense(pick.x):
        sources = checked(builder, pd.index_select, builder.reshape(pick.indices, shape), pick.x.shape[pick.axis])
        return _Slices(pick.x, shape, sources, is_picked=True)
    if len(axes) == 2 and (x := _without_repeats(node, whole, axes[1])):
        return _Slices(x, shape, positions_along(shape, axes[0]))
    if node.shape == whole:
        return _Slices(builder.reshape(node, joined), shape, positions(shape))
    return None


def _memory_order(x: Node) -> tuple[int, ...]:
    return x.order or tuple(range(len(x.shape)))


def _is_dense(x: Node) -> bool:
    """Whether the product could read it without a copy."""
    return not isinstance(x, Load) or x.view.transposed(_memory_order(x)).is_dense


def _without_repeats(node: Node, shape: Shape, axis: int) -> Node | None:
    """The node without that axis of `shape`, if it is broadcast along it, and along no other."""
    if not isinstance(node, Load) or node.shape not in (shape, replaced(shape, axis, 1)):
        return None
    view = node.view
    if view.shape[axis] != 1 and view.strides[axis] != 0:
        return None
    return Load.of(view._replace(shape=replaced(view.shape, axis), strides=replaced(view.strides, axis)))


def _entries(builder: GraphBuilder, slices: _Slices, targets: Node, extent: Dim) -> Entries:
    """An entry that is masked out goes to a target beyond the result."""
    if slices.mask:
        beyond = Load.of(View(POSITIONS, (), (), extent))
        targets = builder.compute(pd.where, slices.shape, INT64, slices.mask, targets, beyond)
    return Entries(slices.shape, slices.sources, targets, slices.weights)


def _add_product(builder: GraphBuilder, total: SparseSum) -> Node:
    x, axis, extent, all_entries, _ = total
    count = sum(prod(entries.shape) for entries in all_entries)

    def in_one_vector(parts: list[Node]) -> View:
        whole = View.new((count,), parts[0].dtype)
        start: Dim = 0
        for part, entries in zip(parts, all_entries, strict=True):
            builder.store(part, View.dense(whole._replace(offset=start), entries.shape))
            start += prod(entries.shape)
        return whole

    groups = View.new((extent + 2 + count,), INT64)
    targets = in_one_vector([entries.targets for entries in all_entries])
    builder.add(Sequential((1, count, 1), INT64, [], pd.index_add, [targets], groups, extent=extent))
    sources = in_one_vector([entries.sources for entries in all_entries])
    weights = None
    if any(entries.weights for entries in all_entries):
        weights = in_one_vector([entries.weights or Constant((), x.dtype, [], 1) for entries in all_entries])

    order = _memory_order(x)
    dense_x = builder.dense(builder.transpose(x, order))
    out = View.new(replaced(x.shape, axis, extent), x.dtype, order)
    dense_out = out.transposed(order)
    matrix = SparseMatrix(groups, sources, weights)
    builder.add(SparseProduct(dense_out.shape, x.dtype, [], dense_x, dense_out, order.index(axis), matrix, total.zero))
    result = Load.of(out)
    builder.sparse_sums[result] = total
    return result


def _has_many_rows(x: Node, axis: int) -> bool:
    """Whether many rows lie outside that axis in memory. With few, a gather of whole slices is as quick."""
    order = _memory_order(x)
    return typical(prod(x.shape[outer] for outer in order[: order.index(axis)])) >= MIN_SLICE


def _as_sum(builder: GraphBuilder, node: Node) -> SparseSum | None:
    """A node as a sparse sum, if it is the result of one, or a pick with or without weights."""
    if node in builder.sparse_sums:
        return builder.sparse_sums[node]
    for pick in filter(None, map(builder.picks.get, (node, *node.operands))):
        if len(pick.x.shape) == len(node.shape) and _has_many_rows(pick.x, pick.axis):
            return _of_picks(builder, node, range(pick.axis, pick.axis + 1), zero=-0.0)
    return None


def _of_picks(builder: GraphBuilder, node: Node, axes: range, zero: float) -> SparseSum | None:
    """The sum that keeps the first of these axes, if the node's slices along them are picked."""
    slices = _slices(builder, node, axes)
    is_large = typical(prod(replaced(slices.x.shape, axes.start))) >= MIN_SLICE
    if not (slices.is_picked and is_large and node.dtype in WEIGHTED):
        return None
    extent = node.shape[axes.start]
    entries = _entries(builder, slices, positions_along(slices.shape, axes.start), extent)
    return SparseSum(slices.x, axes.start, extent, [entries], 0.0 if slices.mask else zero)


def sum_of_picks(builder: GraphBuilder, x: Node, axes: tuple[int, ...]) -> Node | None:
    """`x` summed along one axis, if that and the one before it were split from the axis of a pick."""
    if len(axes) != 1 or axes[0] == 0:
        return None
    if not any(builder.before_reshape.get(each) in builder.picks for each in (x, *x.operands)):
        return None
    total = _of_picks(builder, x, range(axes[0] - 1, axes[0] + 1), zero=0.0)
    return total and _add_product(builder, total)


@lowers(pd.add)
def _add(builder: GraphBuilder, out: Tensor, x: Node, y: Node) -> Node:
    can_join = out.dtype in WEIGHTED and x.shape == y.shape and {x, y} <= builder.used_once
    if can_join and (a := _as_sum(builder, x)) and (b := _as_sum(builder, y)):
        entries = [*a.entries, *b.entries]
        if a.x is b.x and a.axis == b.axis and len(entries) <= MAX_JOINED:
            zero = a.zero + b.zero  # which is -0.0 only if both are
            return _add_product(builder, a._replace(entries=entries, zero=zero))
    return builder.compute(pd.add, out.shape, out.dtype, x, y)


@lowers(pd.index_add)
def _index_add(builder: GraphBuilder, out: Tensor, x: Node, index: Node, add_value: Node, axis: int) -> Node:
    slice_size = prod(replaced(out.shape, axis))
    if isinstance(slice_size, int) and 0 < slice_size < MIN_SORTED_SLICE:
        along = builder.reshape(index, index.shape + (1,) * (out.ndim - axis - 1))
        indices = builder.moved(along, add_value.shape, lambda view: view.broadcast(add_value.shape))
        return scatter(builder, x, indices, add_value, axis, "add")
    original = builder.before_reshape.get(add_value, add_value)
    pair = range(axis, axis + 2)
    if len(original.shape) == out.ndim + 1 and _joined(original.shape, pair) == add_value.shape:
        slices = _slices(builder, original, pair)
    else:
        slices = _slices(builder, add_value, range(axis, axis + 1))
    extent = out.shape[axis]
    targets = checked(builder, pd.index_add, builder.reshape(index, slices.shape), extent)
    totals = _add_product(builder, SparseSum(slices.x, axis, extent, [_entries(builder, slices, targets, extent)], 0.0))
    if isinstance(x, Constant) and x.value == 0:
        return totals
    combine = pd.maximum if out.dtype == BOOL else pd.add
    return builder.compute(combine, out.shape, out.dtype, x, totals)
