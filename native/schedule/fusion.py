"""Puts the nodes of a block into groups, each of which becomes one stage, and puts the groups in order.

It takes four steps. For `softmax(x @ w + b) * exp(mask)`, in which the matrices are `[m, n]`:

1. `place` puts each node as early as it can go. The product has level 0, and so has `exp`, which needs only an
   argument. `add` reads the product's memory, so it starts a group at level 1. The softmax's `max` loops over the same
   space, in rows, and joins that group. So do `subtract`, `exp`, `sum`, `divide` and `multiply`.
2. `sink` moves a group down into its first user. `exp(mask)` joins level 1, and so needs no memory.
3. `connect_through_memory` adds a store and a load for each value that still passes from one group to another.
4. `ordered` sorts the groups.
"""

from collections import defaultdict
from collections.abc import Sequence

from ...dialects.core.traits import Costly
from ..graph.nodes import Compute, Constant, HostStage, Load, Node, Product, Store
from ..graph.views import Buffer, View
from .dependencies import in_order, live
from .groups import Group, Space, common_space, without_leading_ones
from .recompute import computed_again, values_to_pass

MAX_REPEATED = 8  # nodes that a larger kernel may compute again for each of its elements
RECENT_READERS = 8  # of a buffer, that a new one tries to join; this keeps fusion linear in time
MAX_WAITING_PRODUCTS = 6  # whose results a kernel takes on by fusing with those before it
JUST_AFTER = 1e-6  # added to a node's position, for the store of its value


def fuse(nodes: Sequence[Node], results: Sequence[View]) -> list[Group]:
    """The groups, in the order in which they run. Each node's operands are then loads, constants or in its group."""
    fusion = _Fusion(live(nodes, results))
    for node in fusion.nodes:
        fusion.place(node)
    for group in sorted(fusion.groups(), key=lambda group: -group.level):
        fusion.sink(group)
    fusion.connect_through_memory()
    fusion.drop_dead_nodes(results)
    return fusion.ordered()


