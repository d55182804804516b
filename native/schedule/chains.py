"""Runs stages that keep channels apart on a few channels at a time, so that what they pass on stays in the cache.

    z = relu(norm(x))                     for each few channels c:
    y = depthwise(z, w)        becomes        z = relu(norm(x[c]))
    out = relu(norm(y))                       y[c] = depthwise(z, w[c])
                                              out[c] = relu(norm(y[c]))

Only this loop reads `z`, so that needs the memory of a few channels. A channel is here one index of any axis that is
outermost in all that the stages write.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...dialects.pd.constraints import replaced
from ...dialects.shapes.dims import Shape, symbol
from ..graph.nodes import (
    Block,
    Chain,
    Cursor,
    Depthwise,
    Gather,
    HostStage,
    Load,
    Node,
    PaddingRepair,
    SparseProduct,
    Store,
)
from ..graph.views import Buffer, View
from .groups import Group
from .loops import FusedKernel

WIDTH = symbol("chain.width", 1)  # the channels of one trip, which the runtime chooses
MAX_STAGES_PASSED = 8  # between two links


class Link(NamedTuple):
    """A stage in which no channel depends on another."""

    stage: FusedKernel | Depthwise | PaddingRepair | SparseProduct
    channels: int
    axis: int  # counted from the end

    def axis_in(self, view: View) -> int:
        if isinstance(self.stage, Depthwise | PaddingRepair) and view == self.stage.filter:
            return -len(view.shape)
        return self.axis

    def is_in_channels(self, view: View) -> bool:
        """Whether a view is all of its buffer, with each channel in one stretch of it."""
        axis = self.axis_in(view) + len(view.shape)
        if axis < 0 or view.shape[axis] != self.channels:
            return False
        others = sorted(set(range(len(view.shape))) - {axis})
        return view.transposed([axis, *others]).is_whole


class _Series(NamedTuple):
    """Stages that follow each other, sorted into the links and those that can run before them or after them."""

    before: list[Node]
    links: list[Link]
    after: list[Node]


def with_chains(stages: Sequence[Node], results: Sequence[View]) -> list[Node]:
    """The stages, with a `Chain` in place of each series of links."""
    users: dict[Buffer, set[Node]] = defaultdict(set)
    for stage in stages:
        for view in (*stage.reads, *stage.writes):
            users[view.buffer].add(stage)
    returned = _buffers(results)

    done: list[Node] = []
    pending = list(reversed(stages))
    while pending:
        before, links, after = _longest_series(reversed(pending))
        members = {link.stage for link in links}
        if sum(not isinstance(member, PaddingRepair) for member in members) < 2:
            done.append(pending.pop())
            continue
        written = _buffers(view for member in members for view in member.writes)
        own = {buffer for buffer in written - returned if users[buffer] <= members}
        done += *before, _ChainBuilder(own).chain(links)
        pending[-len(before) - len(links) - len(after) :] = reversed(after)
    return done


def _longest_series(stages: Iterable[Node]) -> _Series:
    """It starts with the first stage, and ends with a link."""
    longest = _Series([], [], [])
    before, links, after = _Series([], [], [])
    passed = 0
    for stage in stages:
        link = _as_link(stage)
        must_wait = _conflicts(stage, after)
        if link and not must_wait and (not links or _continues(links, link)):
            links.append(link)
            longest = _Series(before.copy(), links.copy(), after.copy())
            passed = 0
        elif not links or passed == MAX_STAGES_PASSED or isinstance(stage, HostStage):
            break
        else:
            must_wait = must_wait or _conflicts(stage, (each.stage for each in links))
            (after if must_wait else before).append(stage)
            passed += 1
    return longest


def _buffers(views: Iterable[View]) -> set[Buffer]:
    return {view.buffer for view in views}


def _conflicts(stage: Node, others: Iterable[Node]) -> bool:
    """Whether it shares with one of the others a buffer that either writes."""
    written = _buffers(stage.writes)
    used = written | _buffers(stage.reads)
    return any(used & _buffers(other.writes) or written & _buffers(other.reads) for other in others)


def _as_link(stage: Node) -> Link | None:
    if isinstance(stage, FusedKernel):
        if any(isinstance(node, Gather) or (isinstance(node, Store) and node.op) for node in stage.nodes):
            return None
        axes = [axis for axis in range(-len(stage.shape), 0) if axis not in stage.space.axes]
    elif isinstance(stage, Depthwise) or (isinstance(stage, PaddingRepair) and stage.filter.shape[1:3] == (1, 1)):
        axes = [-3]
    elif isinstance(stage, SparseProduct):
        axes = [axis - len(stage.shape) for axis in range(stage.axis)]
    else:
        return None
    for axis in axes:
        channels = stage.shape[axis]
        if isinstance(channels, int) and channels > 1:
            link = Link(stage, channels, axis)
            if all(view.buffer.fill is None and link.is_in_channels(view) for view in stage.writes):
                return link
    return None


def _continues(links: Sequence[Link], link: Link) -> bool:
    """Whether a link can join the others, and gains by it.

    It gains if it reads from them more than one number for each channel. It can join if whatever one of them writes,
    the others read channel by channel.
    """
    written = _buffers(view for each in links for view in each.stage.writes)
    taken = written & _buffers(link.stage.reads)
    if link.channels != links[0].channels or all(buffer.size == link.channels for buffer in taken):
        return False
    written |= _buffers(link.stage.writes)
    reads = ((each, view) for each in (*links, link) for view in each.stage.reads if view.buffer in written)
    return all(each.is_in_channels(view) for each, view in reads)


class _ChainBuilder:
    """Copies links into a block that works on the channels of one trip."""

    def __init__(self, own: Collection[Buffer]):
        self.own = own
        self.moving: dict[View, Buffer] = {}  # maps where the trips start to the buffer of the current one
        self.small: dict[Buffer, Buffer] = {}  # for each of its own buffers, one with room for a trip

    def chain(self, links: Sequence[Link]) -> Chain:
        body = list(map(self._stage, links))
        reads = [view for link in links for view in link.stage.reads]
        writes = [view for link in links for view in link.stage.writes]
        written = _buffers(writes)
        return Chain(
            links[0].stage.shape,
            links[0].stage.dtype,
            [],
            blocks=[Block(body, [])],
            inputs=[view for view in reads if view.buffer not in written],
            outputs=[view for view in writes if view.buffer not in self.own],
            cursors=[Cursor(buffer, places) for places, buffer in self.moving.items()],
            channels=links[0].channels,
            width=WIDTH,
        )

    def _stage(self, link: Link) -> Node:
        stage = link.stage
        shape = _narrowed(stage.shape, link.axis)
        if isinstance(stage, Depthwise):
            x, filter, y = (self._view(view, link) for view in (stage.x, stage.filter, stage.y))
            return replace(stage, shape=shape, x=x, filter=filter, y=y)
        if isinstance(stage, PaddingRepair):
            source, filter, out = (self._view(view, link) for view in stage.reads)
            return replace(stage, shape=shape, source_image=source, filter=filter, out=out)
        if isinstance(stage, SparseProduct):
            return replace(stage, shape=shape, x=self._view(stage.x, link), out=self._view(stage.out, link))
        copies: dict[Node, Node] = {}
        for node in stage.values:
            copy = replace(node, shape=_narrowed(node.shape, link.axis), operands=[copies[x] for x in node.operands])
            if isinstance(copy, Load | Store):
                copy.view = self._view(copy.view, link)
            copies[node] = copy
        return FusedKernel(
            Group([copies[node] for node in stage.nodes], 0, stage.space._replace(shape=shape)), stage.cpu
        )

    def _view(self, view: View, link: Link) -> View:
        shape = _narrowed(view.shape, link.axis_in(view))
        if shape == view.shape:  # it is the same for all channels
            return view
        axis = link.axis_in(view) + len(shape)
        buffer = view.buffer
        if buffer in self.own:
            small = self.small.setdefault(buffer, Buffer(buffer.dtype, view.strides[axis] * WIDTH))
            return view._replace(buffer=small, shape=shape)
        step = view.broadcast(replaced(view.shape, axis, link.channels)).strides[axis]
        places = View(buffer, (link.channels // WIDTH,), (step * WIDTH,))
        moving = self.moving.setdefault(places, replace(buffer, fill=None, contents=None))
        return View(moving, shape, replaced(view.strides, axis, step), view.offset)


def _narrowed(shape: Shape, axis: int) -> Shape:
    """With the channels of one trip along `axis`, unless it is broadcast there."""
    if axis < -len(shape) or shape[axis] == 1:
        return shape
    return replaced(shape, axis + len(shape), WIDTH)
