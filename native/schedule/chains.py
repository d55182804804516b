"""Runs stages that keep channels apart on a few channels at a time, so that what they pass on stays in the cache.

    z = relu(norm(x))                     for each few channels c:
    y = depthwise(z, w)        becomes        z = relu(norm(x[c]))
    out = relu(norm(y))                       y[c] = depthwise(z, w[c])
                                              out[c] = relu(norm(y[c]))

Only this loop reads `z`, so that needs the memory of a few channels. A channel is here one index of any axis that is
outermost in all that the stages write. If the images lie outside it, the loop goes over those too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from typing import NamedTuple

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

WIDTHS = symbol("chain.images", 1), symbol("chain.channels", 1)  # of one trip, which the runtime chooses
MAX_STAGES_PASSED = 8  # between two links


class Link(NamedTuple):
    """A stage in which no channel depends on another."""

    stage: FusedKernel | Depthwise | PaddingRepair | SparseProduct
    axes: tuple[int, ...]  # counted from the end: that of the images, if those lie outermost, and that of the channels

    @property
    def sizes(self) -> Shape:
        return tuple(self.stage.shape[axis] for axis in self.axes)

    @property
    def widths(self) -> Shape:
        return WIDTHS[-len(self.axes) :]

    def axes_in(self, view: View) -> tuple[int, ...]:
        """An axis that lies before the view's first is one that it lacks."""
        if isinstance(self.stage, Depthwise | PaddingRepair) and view == self.stage.filter:
            return tuple(range(1 - len(view.shape) - len(self.axes), 1 - len(view.shape)))
        return self.axes

    def is_in_channels(self, view: View) -> bool:
        """Whether its buffer is one stretch for each channel, and each channel of the view lies in its own."""
        size = view.buffer.size
        for axis, count in zip(self.axes_in(view), self.sizes, strict=True):
            if axis < -len(view.shape) or view.shape[axis] != count or view.strides[axis] * count != size:
                return False
            size = view.strides[axis]
        return True

    def narrowed(self, shape: Shape, axes: Sequence[int] = ()) -> Shape:
        """With the channels of one trip, unless it is broadcast along them."""
        sizes = list(shape)
        for axis, size in zip(axes or self.axes, self.widths, strict=True):
            if axis >= -len(shape) and shape[axis] != 1:
                sizes[axis] = size
        return tuple(sizes)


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
        written = _buffers(view for member in members for view in member.writes)
        readers = (member for member in members if not isinstance(member, PaddingRepair))
        if not any(written & _buffers(member.reads) for member in readers):
            done.append(pending.pop())
            continue
        own = {buffer for buffer in written - returned if users[buffer] <= members}
        done += *before, _ChainBuilder(written, own).chain(links)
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
        axes = [axis for axis in range(-len(stage.shape), 0) if axis not in stage.space.axes]
    elif isinstance(stage, Depthwise) or (isinstance(stage, PaddingRepair) and stage.filter.shape[1:3] == (1, 1)):
        axes = [-4, -3]
    elif isinstance(stage, SparseProduct):
        axes = [axis - len(stage.shape) for axis in range(stage.axis)]
    else:
        return None
    for chosen in (*zip(axes), *pairwise(axes)):
        link = Link(stage, chosen)
        channels = link.sizes[-1]
        if isinstance(stage, Depthwise | PaddingRepair) and chosen[-1] != -3:
            continue
        if isinstance(channels, int) and channels > 1 and all(map(link.is_in_channels, stage.writes)):
            return link
    return None


def _continues(links: Sequence[Link], link: Link) -> bool:
    """Whether a link can join the others, and gains by it.

    It gains if it shares with them more than one number for each channel. It can join if whatever one of them writes,
    the others read channel by channel.
    """
    written = _buffers(view for each in links for view in each.stage.writes)
    taken = written & _buffers((*link.stage.reads, *link.stage.writes))
    if link.sizes != links[0].sizes or all(buffer.size == prod(link.sizes) for buffer in taken):
        return False
    written |= _buffers(link.stage.writes)
    reads = ((each, view) for each in (*links, link) for view in each.stage.reads if view.buffer in written)
    return all(each.is_in_channels(view) for each, view in reads)


class _ChainBuilder:
    """Copies links into a block that works on the channels of one trip."""

    def __init__(self, written: Collection[Buffer], own: Collection[Buffer]):
        self.written = written
        self.own = own
        self.moving: dict[View, Buffer] = {}  # maps where the trips start to the buffer of the current one
        self.small: dict[Buffer, Buffer] = {}  # for each of its own buffers, one with room for a trip

    def chain(self, links: Sequence[Link]) -> Chain:
        body = list(map(self._stage, links))
        reads = [view for link in links for view in link.stage.reads]
        writes = [view for link in links for view in link.stage.writes]
        return Chain(
            links[0].stage.shape,
            links[0].stage.dtype,
            [],
            blocks=[Block(body, [])],
            inputs=[view for view in reads if view.buffer not in self.written],
            outputs=[view for view in writes if view.buffer not in self.own],
            cursors=[Cursor(buffer, places) for places, buffer in self.moving.items()],
            counts=links[0].sizes,
            widths=links[0].widths,
        )

    def _stage(self, link: Link) -> Node:
        stage = link.stage
        shape = link.narrowed(stage.shape)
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
            copy = replace(node, shape=link.narrowed(node.shape), operands=[copies[x] for x in node.operands])
            if isinstance(copy, Load | Gather | Store):
                copy.view = self._view(copy.view, link)
            copies[node] = copy
        return FusedKernel(
            Group([copies[node] for node in stage.nodes], 0, stage.space._replace(shape=shape)), stage.cpu
        )

    def _view(self, view: View, link: Link) -> View:
        axes = link.axes_in(view)
        shape = link.narrowed(view.shape, axes)
        if shape == view.shape:  # it is the same for all channels
            return view
        buffer = view.buffer
        # A buffer that is filled before it is written is filled a trip at a time.
        in_trip = Buffer(buffer.dtype, view.strides[axes[-1]] * prod(link.widths), buffer.fill)
        if buffer in self.own:
            return view._replace(buffer=self.small.setdefault(buffer, in_trip), shape=shape)
        whole = [1] * (-axes[0] - len(shape)) + list(view.shape)
        for axis, size in zip(axes, link.sizes, strict=True):
            whole[axis] = size
        steps = view.broadcast(tuple(whole)).strides
        places = View(
            buffer,
            tuple(size // width for size, width in zip(link.sizes, link.widths, strict=True)),
            tuple(steps[axis] * width for axis, width in zip(axes, link.widths, strict=True)),
        )
        moving = in_trip if buffer in self.written else replace(buffer, fill=None, contents=None)
        strides = (steps[axis] if axis in axes else view.strides[axis] for axis in range(-len(shape), 0))
        return View(self.moving.setdefault(places, moving), shape, tuple(strides), view.offset)
