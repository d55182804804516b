"""Computes a value again with its axes split, so that a reshape between two ops needs no copy.

Pooling views its windows as `[N, C, kh, kw, h, w]`, and reduces `[N, C, kh * kw, h, w]`, which no strides can express.
So the reduction, and the cheap ops before it, are done in the first shape.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from ...dialects.core.traits import Costly
from ...dialects.shapes.dims import Dim, Shape
from .builder import GraphBuilder
from .nodes import Compute, Gather, Load, Node

MAX_DEPTH = 8  # of the ops that are computed again

Split = list[Shape]  # for each axis, the axes that it becomes


def split_between(coarse: Shape, fine: Shape) -> Split | None:
    """How each axis splits, if that is all that tells the shapes apart. An axis of size 1 becomes none."""
    left = list(fine)
    split: Split = []
    for size in reversed(coarse):
        group: list[Dim] = []
        while prod(group) != size and left:
            group.insert(0, left.pop())
        if prod(group) != size:
            return None
        split.insert(0, tuple(group))
    if not split or prod(left) != 1:
        return None
    split[0] = (*left, *split[0])
    return split


def split_that_saves_a_copy(builder: GraphBuilder, node: Node) -> Split | None:
    """The axes of a view that `node` is computed from, if that view is copied only to be reshaped."""
    for load in _loads(node, MAX_DEPTH):
        original = builder.before_reshape.get(load)
        if isinstance(original, Load) and load.shape == node.shape and original.view.buffer is not load.view.buffer:
            return split_between(node.shape, original.shape)
    return None


def _loads(node: Node, depth: int) -> Iterator[Load]:
    if isinstance(node, Load):
        yield node
    elif depth and _is_cheap(node):
        for operand in node.operands:
            yield from _loads(operand, depth - 1)


def _is_cheap(node: Node) -> bool:
    if isinstance(node, Gather):  # which only checks an index, if it reads no memory
        return node.view.buffer.is_positions and not any(stride != 0 for stride in node.view.strides)
    return isinstance(node, Compute) and not node.op.has(Costly)


def with_axes_split(builder: GraphBuilder, node: Node, split: Split) -> Node:
    """A reshape of `node`, which moves up through the cheap ops that give it."""
    whole = [prod(group) for group in split]
    made: dict[Node, Node] = {}

    def fine_shape(shape: Shape) -> Shape | None:
        """None if an axis that splits may or may not broadcast."""
        sizes: list[Dim] = []
        for size, full, group in zip((1,) * (len(split) - len(shape)) + shape, whole, split, strict=True):
            if size == full:
                sizes += group
            elif size == 1:
                sizes += [1] * len(group)
            else:
                return None
        return tuple(sizes)

    def moved(node: Node, depth: int) -> Node:
        if node not in made:
            shape = fine_shape(node.shape)
            assert shape is not None
            is_last_op = depth == MAX_DEPTH and isinstance(node, Compute)  # which is moved, and not repeated
            can_move = is_last_op or (depth and _is_cheap(node))
            if can_move and all(fine_shape(operand.shape) is not None for operand in node.operands):
                copy = replace(node, shape=shape, operands=[moved(operand, depth - 1) for operand in node.operands])
                if isinstance(copy, Gather):
                    copy.view = copy.view._replace(shape=shape, strides=(0,) * len(shape))
                made[node] = builder.add(copy)
            else:
                made[node] = builder.reshape(node, shape)
        return made[node]

    return moved(node, MAX_DEPTH)
