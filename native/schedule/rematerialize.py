"""Frees an activation that only a weight's gradient would keep, where a backward kernel can write it again for little.

    forward     z = relu(norm(y))       out = w @ z
    backward    dw = g @ z'             dz = w' @ g         dy = norm_grad(relu_grad(dz))

The last kernel computes `norm(y)` anyway. So it also stores `z`, and the product for `dw` moves to just after it. The
first `z` then dies in the forward pass. In the backward half of a `split`, it is not stored at all.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from math import prod

from ...dialects.core.traits import Costly, Random
from ..graph.nodes import Compute, Constant, Depthwise, HostStage, Load, Node, Product, Store
from ..graph.views import Buffer, View, typical
from .dependencies import live
from .groups import Group
from .recompute import computed_again

MAX_NEW_NODES = 6  # that the backward kernel takes on
MAX_STAGES_PASSED = 12  # by a product that moves down


def rematerialized(groups: list[Group], results: list[View]) -> list[Group]:
    """The groups, which are in an order in which they can run, with such activations written a second time."""
    if any(isinstance(group.nodes[0], HostStage) for group in groups):
        return groups
    time: dict[Group, float] = {group: index for index, group in enumerate(groups)}
    users: dict[Buffer, list[Group]] = defaultdict(list)  # that read it or write it, in order
    last_to_know: dict[Node, Group] = {}
    for group in groups:
        for buffer in {view.buffer for node in group.nodes for view in (*node.reads, *node.writes)}:
            users[buffer].append(group)
        last_to_know.update(dict.fromkeys(group.known, group))
    writers = Counter(view.buffer for group in groups for node in group.nodes for view in node.writes)
    kept = {*(view.buffer for view in results), *(buffer for buffer, count in writers.items() if count > 1)}

    for group in groups:
        for store in list(group.nodes):
            if not isinstance(store, Store) or not _fills_its_buffer(store) or store.view.buffer in kept:
                continue
            (value,) = store.operands
            later = _last_to_know_a_part(value, last_to_know)
            if not later or time[later] <= time[group]:
                continue
            if not later.space or not group.space or later.space.shape != group.space.shape:
                continue
            all_readers = [user for user in users[store.view.buffer] if user is not group]
            staying = [reader for reader in all_readers if not _can_follow(reader, later, time, users)]
            middle = (time[group] + time[later]) / 2
            if any(time[reader] > middle for reader in staying):
                continue
            readers = [reader for reader in all_readers if time[reader] > middle or not staying]
            if readers and _is_nearly_known(value, later):
                again = _store_again(store, later)
                for reader in readers:
                    reader.nodes = [_reading(reader.nodes[0], store.view.buffer, again)]
                    time[reader] = max(time[reader], time[later] + 0.5)
                if not staying:
                    group.nodes.remove(store)
                    group.nodes = live(group.nodes, [view for node in group.nodes for view in node.writes])
    return sorted((group for group in groups if group.nodes), key=time.__getitem__)


def _fills_its_buffer(store: Store) -> bool:
    buffer = store.view.buffer
    is_wide = buffer.dtype.itemsize >= 4  # a copy in bfloat16 is small enough to keep
    return is_wide and not store.op and buffer.fill is None and prod(store.shape) == buffer.size


def _new_nodes(value: Node, stops: "dict[Node, Group] | dict[Node, Node]") -> list[Node]:
    """The value and the first few that it is computed from, up to and including those among `stops`."""
    found = [value]
    for node in found:  # which grows on the way
        if node not in stops and len(found) <= 3 * MAX_NEW_NODES:
            found += (operand for operand in dict.fromkeys(node.operands) if operand not in found)
    return found


def _last_to_know_a_part(value: Node, last_to_know: dict[Node, Group]) -> Group | None:
    parts = (node for node in _new_nodes(value, last_to_know) if node.shape == value.shape)
    return next((last_to_know[node] for node in parts if node in last_to_know), None)


def _is_nearly_known(value: Node, group: Group) -> bool:
    """Whether a few cheap ops give the value from what a group has, and from loads that are small or that it makes."""
    if isinstance(group.known.get(value), Load):
        return False
    loaded = {view for node in group.nodes for view in node.reads}
    new = [node for node in _new_nodes(value, group.known) if node not in group.known]
    computed = [node for node in new if not isinstance(node, Load | Constant)]
    for node in new:
        if isinstance(node, Load) and node.view not in loaded and _size(node) >= _size(value):
            return False
    are_cheap = all(isinstance(x, Compute) and not (x.op.has(Costly) or x.op.has(Random)) for x in computed)
    return are_cheap and len(computed) <= MAX_NEW_NODES


def _size(node: Node) -> int:
    return prod(map(typical, node.shape))


def _can_follow(reader: Group, group: Group, time: dict[Group, float], users: dict[Buffer, list[Group]]) -> bool:
    """Whether a stage is a product whose result nothing needs until `group` has run."""
    node = reader.nodes[0]
    if not isinstance(node, Product | Depthwise) or time[group] - time[reader] > MAX_STAGES_PASSED:
        return False
    others = [user for view in node.writes for user in users[view.buffer] if user is not reader]
    return all(time[user] >= time[group] + 1 for user in others)


def _store_again(store: Store, group: Group) -> Buffer:
    view = store.view._replace(buffer=replace(store.view.buffer))
    value = computed_again(store.operands[0], group.known, group.nodes)
    group.nodes.append(replace(store, operands=[value], view=view))
    return view.buffer


def _reading(node: Node, old: Buffer, new: Buffer) -> Node:
    if isinstance(node, Product):
        x, y = (each.in_buffer(new) if each.view.buffer is old else each for each in (node.x, node.y))
        return replace(node, x=x, y=y)
    assert isinstance(node, Depthwise)
    x, filter, y = (each._replace(buffer=new) if each.buffer is old else each for each in (node.x, node.filter, node.y))
    return replace(node, x=x, filter=filter, y=y)
