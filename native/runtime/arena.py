"""Places buffers in memory, so that those that are never live together share it."""

from bisect import insort
from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import NamedTuple, Protocol

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.errors import need
from ..graph.views import Buffer

LINE = 64  # bytes; a vector that straddles two cache lines costs two accesses
MAX_BYTES = 2**62
MIN_LENT_BYTES = 2**19  # bytes, of a result that is worth lending out
MIN_BORROWED_BYTES = 2**16


class Use(Protocol):
    @property
    def buffers(self) -> Collection[Buffer]: ...

    @property
    def overwrites(self) -> Mapping[Buffer, Sequence[Buffer]]: ...


class Span(NamedTuple):
    start: int
    end: int


class Layout(NamedTuple):
    places: dict[Buffer, tuple[Buffer | None, int]]  # in a result, or else in the arena
    size: int  # of the arena
    live_bytes: list[int]  # at each step


def aligned_bytes(count: int) -> Array:
    need(count < MAX_BYTES, f"out of memory: the call needs {count} bytes")
    memory = np.empty(count + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + count]


def whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def lay_out(steps: Sequence[Use], sizes: Mapping[Buffer, int], results: Mapping[Buffer, int]) -> Layout:
    """Each of `sizes` gets the tightest gap that there is when it is first used.

    A result's memory is idle until its first write, so it is lent to buffers that die before then. In a training step
    the first layers' gradients come last, and so they hold the last layers' activations.
    """
    last_use = {buffer: time for time, step in enumerate(steps) for buffer in step.buffers}
    first_use: dict[Buffer | None, float] = {None: inf}
    first_use |= {buffer: time for time, step in reversed(list(enumerate(steps))) for buffer in step.buffers}
    # Those that are needed first are tried first, which keeps the others for buffers that live longer.
    lenders = sorted(
        (b for b, size in results.items() if size >= MIN_LENT_BYTES and b in first_use), key=first_use.__getitem__
    )
    live: dict[Buffer | None, list[Span]] = {owner: [] for owner in (None, *lenders)}
    spans: dict[Buffer, tuple[Buffer | None, Span]] = {}
    live_bytes = []
    total = 0

    def allocate(buffer: Buffer) -> tuple[Buffer | None, Span]:
        size = whole_lines(sizes[buffer])
        for lender in lenders if size >= MIN_BORROWED_BYTES else ():
            is_idle = results[lender] >= size and first_use[lender] > last_use[buffer]
            if is_idle and (span := _tightest_gap(live[lender], size)).end <= results[lender]:
                return lender, span
        return None, _tightest_gap(live[None], size)

    for time, step in enumerate(steps):
        total += sum(results.get(buffer, 0) for buffer in step.buffers if first_use[buffer] == time)
        buffers = [buffer for buffer in step.buffers if buffer in sizes]
        dying = [buffer for buffer in buffers if last_use[buffer] == time]
        for buffer in (buffer for buffer in buffers if buffer not in spans):
            # Memory that has just been read is in the cache, so writing over it is cheapest.
            for old in step.overwrites.get(buffer, ()):
                if old in dying and sizes[old] == sizes[buffer] and first_use[spans[old][0]] > last_use[buffer]:
                    dying.remove(old)
                    spans[buffer] = spans[old]
                    break
            else:
                owner, span = spans[buffer] = allocate(buffer)
                insort(live[owner], span)
                total += span.end - span.start
        live_bytes.append(total)
        for owner, span in map(spans.__getitem__, dying):
            live[owner].remove(span)
            total -= span.end - span.start
    size = max((span.end for owner, span in spans.values() if owner is None), default=0)
    return Layout({buffer: (owner, span.start) for buffer, (owner, span) in spans.items()}, size, live_bytes)


def _tightest_gap(live: list[Span], size: int) -> Span:
    tightest = inf
    best = None
    end = 0
    for start, stop in live:
        if size <= start - end < tightest:
            tightest = start - end
            best = end
        end = stop
    start = end if best is None else best
    return Span(start, start + size)


class Arena(NamedTuple):
    memory: Array
    address: int
    size: int


class Arenas:
    """Memory that calls take turns to use. A fresh arena costs a page fault for every page, so a training loop keeps
    its own. But a large one goes back after a call that stands alone, or once the calls become much smaller."""

    ALWAYS_KEPT = 2**25  # bytes
    MAX_WASTE = 4  # times what a call needs

    def __init__(self) -> None:
        self._idle: list[Arena] = []
        self._last_size = 0

    def take(self, size: int) -> Arena:
        try:
            while not size <= (arena := self._idle.pop()).size <= max(self.ALWAYS_KEPT, self.MAX_WASTE * size):
                del arena
        except IndexError:
            memory = aligned_bytes(size)
            return Arena(memory, memory.ctypes.data, size)
        return arena

    def give_back(self, arena: Arena, size: int) -> None:
        if arena.size <= max(self.ALWAYS_KEPT, self.MAX_WASTE * self._last_size):
            self._idle.append(arena)
        self._last_size = size
