"""Ops that make or move data."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, INT64, DType
from ...dialects.core.handler import ResultType
from ...dialects.core.params import Ints, Sizes
from ...dialects.core.schema import Call
from ...dialects.core.streams import FRESH_SEEDS_END, is_chosen_by_user
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.pd.slicing import slice_extent
from ...dialects.shapes.dims import Dim
from ...interp.kernels.registry import run_kernel
from .builder import GraphBuilder, Piece, lowers, positions
from .indexing import first_indices
from .nodes import Compute, Constant, Load, Node, Reduce
from .products import multiply
from .splitting import split_between, with_axes_split
from .views import View


@lowers(pd.full)
def _full(out: Tensor, value: float) -> Node:
    (number,) = run_kernel(
        Call(pd.full, {"shape": (), "value": value, "dtype": out.dtype}), [ResultType((), out.dtype)]
    )
    return Constant(out.shape, out.dtype, [], number)


@lowers(pd.assign_value)
def _assign_value(out: Tensor, values: tuple[float, ...]) -> Node:
    args = {"shape": out.shape, "dtype": out.dtype, "values": values}
    (contents,) = run_kernel(Call(pd.assign_value, args), [ResultType(out.shape, out.dtype)])
    return Load.of(View.new(out.shape, out.dtype, contents=contents))


@lowers(pd.arange)
def _arange(out: Tensor) -> Node:
    return positions(out.shape)


@lowers(pd.uniform)
def _uniform(builder: GraphBuilder, out: Tensor, seed: int | Node, call_seed: int | Node | None) -> Node:
    of_call = Load.of(builder.seed) if call_seed is None else _as_node(call_seed)
    if is_chosen_by_user(seed):
        is_fresh = builder.compute(pd.less_than, (), BOOL, of_call, _as_node(FRESH_SEEDS_END))
        of_call = builder.compute(pd.where, (), INT64, is_fresh, _as_node(0), of_call)
    return builder.compute(pd.uniform, out.shape, out.dtype, positions(out.shape), _as_node(seed), of_call)


@lowers(pd.seed_of_call)
def _seed_of_call(builder: GraphBuilder, dtype: DType) -> Node:
    return builder.compute(pd.cast, (), dtype, Load.of(builder.seed))


def _as_node(seed: int | Node) -> Node:
    if isinstance(seed, Node):
        return seed
    return Constant((), INT64, [], np.uint64(seed % 2**64).view(INT64))


@lowers(pd.share_data)
def _share_data(x: Node) -> Node:
    return x


@lowers(pd.reshape)
def _reshape(builder: GraphBuilder, out: Tensor, x: Node) -> Node:
    original = builder.before_reshape.get(x, x)
    if _follows_a_reduction(builder, original) and (split := split_between(original.shape, out.shape)):
        return with_axes_split(builder, original, split)
    return builder.reshape(x, out.shape)


def _follows_a_reduction(builder: GraphBuilder, node: Node) -> bool:
    """Whether it is a cheap op on a reduction that lost its axes, as a mean is. With those back, the two can fuse."""
    if not isinstance(node, Compute):
        return False
    return any(isinstance(builder.before_reshape.get(operand), Reduce) for operand in node.operands)


@lowers(pd.transpose)
def _transpose(builder: GraphBuilder, out: Tensor, x: Node, perm: Ints) -> Node:
    if x in builder.factors and x in builder.used_once and perm[-1] >= out.ndim - 2:
        # A product can be written so that its transpose is dense, if one axis of its matrices comes last.
        x = multiply(builder, builder.factors[x], View.new(x.shape, x.dtype, perm))
    elif isinstance(x, Compute) and x in builder.used_once and not x.order and perm[-1] == out.ndim - 1:
        builder.homes.setdefault(x, builder.copy(x, perm))  # so can any value, and a reshape of it is then a view
    return builder.transpose(x, perm)


@lowers(pd.expand)
def _expand(builder: GraphBuilder, out: Tensor, x: Node) -> Node:
    return builder.moved(x, out.shape, lambda view: view.broadcast(out.shape))


@lowers(pd.strided_slice)
def _strided_slice(
    builder: GraphBuilder, out: Tensor, x: Node, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints
) -> Node:
    (axis,) = axes
    (start,) = starts
    (end,) = ends
    (step,) = strides
    first, _ = slice_extent(x.shape[axis], start, end, step)
    sort = builder.sorts.get(x)
    if sort and x in builder.used_once and (axis, first, step) == (sort.axis, 0, 1):  # as in `topk`
        return first_indices(builder, sort, out.shape[axis])
    return builder.moved(x, out.shape, lambda view: view.narrowed(axis, first, out.shape[axis], step))


@lowers(pd.concat)
def _concat(builder: GraphBuilder, out: Tensor, x: list[Node], axis: int) -> Node:
    """A part that is itself a `concat`, as in padding, has its own parts stored straight in the result."""
    pieces: list[Piece] = []
    first: Dim = 0
    for part in x:
        if part in builder.pieces and part in builder.used_once:
            own = builder.pieces[part]
        else:
            own = [Piece(part, (0,) * out.ndim)]
        pieces += (Piece(node, replaced(corner, axis, corner[axis] + first)) for node, corner in own)
        first += part.shape[axis]
    whole = View.new(out.shape, out.dtype, next(filter(None, (part.order for part in x)), None))
    for node, corner in pieces:
        offset = sum(index * stride for index, stride in zip(corner, whole.strides, strict=True))
        builder.store(node, whole._replace(shape=node.shape, offset=offset))
    result = Load.of(whole)
    builder.pieces[result] = pieces
    return result
