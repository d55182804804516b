"""Finds a place for a buffer among those that are live with it. A cost report and native code both plan memory so."""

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