class _Fusion:
    def __init__(self, nodes: list[Node]):
        self.nodes = nodes
        # The program's order. A node that is added later gets a fraction, which puts it between two others.
        self.position: dict[Node, float] = {node: index for index, node in enumerate(nodes)}
        self.last_host_stage = _last_host_stages(nodes)
        self.group_of: dict[Node, Group] = {}
        # These two hold only the nodes that have been placed.
        self.users: dict[Node | Buffer, list[Node]] = defaultdict(list)
        self.writers: dict[Buffer, list[Node]] = defaultdict(list)

    def groups(self) -> list[Group]:
        return list(dict.fromkeys(self.group_of.values()))

    # 1. Place

    def place(self, node: Node) -> None:
        """Give a node the lowest level that it can have, and fuse it with what it can on that level."""
        producers = list(dict.fromkeys(self.group_of[operand] for operand in _computed_operands(node)))
        after_producers = [producer.level for producer in producers]
        after_writers = [writer.level + 1 for writer in self._must_finish_before(node)]
        group = Group.of(node, level=max([0, *after_producers, *after_writers]))
        self.group_of[node] = group
        self._join_producers(group, producers)
        self._join_other_readers(node)
        for source in (*_computed_operands(node), *(view.buffer for view in node.reads)):
            self.users[source].append(node)
        for view in node.writes:
            self.writers[view.buffer].append(node)

    def _must_finish_before(self, node: Node) -> list[Group]:
        """The groups that write the memory that a node uses, or that find the sizes that it may use."""
        writers = [writer for view in node.reads for writer in self.writers[view.buffer]]
        # Stores to one buffer never overlap, so they go in any order. Another writer, such as a product, may overwrite.
        if not isinstance(node, Store):
            writers += (writer for view in node.writes for writer in self.writers[view.buffer])
        # A store counts wherever it stands, since step 3 can make a node load from one that is later in the program.
        needed = [
            writer for writer in writers if isinstance(writer, Store) or self.position[writer] < self.position[node]
        ]
        if node in self.last_host_stage:
            needed.append(self.last_host_stage[node])
        return [self.group_of[other] for other in needed]

    def _join_producers(self, group: Group, producers: list[Group]) -> None:
        """Merge a new group with the producers on its level. If it cannot join them all, it must follow them."""
        beside = [producer for producer in producers if producer.level == group.level]
        if not beside:
            return
        if space := common_space([group, *beside]):
            self._merge([group, *beside], space, group.level)
        else:
            group.level += 1

    def _join_other_readers(self, node: Node) -> None:
        """Merge a node's group with others of its level that read the same large buffer, which is then read once."""
        for view in node.reads:
            space = self.group_of[node].space
            if space is None or without_leading_ones(view.shape) != space.shape:
                continue
            for reader in self.users[view.buffer][-RECENT_READERS:]:
                group = self.group_of[node]
                other = self.group_of[reader]
                if other is not group and other.level == group.level and (common := common_space([group, other])):
                    self._merge([group, other], common, group.level)

    def _merge(self, groups: list[Group], space: Space, level: int) -> None:
        """Move all their nodes into the largest of the groups."""
        largest = max(groups, key=lambda group: len(group.nodes))
        for group in groups:
            if group is not largest:
                largest.nodes += group.nodes
                self.group_of.update(dict.fromkeys(group.nodes, largest))
        largest.space = space
        largest.level = level

    # 2. Sink

    def sink(self, group: Group) -> None:
        """Merge a group into its user of the lowest level, unless another group on or below that level needs it."""
        group = self.group_of[group.nodes[0]]  # it may have been merged since the list was made
        users = dict.fromkeys(self.group_of[user] for node in group.nodes for user in self.users[node])
        users.pop(group, None)
        if not users:
            return
        first, *others = sorted(users, key=lambda user: user.level)
        others += self._waiting_for_memory_of(group)
        if any(other.level <= first.level for other in others) or self._would_hoard(group, first):
            return
        if space := common_space([group, first]):
            self._merge([group, first], space, first.level)
        elif first.space and not others and _is_worth_repeating(group, first):
            self._merge([group, first], first.space, first.level)

    def _would_hoard(self, group: Group, user: Group) -> bool:
        """Whether too many products would wait in memory, as the terms of a shared weight's gradient would."""

        def products(reader: Group) -> set[Node]:
            buffers = (view.buffer for node in reader.nodes for view in node.reads)
            return {writer for buffer in buffers for writer in self.writers[buffer] if isinstance(writer, Product)}

        theirs = products(user)
        return len(products(group) | theirs) > max(len(theirs), MAX_WAITING_PRODUCTS)

    def _waiting_for_memory_of(self, group: Group) -> list[Group]:
        """The groups that read or overwrite a buffer that this one writes."""
        waiting: list[Node] = []
        for node in group.nodes:
            for view in node.writes:
                waiting += self.users[view.buffer]
                waiting += (writer for writer in self.writers[view.buffer] if not isinstance(writer, Store))
        return [self.group_of[node] for node in waiting]

    # 3. Connect through memory

    def connect_through_memory(self) -> None:
        """Replace each operand that another group computes by a load, or by a copy that is computed from loads."""
        stored = self._already_stored()
        for group in sorted(self.groups(), key=lambda group: group.level):
            for value in self._to_load(group, stored):
                if value not in stored:
                    stored[value] = self._store(value)
                group.known[value] = stored[value]
            for node in self._in_program_order(group.nodes):
                self._replace_operands(node)

    def _already_stored(self) -> dict[Node, Load]:
        """The values that their own group stores whole, each with the load that gives it back."""
        stored: dict[Node, Load] = {}
        for store in self.nodes:
            if isinstance(store, Store) and not store.op and len(self.writers[store.view.buffer]) == 1:
                (value,) = store.operands
                if value.shape == store.shape and self.group_of.get(value) is self.group_of[store]:
                    stored[value] = Load.of(store.view)
        return stored

    def _to_load(self, group: Group, stored: dict[Node, Load]) -> list[Node]:
        """The values of other groups that this one should load. It computes its other operands from those."""
        wanted: dict[Group, list[Node]] = defaultdict(list)
        for operand in dict.fromkeys(x for node in group.nodes for x in _computed_operands(node)):
            if self.group_of[operand] is not group:
                wanted[self.group_of[operand]].append(operand)
        loaded: list[Node] = []
        for producer, values in wanted.items():
            passed = values_to_pass(self._in_program_order(producer.nodes), values, stored, group.space)
            loaded += self._in_program_order([value for value in passed if not isinstance(value, Load)])
        return loaded

    def _store(self, value: Node) -> Load:
        """Make the group that computes a value store it, and return the load that gives it back."""
        view = View.new(value.shape, value.dtype, value.order)
        store = Store(value.shape, value.dtype, [value], view, source=value.source)
        self._insert(store, self.group_of[value], self.position[value] + JUST_AFTER)
        self.writers[view.buffer].append(store)
        return Load.of(view)

    def _replace_operands(self, node: Node) -> None:
        group = self.group_of[node]
        copies: list[Node] = []
        operands = list(node.operands)
        for index, operand in enumerate(operands):
            if self.group_of.get(operand) is not group:
                operands[index] = computed_again(operand, group.known, copies)
        node.operands = operands
        for index, copy in enumerate(copies):
            # 1/2, 1/3, 1/4 and so on before the node, so that the copies keep their order.
            self._insert(copy, group, self.position[node] - 1 / (2 + index))

    def _insert(self, node: Node, group: Group, position: float) -> None:
        group.nodes.append(node)
        self.group_of[node] = group
        self.position[node] = position

    def drop_dead_nodes(self, results: Sequence[View]) -> None:
        """Forget the nodes whose users all compute them again."""
        alive = set(live(self._in_program_order(list(self.group_of)), results))
        alive.update([operand for node in alive for operand in node.operands])
        for group in self.groups():
            group.nodes = [node for node in group.nodes if node in alive]
            group.known = {old: new for old, new in group.known.items() if new in alive}
        self.group_of = {node: group for node, group in self.group_of.items() if node in alive}
        for writers in self.writers.values():
            writers[:] = [writer for writer in writers if writer in alive]

    # 4. Order

    def ordered(self) -> list[Group]:
        """The groups, each after those that it needs, and the nodes of each in the program's order."""
        needs: dict[Group, list[Group]] = {}
        for group in self.groups():
            group.nodes = self._in_program_order(group.nodes)
            needs[group] = [other for node in group.nodes for other in self._must_finish_before(node)]
        return in_order(needs, lambda group: self.position[group.nodes[0]])

    def _in_program_order(self, nodes: list[Node]) -> list[Node]:
        return sorted(nodes, key=self.position.__getitem__)


