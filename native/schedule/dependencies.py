"""Which nodes need which. A node needs its operands, and the nodes that wrote the buffers that it reads."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import count
from typing import TypeVar

from ..graph.nodes import HostStage, Node
from ..graph.views import Buffer, View

T = TypeVar("T", bound=Hashable)


class Uses:
    """The edges of a graph, for nodes that are given in an order in which they can run."""

    def __init__(self, nodes: Sequence[Node]):
        self.users: dict[Node | Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)
        self.needs: dict[Node, list[Node]] = {}  # what must run before each node
        for node in nodes:
            read = [view.buffer for view in node.reads]
            written = [view.buffer for view in node.writes]
            for source in (*node.operands, *read):
                self.users[source].append(node)
            self.needs[node] = [operand for operand in node.operands if operand in self.needs]
            for buffer in (*read, *written):
                self.needs[node] += self.writers[buffer]
            for buffer in written:
                self.writers[buffer].append(node)


class Accesses:
    """For each buffer, the positions of the stages that read it, and of those that write it."""

    def __init__(self, stages: Sequence[Node]):
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self.writers: dict[Buffer, list[int]] = defaultdict(list)
        for index, stage in enumerate(stages):
            for buffer in {view.buffer for view in stage.reads}:
                self.readers[buffer].append(index)
            for buffer in {view.buffer for view in stage.writes}:
                self.writers[buffer].append(index)


def live(nodes: Sequence[Node], results: Sequence[View]) -> list[Node]:
    """The nodes that the results need. A host stage is always kept, since later sizes may come from it."""
    needed: set[Node | Buffer] = {view.buffer for view in results}
    for node in reversed(nodes):
        if node in needed or isinstance(node, HostStage) or any(view.buffer in needed for view in node.writes):
            needed.add(node)
            needed.update(node.operands)
            needed.update(view.buffer for view in node.reads)
    return [node for node in nodes if node in needed]


def in_order(needs: Mapping[T, Iterable[T]], position: Callable[[T], float]) -> list[T]:
    """A topological order. Of the items that are ready, it always takes the one with the lowest position.

    So it stays as near to the program's own order as it can, which keeps the lives of buffers short.
    """
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    arrivals = count()  # which break ties
    ready: list[tuple[float, int, T]] = []
    order: list[T] = []
    while sorter.is_active():
        for item in sorter.get_ready():
            heapq.heappush(ready, (position(item), next(arrivals), item))
        _, _, first = heapq.heappop(ready)
        order.append(first)
        sorter.done(first)
    return order
