"""Proves that the scores to the right of a diagonal play no part in attention, as under a causal mask.

It finds a comparison of a row's position with a column's, and gives it the value that it has far to the right. It then
follows what is known. For `softmax(s + where(column <= row, 0, -inf)) @ v`, to the right of the diagonal:

    column <= row       false
    s + where(...)      -inf        which the maximum ignores
    exp(... - max)      0           which the sum ignores
    ... / sum           0           which the product with `v` ignores

Each maximum meets `-inf`, and each sum and product 0, so those columns can be skipped. Unknown values are taken to be
finite. Where one is not, the skipped term is a NaN, so skipping can remove a NaN and can change nothing else.
"""

from collections.abc import Iterator
from functools import cache
from math import inf
from typing import NamedTuple

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import INT64
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call
from ...dialects.shapes.dims import Dim, Shape
from ...interp.kernels.registry import run_kernel
from ..graph.nodes import Compute, Constant, Load, Node, Reduce, Store
from .attention import Attention

Known = float | None  # None is any finite number


class Linear(NamedTuple):
    """`down * row + across * column + constant`."""

    down: Dim
    across: Dim
    constant: Dim

    def plus(self, other: "Linear") -> "Linear":
        return Linear(self.down + other.down, self.across + other.across, self.constant + other.constant)

    def minus(self, other: "Linear") -> "Linear":
        return Linear(self.down - other.down, self.across - other.across, self.constant - other.constant)


def first_hidden_diagonal(attention: Attention) -> "Dim | None":
    """A `shift` such that the columns from `row + shift` on can be skipped, or None if none is proven."""
    for comparison in _comparisons(attention):
        left, right = (_as_linear(operand, attention.shape) for operand in comparison.operands)
        if left is None or right is None:
            continue
        # The comparison holds where `down * row + across * column + slack >= 0`.
        down, across, slack = right.minus(left)
        if comparison.op is pd.less_than:
            slack -= 1
        if (down, across) == (-1, 1) and _is_ignored(attention, comparison, outcome=True):
            return -slack
        if (down, across) == (1, -1) and _is_ignored(attention, comparison, outcome=False):
            return slack + 1
    return None


def _comparisons(attention: Attention) -> Iterator[Compute]:
    """The `<` and `<=` among the members, and among the matrices that they are computed from."""
    found = list(attention.members)
    seen = set(found)
    for node in found:  # which grows on the way
        if isinstance(node, Compute) and node.op in (pd.less_than, pd.less_equal):
            yield node
        for operand in node.operands:
            if operand not in seen and operand.shape[-2:] == attention.shape[-2:]:
                seen.add(operand)
                found.append(operand)


def _as_linear(node: Node, shape: Shape) -> Linear | None:
    """A value as a function of the row and the column, if it is a sum of positions and sizes."""
    if node.dtype != INT64:
        return None
    if isinstance(node, Constant):
        return Linear(0, 0, int(node.value))
    if isinstance(node, Load):
        return _view_as_linear(node, shape)
    if isinstance(node, Compute) and node.op in (pd.add, pd.subtract):
        left, right = (_as_linear(operand, shape) for operand in node.operands)
        if left is None or right is None:
            return None
        return left.plus(right) if node.op is pd.add else left.minus(right)
    return None


def _view_as_linear(load: Load, shape: Shape) -> Linear | None:
    buffer = load.view.buffer
    if buffer.is_positions:
        *batch, down, across = load.view.broadcast(shape).strides
        if all(stride == 0 for stride in batch):
            return Linear(down, across, load.view.offset)
    elif buffer.contents is not None and buffer.contents.size == 1:
        return Linear(0, 0, buffer.contents.item())
    return None


def _is_ignored(attention: Attention, comparison: Compute, *, outcome: bool) -> bool:
    """Whether a score adds nothing to any reduction or exit, where the comparison has that outcome."""

    @cache
    def value(node: Node) -> Known:
        if isinstance(node, Constant):
            return float(node.value)
        if isinstance(node, Load) and node.view.buffer in attention.scores:
            return value(attention.scores[node.view.buffer].writer)
        if isinstance(node, Store):
            return value(node.operands[0])
        if not isinstance(node, Compute) or node.shape[-2:] != attention.shape[-2:]:
            return None
        if node.op is comparison.op and node.operands == comparison.operands:
            return float(outcome)
        return _evaluated(node, [value(operand) for operand in node.operands])

    for member in attention.members:
        if isinstance(member, Reduce):
            identity = 0 if member.op is pd.sum else -inf
            if value(member.operands[0]) != identity:
                return False
    return all(value(attention.scores[exit.x.view.buffer].writer) == 0 for exit in attention.exits.values())


def _evaluated(node: Compute, operands: list[Known]) -> Known:
    """What is known of a node's value, from what is known of its operands."""
    if node.op is pd.where:
        condition, if_true, if_false = operands
        if condition is None and if_true != if_false:
            return None
        return if_true if condition else if_false
    if None not in operands and node.op not in (pd.uniform, pd.floor_divide):
        arrays = [np.array(number).astype(x.dtype) for number, x in zip(operands, node.operands, strict=True)]
        args = dict(zip(node.op.names, [*arrays, node.dtype], strict=False))  # a cast takes the dtype too
        with np.errstate(all="ignore"):
            (result,) = run_kernel(Call(node.op, args), [ResultType((), node.dtype)])
        return float(result)
    left = operands[0]
    if (node.op is pd.add and -inf in operands) or (node.op is pd.subtract and left == -inf):
        return -inf
    if (node.op is pd.multiply and 0 in operands) or (node.op is pd.divide and left == 0):
        return 0
    return None