def _computed_operands(node: Node) -> list[Node]:
    """The operands that belong to some group. Loads and constants belong to none, since any kernel can have them."""
    return [operand for operand in node.operands if not isinstance(operand, Load | Constant)]


def _last_host_stages(nodes: Sequence[Node]) -> dict[Node, HostStage]:
    """For each node, the last host stage before it, if there is one. The node may use the sizes that this finds."""
    found: dict[Node, HostStage] = {}
    last = None
    for node in nodes:
        if last:
            found[node] = last
        if isinstance(node, HostStage):
            last = node
    return found


def _is_worth_repeating(group: Group, user: Group) -> bool:
    """Whether a kernel over a larger space should compute a group's values each time that it needs them.

    They must be few, and either cheap or the same all along the user's innermost loop, out of which LLVM moves them.
    """
    if group.space is None or len(group.nodes) > MAX_REPEATED:
        return False
    innermost = _innermost_axis(user)
    shape = group.space.shape
    is_invariant = innermost < -len(shape) or shape[innermost] == 1
    return all(isinstance(node, Compute) and (is_invariant or not node.op.has(Costly)) for node in group.nodes)


def _innermost_axis(group: Group) -> int:
    """The axis along which the group's values lie next to each other, counted from the end."""
    for node in group.nodes:
        if node.order:
            return node.order[-1] - len(node.order)
    return -1
