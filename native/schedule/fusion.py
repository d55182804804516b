"""Groups nodes into kernels, and puts kernels and calls in order.

Every group has a level, and needs only groups of lower levels. So groups of one level can merge without a cycle.

For `softmax(x @ w + b)`, the product has level 0. `add` reads its memory, so it starts a group at level 1, over
`[m, n]`. `max` loops over the same space, in rows, and joins it; so do `subtract`, `exp`, `sum` and `divide`. That is
`place`, which puts each node as early as it can go. `sink` then moves a group down into its first user, which catches
what depends on arguments alone, such as a mask. Only what still passes between groups is given memory.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import count, dropwhile, pairwise
from typing import NamedTuple

from ...dialects.core.traits import Costly
from ...dialects.shapes.dims import Shape
from ..graph.nodes import Compute, Constant, Fusible, HostStage, Load, Node, Reduce, Store
from ..graph.views import Buffer, View
from .recompute import computed_again, values_to_pass

MAX_FUSED_NODES = 200  # beyond which LLVM's time grows, and the gain does not
MAX_REPEATED = 8  # nodes that a larger kernel may compute again for each of its elements
RECENT_READERS = 8  # of a buffer, that a new one tries to join; this keeps fusion linear in time


class Space(NamedTuple):
    """What a kernel loops over. A row is all of `axes`, at one place on the other axes."""

    shape: Shape
    axes: tuple[int, ...] = ()

    @staticmethod
    def of(node: Node) -> "Space":
        if isinstance(node, Reduce):
            return Space(_trimmed(node.operands[0].shape), node.axes)
        return Space(_trimmed(node.shape))

    @property
    def rows(self) -> Shape:
        return _trimmed(1 if axis in self.axes else size for axis, size in enumerate(self.shape, -len(self.shape)))

    def united(self, other: "Space") -> "Space | None":
        for large, small in ((self, other), (other, self)):
            if small in (large, Space(large.shape), Space(large.rows)):
                return large
        return None


def _trimmed(shape: Iterable[object]) -> Shape:
    return tuple(dropwhile(lambda size: size == 1, shape))  # pyright: ignore[reportReturnType]


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    level: int
    space: Space | None  # None for a call, which is alone in its group


def fuse(nodes: Sequence[Node], results: Sequence[View]) -> list[Group]:
    """In the order in which they run. A value that one group passes to another is now stored and loaded."""
    fusion = _Fusion(live(nodes, results))
    for node in fusion.nodes:
        fusion.place(node)
    for group in sorted(fusion.groups(), key=lambda group: -group.level):
        fusion.sink(group)
    fusion.connect_through_memory(results)
    return fusion.ordered()


def live(nodes: Sequence[Node], results: Sequence[View]) -> list[Node]:
    needed: set[Node | Buffer] = {view.buffer for view in results}
    for node in reversed(nodes):
        if node in needed or isinstance(node, HostStage) or any(view.buffer in needed for view in node.writes):
            needed.update([node], node.operands, (view.buffer for view in node.reads))
    return [node for node in nodes if node in needed]


def _computed(node: Node) -> list[Node]:
    return [operand for operand in node.operands if not isinstance(operand, Load | Constant)]


class _Fusion:
    def __init__(self, nodes: list[Node]):
        self.nodes = nodes
        self.position: dict[Node, float] = {node: index for index, node in enumerate(nodes)}
        # A node may use the sizes that the last cut before it found.
        self.last_cut: dict[Node, Node] = {}
        for before, node in pairwise(nodes):
            if cut := before if isinstance(before, HostStage) else self.last_cut.get(before):
                self.last_cut[node] = cut
        self.group: dict[Node, Group] = {}
        self.users: dict[Node | Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)

    def groups(self) -> list[Group]:
        return list(dict.fromkeys(self.group.values()))

    def _writers_before(self, node: Node) -> list[Group]:
        """The groups that must be complete before it starts."""
        writers = [writer for view in node.reads for writer in self.writers[view.buffer]]
        if not isinstance(node, Store):  # stores to one buffer never overlap, but a product may overwrite one
            writers += (writer for view in node.writes for writer in self.writers[view.buffer])
        earlier = [
            writer for writer in writers if isinstance(writer, Store) or self.position[writer] < self.position[node]
        ]
        return [self.group[other] for other in (*earlier, self.last_cut.get(node)) if other]

    def place(self, node: Node) -> None:
        """As early as it can go, with the groups that make its operands or that read the same memory."""
        makers = list(dict.fromkeys(self.group[operand] for operand in _computed(node)))
        level = max([0, *(g.level for g in makers), *(g.level + 1 for g in self._writers_before(node))])
        space = Space.of(node) if isinstance(node, Fusible) else None
        group = self.group[node] = Group([node], level, space)
        beside = [maker for maker in makers if maker.level == level]
        if united := _united([group, *beside]):
            group = self._merge([group, *beside], united, level)
        elif beside:
            group.level += 1
        for view in node.reads:
            large = group.space and _trimmed(view.shape) == group.space.shape
            for reader in self.users[view.buffer][-RECENT_READERS:] if large else ():
                other = self.group[reader]
                if other is not group and other.level == group.level and (united := _united([group, other])):
                    group = self._merge([group, other], united, group.level)
        for source in (*_computed(node), *(view.buffer for view in node.reads)):
            self.users[source].append(node)
        for view in node.writes:
            self.writers[view.buffer].append(node)

    def _merge(self, groups: list[Group], space: Space, level: int) -> Group:
        merged = max(groups, key=lambda group: len(group.nodes))
        for node in [node for group in groups if group is not merged for node in group.nodes]:
            self.group[node] = merged
            merged.nodes.append(node)
        merged.space = space
        merged.level = level
        return merged

    def sink(self, group: Group) -> None:
        """Join the first group that uses this one, which spares writing and reading what passes between them."""
        group = self.group[group.nodes[0]]
        direct = {self.group[user]: None for node in group.nodes for user in self.users[node]}
        direct.pop(group, None)
        if not direct:
            return
        first, *others = sorted(direct, key=lambda user: user.level)
        for buffer in (view.buffer for node in group.nodes for view in node.writes):
            others += (self.group[user] for user in self.users[buffer])
            others += (self.group[writer] for writer in self.writers[buffer] if not isinstance(writer, Store))
        if all(other.level > first.level for other in others):
            if not others and _is_worth_repeating(group, first):
                repeated = first.space
            else:
                repeated = None
            if space := _united([group, first]) or repeated:
                self._merge([group, first], space, first.level)

    def connect_through_memory(self, results: Sequence[View]) -> None:
        homes = {
            node.operands[0]: Load.of(node.view)
            for node in self.nodes
            if isinstance(node, Store) and not node.op and node.shape == node.operands[0].shape
            if len(self.writers[node.view.buffer]) == 1 and self.group.get(node.operands[0]) is self.group[node]
        }
        for group in sorted(self.groups(), key=lambda group: group.level):
            wanted: dict[Group, list[Node]] = defaultdict(list)
            for operand in dict.fromkeys(x for node in group.nodes for x in _computed(node)):
                if self.group[operand] is not group:
                    wanted[self.group[operand]].append(operand)
            known: dict[Node, Node] = {}
            for maker, values in wanted.items():
                maker.nodes.sort(key=self.position.__getitem__)
                passed = values_to_pass(maker.nodes, values, homes, group.space and group.space.shape)
                for value in sorted(passed, key=lambda x: self.position.get(x, -1)):
                    if not isinstance(value, Load):
                        known[value] = homes[value] = homes.get(value) or self._store(value)
            for node in sorted(group.nodes, key=self.position.__getitem__):
                made: list[Node] = []
                node.operands = [
                    x if self.group.get(x) is group else computed_again(x, known, made) for x in node.operands
                ]
                for index, copy in enumerate(made):
                    self._insert(copy, group, self.position[node] - 1 / (2 + index))
        alive = set(live(sorted(self.group, key=self.position.__getitem__), results))
        for group in self.groups():
            group.nodes = [node for node in group.nodes if node in alive]
        self.group = {node: group for node, group in self.group.items() if node in alive}
        for writers in self.writers.values():
            writers[:] = [writer for writer in writers if writer in alive]

    def _store(self, value: Node) -> Load:
        store = Store(
            value.shape, value.dtype, [value], View.new(value.shape, value.dtype, value.order), source=value.source
        )
        self._insert(store, self.group[value], self.position[value] + 1e-6)
        self.writers[store.view.buffer].append(store)
        return Load.of(store.view)

    def _insert(self, node: Node, group: Group, position: float) -> None:
        group.nodes.append(node)
        self.group[node] = group
        self.position[node] = position

    def ordered(self) -> list[Group]:
        """As near to the program's own order as they can be, which keeps lifetimes short."""
        groups = self.groups()
        for group in groups:
            group.nodes.sort(key=self.position.__getitem__)
        sorter = TopologicalSorter({g: [w for node in g.nodes for w in self._writers_before(node)] for g in groups})
        sorter.prepare()
        ready: list[tuple[float, int, Group]] = []
        order: list[Group] = []
        serial = count()
        while sorter.is_active():
            for group in sorter.get_ready():
                heapq.heappush(ready, (self.position[group.nodes[0]], next(serial), group))
            order.append(heapq.heappop(ready)[-1])
            sorter.done(order[-1])
        return order


def _united(groups: list[Group]) -> Space | None:
    space = groups[0].space
    for group in groups[1:]:
        space = space and group.space and space.united(group.space)
    if sum(len(group.nodes) for group in groups) <= MAX_FUSED_NODES:
        return space
    return None


def _is_worth_repeating(group: Group, user: Group) -> bool:
    """Whether a larger kernel should compute these values each time that it needs them."""
    innermost = next((order[-1] - len(order) for node in user.nodes if (order := node.order)), -1)
    once_a_row = group.space is not None and group.space.shape[innermost:][:1] in ((), (1,))
    simple = all(isinstance(node, Compute) and (once_a_row or not node.op.has(Costly)) for node in group.nodes)
    return simple and len(group.nodes) <= MAX_REPEATED
