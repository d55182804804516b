"""Which values a kernel stores for a later one, and which the later one computes again.

A batch norm's gradient needs `xhat = (y - mean) * scale`, and the masks of the activation after it. Storing those
would take three arrays. The later kernel makes them from `y`, which is in memory already, and two numbers a channel.
This is the minimum cut that `split` uses, over one kernel at a time.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from math import prod

from ...dialects.core.traits import Costly, Random
from ...dialects.shapes.dims import Shape
from ...lowering.analysis.min_cut import cheapest_to_save
from ..graph.nodes import Compute, Constant, Load, Node
from ..graph.views import typical

READ, WRITE = 2, 1  # the costs of a byte; what is written must also be read
MAX_COSTLY_OPS = 2  # ops that are computed again for one kernel


def values_to_pass(
    nodes: Sequence[Node], wanted: Collection[Node], homes: Mapping[Node, Load], space: Shape | None
) -> set[Node]:
    """Those of a kernel's `nodes`, or of their loads, from which the `wanted` ones follow most cheaply.

    `space` is that of the kernel that wants them. A smaller value is passed, or it would be computed many times over.
    """
    elements = prod(map(typical, space or ()))
    recipes: dict[Node, list[Node] | None] = {}
    needed = set(wanted)
    costly = 0
    for node in reversed(nodes):
        if node in needed:
            recipes[node] = None
            if isinstance(node, Compute) and not node.op.has(Random) and _elements(node) >= elements:
                is_dear = node.op.has(Costly)
                costly += is_dear
                if not is_dear or costly <= MAX_COSTLY_OPS:
                    recipes[node] = operands = [x for x in node.operands if not _is_free(x)]
                    needed.update(operands)
    recipes |= {node: None for node in needed if node not in recipes}
    if not any(recipe is not None for recipe in recipes.values()):
        return set(wanted)

    def cost(node: Node) -> int:
        if node in homes:
            return _elements(node) * node.dtype.itemsize * READ - 1
        return _elements(node) * node.dtype.itemsize * (READ if isinstance(node, Load) else READ + WRITE)

    return set(cheapest_to_save(recipes, wanted, cost))


def _is_free(node: Node) -> bool:
    return isinstance(node, Constant) or (isinstance(node, Load) and node.view.buffer.is_positions)


def _elements(node: Node) -> int:
    return prod(map(typical, node.shape))


def computed_again(node: Node, known: dict[Node, Node], made: list[Node]) -> Node:
    """A copy of `node` that starts from the `known` values. The new nodes are added to `made`, in order."""
    if node not in known and not isinstance(node, Load | Constant):
        known[node] = replace(node, operands=[computed_again(operand, known, made) for operand in node.operands])
        made.append(known[node])
    return known.get(node, node)
