"""Groups of nodes, and the rule for which may share a kernel: they must loop over the same space.

A kernel with the space `[m, n]`, in rows along the last axis, can hold three sorts of node: elementwise ones of the
shape `[m, n]`, reductions of those along a row, and elementwise ones of the shape `[m, 1]`, which run once a row.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import NamedTuple

from ...dialects.shapes.dims import Dim, Shape
from ..graph.nodes import Fusible, Node, Reduce

MAX_FUSED_NODES = 200  # beyond which LLVM's time grows, and the gain does not


class Space(NamedTuple):
    """What a kernel loops over. A row is all of `axes`, at one place on the other axes."""

    shape: Shape  # with no leading 1s
    axes: tuple[int, ...] = ()  # counted from the end

    @staticmethod
    def of(node: Node) -> "Space":
        if isinstance(node, Reduce):
            (terms,) = node.operands
            return Space(without_leading_ones(terms.shape), node.axes)
        return Space(without_leading_ones(node.shape))

    @property
    def per_row_shape(self) -> Shape:
        """The shape of a value that has one element for each row."""
        shape = list(self.shape)
        for axis in self.axes:
            if axis >= -len(shape):
                shape[axis] = 1
        return without_leading_ones(shape)

    def holds(self, other: "Space") -> bool:
        """Whether a kernel over this space can also do the work of one over `other`."""
        return other in (self, Space(self.shape), Space(self.per_row_shape))


@dataclass(eq=False)
class Group:
    """The nodes of one stage.

    Its level is its depth among the groups: it needs only those of lower levels. So two groups of one level never need
    each other, and merging them makes no cycle.
    """

    nodes: list[Node]
    level: int
    space: Space | None  # None for a node that never fuses, such as a product
    known: dict[Node, Node] = field(default_factory=dict)  # values of other groups, and how this one gets each

    @staticmethod
    def of(node: Node, level: int) -> "Group":
        if isinstance(node, Fusible):
            return Group([node], level, Space.of(node))
        return Group([node], level, None)


def common_space(groups: Sequence[Group]) -> Space | None:
    """The space of one kernel that holds all these groups, or None if they cannot share one."""
    if sum(len(group.nodes) for group in groups) > MAX_FUSED_NODES:
        return None
    common = groups[0].space
    for group in groups[1:]:
        if common is None or group.space is None:
            return None
        if common.holds(group.space):
            continue
        if not group.space.holds(common):
            return None
        common = group.space
    return common


def without_leading_ones(shape: Iterable[Dim]) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))
