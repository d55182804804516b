"""Finds a place for a buffer among those that are live with it. A cost report and native code both plan memory so."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

ALIGNMENT = 64  # bytes, of every buffer


class Span(NamedTuple):
    start: int
    end: int


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def tightest_gap(taken: Iterable[Span], size: int) -> Span:
    """The smallest free place that holds `size` bytes, or else the place after all the others.

    `taken` is sorted, and its spans may overlap. Among 0 to 64, 320 to 384 and 512 to 576, a buffer of 100 bytes takes
    384 to 512.
    """
    size = aligned(size)
    tightest = inf
    best = None
    free_from = 0
    for start, end in taken:
        if size <= start - free_from < tightest:
            tightest = start - free_from
            best = free_from
        if end > free_from:
            free_from = end
    if best is None:
        best = free_from
    return Span(best, best + size)


class FreeList:
    """One stretch of memory, from which spans are taken and given back. It places as `tightest_gap` does.

    It keeps the gaps, and not what is taken, so its time does not grow with the number of live buffers.
    """

    def __init__(self) -> None:
        self._top = 0  # all from here on is free
        self._by_size: list[tuple[int, int]] = []  # each gap's size and start, sorted
        self._ends: dict[int, int] = {}  # of the gaps, by their starts
        self._starts: dict[int, int] = {}  # and the reverse

    def take(self, size: int, limit: float = inf) -> Span | None:
        """Take the tightest place for `size` bytes, unless it would end past `limit`."""
        size = aligned(size)
        index = bisect_left(self._by_size, (size, 0))
        if size and index < len(self._by_size):
            _, start = self._by_size[index]
            gap = self._remove(start)
            self._add(Span(start + size, gap.end))
            return Span(start, start + size)
        if self._top + size > limit:
            return None
        self._top += size
        return Span(self._top - size, self._top)

    def give_back(self, span: Span) -> None:
        """Free a span, and join it to the gaps on either side."""
        start, end = span
        if start == end:
            return
        if start in self._starts:
            start = self._remove(self._starts[start]).start
        if end in self._ends:
            end = self._remove(end).end
        if end == self._top:
            self._top = start
        else:
            self._add(Span(start, end))

    def _add(self, gap: Span) -> None:
        if gap.end > gap.start:
            insort(self._by_size, (gap.end - gap.start, gap.start))
            self._ends[gap.start] = gap.end
            self._starts[gap.end] = gap.start

    def _remove(self, start: int) -> Span:
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return Span(start, end)
