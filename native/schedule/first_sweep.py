"""Cuts a kernel with rows after its first sweep, which needs no whole row, and so can be a product's epilogue.

    for each row:                         for any part of any row:
        total = sum(x)        becomes         totals[row] += sum(x)
        out = x - total / n               for each row:
                                              out = x - totals[row] / n

The stores of the first sweep go with it. The rest loads what those stored, and computes its other values again.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...dialects.core.traits import Costly
from ..graph.nodes import Compute, Load, Node, Reduce, Store
from ..graph.reductions import accumulating_store
from .groups import Group, Space
from .loops import FusedKernel
from .recompute import computed_again


class Halves(NamedTuple):
    first: FusedKernel
    rest: list[FusedKernel]  # one, or none


def cut_after_first_sweep(kernel: FusedKernel) -> Halves | None:
    """None if the rest would have to do more again than cheap arithmetic."""
    if not kernel.space.axes:
        return Halves(kernel, [])
    if not any(isinstance(node, Reduce) for node in kernel.nodes):
        return None
    early: list[Store] = []
    late: list[Store] = []
    handed_on: dict[Node, Node] = {}
    for node in kernel.nodes:
        if isinstance(node, Reduce) and not kernel.sweep[node]:
            early.append(accumulating_store(node.op, node, node.shape, node.dtype))
            handed_on[node] = Load.of(early[-1].view)
        elif isinstance(node, Store) and (kernel.sweep[node] or kernel.is_per_row(node)):
            late.append(node)
        elif isinstance(node, Store):
            early.append(node)
            if not node.op and node.operands[0].shape == node.shape and not isinstance(node.operands[0], Load):
                handed_on[node.operands[0]] = Load.of(node.view)

    in_first: dict[Node, Node] = {}
    in_rest = dict(handed_on)
    first = _kernel_for(early, in_first, kernel)
    rest = [_kernel_for(late, in_rest, kernel)] if late else []
    repeated = [node for node in in_first.keys() & in_rest.keys() - handed_on.keys() if not kernel.is_per_row(node)]
    if not all(isinstance(node, Compute) and not node.op.has(Costly) for node in repeated):
        return None
    return Halves(first, rest)


def _kernel_for(stores: Iterable[Store], known: dict[Node, Node], whole: FusedKernel) -> FusedKernel:
    """A kernel with these stores, and what they need beyond the `known` values."""
    nodes: list[Node] = []
    for store in stores:
        computed_again(store, known, nodes)
    space = whole.space
    if all(whole.is_per_row(node) and not isinstance(node, Reduce) for node in nodes):
        space = Space(space.per_row_shape)
    return FusedKernel(Group(nodes, 0, space), whole.cpu)
