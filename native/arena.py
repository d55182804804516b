"""Places buffers in one block of memory, so that those that are never live together share it."""

from bisect import insort
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from ..dialects.dtypes import Array
from .views import Buffer

LINE = 64  # bytes; a vector that straddles two cache lines costs two accesses


def aligned_bytes(count: int) -> Array:
    memory = np.empty(count + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + count]


def lay_out(uses: Sequence[Iterable[Buffer]], sizes: dict[Buffer, int]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in `sizes`, and the bytes that all take. `uses` lists the buffers of each step."""
    dying: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, step in {buffer: step for step, used in enumerate(uses) for buffer in used}.items():
        dying[step].append(buffer)
    spans: dict[Buffer, tuple[int, int]] = {}
    live: list[tuple[int, int]] = []
    for step, used in enumerate(uses):
        for buffer in used:
            if buffer in sizes and buffer not in spans:
                size = -(-sizes[buffer] // LINE) * LINE
                ends = [0, *(end for _, end in live)]
                gaps = ((start - end, end) for end, (start, _) in zip(ends, live, strict=False) if start - end >= size)
                _, start = min(gaps, default=(0, ends[-1]))
                spans[buffer] = start, start + size
                insort(live, spans[buffer])
        for buffer in dying[step]:
            if buffer in spans:
                live.remove(spans[buffer])
    return {buffer: start for buffer, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)
