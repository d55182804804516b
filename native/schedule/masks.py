"""Proves that the scores to the right of a diagonal play no part, as under a causal mask.

It takes a comparison of a row's position with a column's, and gives it the value that it has far to the right. It then
follows what is known through the region: `s + -inf` is `-inf`, whose `exp` is 0, and `0 * g` is 0. If each maximum
then meets `-inf`, and each sum and product 0, those columns can be skipped. Unknown values are taken to be finite.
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
from .attention import Region


class Linear(NamedTuple):
    """`down * row + across * column + constant`."""

    down: Dim
    across: Dim
    constant: Dim

    def plus(self, other: "Linear", factor: int) -> "Linear":
        return Linear(*(mine + factor * theirs for mine, theirs in zip(self, other, strict=True)))


def hidden_from(region: Region) -> "Dim | None":
    """A `shift` such that the columns from `row + shift` on can be skipped."""
    for comparison in _comparisons(region):
        left, right = (_linear(operand, region.shape) for operand in comparison.operands)
        if left is None or right is None:
            continue
        down, across, slack = right.plus(left, -1)
        slack -= int(comparison.op is pd.less_than)  # it holds where `down * row + across * column + slack >= 0`
        if (down, across) in ((-1, 1), (1, -1)) and _vanishes(region, comparison, across == 1):
            return -slack if across == 1 else slack + 1
    return None


def _comparisons(region: Region) -> Iterator[Compute]:
    found = list(region.members)
    seen = set(found)
    for node in found:
        if isinstance(node, Compute) and node.op in (pd.less_than, pd.less_equal):
            yield node
        for operand in node.operands:
            if operand not in seen and operand.shape[-2:] == region.shape[-2:]:
                seen.add(operand)
                found.append(operand)


def _linear(node: Node, shape: Shape) -> Linear | None:
    if node.dtype != INT64:
        return None
    if isinstance(node, Constant):
        return Linear(0, 0, int(node.value))
    if isinstance(node, Load) and node.view.buffer.is_positions:
        *batch, down, across = node.view.broadcast(shape).strides
        if not all(stride == 0 for stride in batch):
            return None
        return Linear(down, across, node.view.offset)
    if isinstance(node, Load) and (sizes := node.view.buffer.contents) is not None and sizes.size == 1:
        return Linear(0, 0, sizes.item())
    if isinstance(node, Compute) and node.op in (pd.add, pd.subtract):
        left, right = (_linear(operand, shape) for operand in node.operands)
        return left and right and left.plus(right, 1 if node.op is pd.add else -1)
    return None


def _vanishes(region: Region, comparison: Compute, outcome: bool) -> bool:
    @cache
    def value(node: Node) -> float | None:
        if isinstance(node, Constant):
            return float(node.value)
        if isinstance(node, Load) and node.view.buffer in region.scores:
            return value(region.scores[node.view.buffer][1])
        if isinstance(node, Store):
            return value(node.operands[0])
        if not isinstance(node, Compute) or node.shape[-2:] != region.shape[-2:]:
            return None
        if (node.op, node.operands) == (comparison.op, comparison.operands):
            return float(outcome)
        return _outcome(node, [value(operand) for operand in node.operands])

    reductions = (node for node in region.members if isinstance(node, Reduce))
    if any(value(node.operands[0]) != (0 if node.op is pd.sum else -inf) for node in reductions):
        return False
    return all(value(region.scores[exit.x.view.buffer][1]) == 0 for exit in region.exits.values())


def _outcome(node: Compute, operands: list[float | None]) -> float | None:
    """None is any finite number."""
    first = operands[0]
    last = operands[-1]
    if node.op is pd.where:
        if first is None:
            if operands[1] == last:
                return last
            return None
        return operands[1] if first else last
    if None not in operands and node.op not in (pd.uniform, pd.floor_divide):
        arrays = [np.array(number).astype(x.dtype) for number, x in zip(operands, node.operands, strict=True)]
        args = dict(zip(node.op.names, [*arrays, node.dtype], strict=False))
        with np.errstate(all="ignore"):
            return float(run_kernel(Call(node.op, args), [ResultType((), node.dtype)])[0])
    if (node.op is pd.add and -inf in operands) or (node.op is pd.subtract and first == -inf):
        return -inf
    if (node.op is pd.multiply and 0 in operands) or (node.op is pd.divide and first == 0):
        return 0
    return None
