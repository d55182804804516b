"""Places buffers in memory, so that those that are never live together share it."""

from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.errors import need
from ...lowering.analysis.placement import ALIGNMENT, FreeList, Span, aligned
from ..graph.views import Buffer

MAX_BYTES = 2**62
MIN_LENT_BYTES = 2**19  # bytes, of a result that is worth lending out
MIN_BORROWED_BYTES = 2**16


class Use(Protocol):
    """Something that runs at one time, and the buffers that it touches."""

    @property
    def buffers(self) -> Collection[Buffer]: ...

    @property
    def overwrites(self) -> Mapping[Buffer, Sequence[Buffer]]: ...


class Slot(NamedTuple):
    owner: Buffer | None  # the result that lends the memory, or None for the arena
    span: Span


class Layout(NamedTuple):
    places: dict[Buffer, Slot]
    size: int  # of the arena
    live_bytes: list[int]  # at each time


def lay_out(uses: Sequence[Use], sizes: Mapping[Buffer, int], results: Mapping[Buffer, int]) -> Layout:
    """Give each temporary of `sizes` the tightest gap that there is when it is first used.

    A result's memory is idle until its first write, so it is lent to buffers that die before then. In a training step
    the first layers' gradients come last, and so they hold the last layers' activations.
    """
    first_use: dict[Buffer | None, float] = {None: inf}  # the arena is idle for ever
    last_use: dict[Buffer, int] = {}
    for time, use in enumerate(uses):
        for buffer in use.buffers:
            first_use.setdefault(buffer, time)
            last_use[buffer] = time
    lenders = [buffer for buffer, size in results.items() if size >= MIN_LENT_BYTES and buffer in first_use]
    lenders.sort(key=first_use.__getitem__)  # which keeps the later ones for buffers that live longer
    memories = {owner: FreeList() for owner in (None, *lenders)}
    slots: dict[Buffer, Slot] = {}

    def is_idle_for(buffer: Buffer, owner: Buffer | None) -> bool:
        return first_use[owner] > last_use[buffer]

    def free_slot(buffer: Buffer) -> Slot:
        size = sizes[buffer]
        if size >= MIN_BORROWED_BYTES:
            for lender in lenders[bisect_right(lenders, last_use[buffer], key=first_use.__getitem__) :]:
                if results[lender] >= size and (span := memories[lender].take(size, results[lender])):
                    return Slot(lender, span)
        span = memories[None].take(size)
        assert span is not None
        return Slot(None, span)

    live_bytes: list[int] = []
    total = 0
    for time, use in enumerate(uses):
        total += sum(results.get(buffer, 0) for buffer in use.buffers if first_use[buffer] == time)
        temporaries = [buffer for buffer in use.buffers if buffer in sizes]
        dying = [buffer for buffer in temporaries if last_use[buffer] == time]
        for buffer in temporaries:
            if buffer in slots:
                continue
            # Memory that has just been read is in the cache, so writing over it is cheapest.
            for old in use.overwrites.get(buffer, ()):
                if old in dying and sizes[old] == sizes[buffer] and is_idle_for(buffer, slots[old].owner):
                    dying.remove(old)
                    slots[buffer] = slots[old]
                    break
            else:
                slots[buffer] = free_slot(buffer)
                span = slots[buffer].span
                total += span.end - span.start
        live_bytes.append(total)
        for buffer in dying:
            owner, span = slots[buffer]
            memories[owner].give_back(span)
            total -= span.end - span.start
    size = max((span.end for owner, span in slots.values() if owner is None), default=0)
    return Layout(slots, size, live_bytes)


class Memory(NamedTuple):
    """Aligned bytes, which lie within `owner`."""

    owner: Array
    address: int
    size: int

    @staticmethod
    def new(size: int) -> "Memory":
        need(size < MAX_BYTES, f"out of memory: the call needs {size} bytes")
        owner = np.empty(size + ALIGNMENT, np.uint8)
        return Memory(owner, aligned(owner.ctypes.data), size)


class Arenas:
    """Memory that calls take turns to use.

    A fresh arena costs a page fault for every page, so a training loop keeps its own. But a large one goes back after
    a call that stands alone, or once the calls become much smaller.
    """

    ALWAYS_KEPT = 2**25  # bytes
    MAX_WASTE = 4  # times what a call needs

    def __init__(self) -> None:
        self._idle: list[Memory] = []
        self._last_size = 0

    @classmethod
    def is_worth_keeping(cls, size: int, needed: int) -> bool:
        return size <= max(cls.ALWAYS_KEPT, cls.MAX_WASTE * needed)

    def take(self, size: int) -> Memory:
        try:
            while (arena := self._idle.pop()).size < size or not self.is_worth_keeping(arena.size, size):
                del arena
        except IndexError:
            return Memory.new(size)
        return arena

    def give_back(self, arena: Memory, size: int) -> None:
        if self.is_worth_keeping(arena.size, self._last_size):
            self._idle.append(arena)
        self._last_size = size
