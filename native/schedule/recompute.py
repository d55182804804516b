"""Chooses which values a kernel stores for a later one, and which the later one computes again.

A batch norm's gradient needs `xhat = (y - mean) * scale`, and the masks of the activation after it. Storing those
would take three arrays. The later kernel makes them from `y`, which is in memory already, and two numbers a channel.
This is the minimum cut that `split` uses, over one kernel at a time.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod

from ...dialects.core.traits import Costly, Random
from ...dialects.shapes.dims import Shape
from ...lowering.analysis.min_cut import cheapest_to_save
from ..graph.nodes import Compute, Constant, Load, Node
from ..graph.views import View, typical
from .groups import Space

READ_COST = 2  # of a byte
WRITE_COST = 1
MAX_COSTLY_OPS = 2  # that are computed again for one kernel


def values_to_pass(
    nodes: Sequence[Node], wanted: Collection[Node], stored: Collection[Node], user_space: Space | None
) -> set[Node]:
    """The values that a later stage should load to get the `wanted` ones cheaply, among a kernel's `nodes` and loads.

    The `stored` ones are written anyway. `user_space` is that of the stage that wants them, if it is a fused kernel.
    """
    if user_space is None:
        return set(wanted)
    recipes = _recipes(nodes, wanted, user_space)
    if all(recipe is None for recipe in recipes.values()):
        return set(wanted)

    def cost(node: Node) -> int:
        size = _elements(node.shape) * node.dtype.itemsize
        if node in stored:
            return size * READ_COST - 1  # in a tie with a load, this needs no arithmetic
        if isinstance(node, Load):
            return size * READ_COST
        return size * (WRITE_COST + READ_COST)

    return set(cheapest_to_save(recipes, wanted, cost))


def _recipes(nodes: Sequence[Node], wanted: Collection[Node], user_space: Space) -> dict[Node, list[Node] | None]:
    """For each value that the user could need, what it could compute that from, or None if it must load it.

    A value that is smaller than the user's space is always loaded, since it would be computed many times over.
    """
    user_elements = _elements(user_space.shape)
    recipes: dict[Node, list[Node] | None] = dict.fromkeys(wanted)
    costly_ops = 0
    for node in reversed(nodes):
        if node not in recipes or not isinstance(node, Compute):
            continue
        if node.op.has(Random) or _elements(node.shape) < user_elements:
            continue
        if node.op.has(Costly):
            costly_ops += 1
            if costly_ops > MAX_COSTLY_OPS:
                continue
        operands = [operand for operand in node.operands if not _is_free(operand)]
        recipes[node] = operands
        for operand in operands:
            recipes.setdefault(operand, None)
    return recipes


def _is_free(node: Node) -> bool:
    """Whether a kernel has this value without reading memory."""
    return isinstance(node, Constant) or (isinstance(node, Load) and node.view.buffer.is_positions)


def _elements(shape: Shape) -> int:
    """A guess at their count. A size counts as at least 1, since one that is empty at the guess is not so always."""
    return prod(max(typical(size), 1) for size in shape)


def is_large_beside(view: View, shape: Shape) -> bool:
    """Whether a view has as many elements in memory as a kernel over `shape` has steps."""
    distinct = tuple(size for size, stride in zip(view.shape, view.strides, strict=True) if stride != 0)
    return not view.buffer.is_positions and _elements(distinct) >= _elements(shape)


def computed_again(node: Node, known: dict[Node, Node], copies: list[Node]) -> Node:
    """A copy of `node` that starts from the `known` values. Each new node is added to `known`, and to `copies`."""
    if isinstance(node, Load | Constant):
        return node
    if node not in known:
        operands = [computed_again(operand, known, copies) for operand in node.operands]
        known[node] = replace(node, operands=operands)
        copies.append(known[node])
    return known[node]
