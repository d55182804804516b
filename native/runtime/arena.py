"""Places buffers in one block of memory, so that those that are never live together share it."""

from bisect import insort
from collections.abc import Sequence

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.errors import need
from ..graph.views import Buffer
from ..kernels.steps import Step

MOST_BYTES = 2**62
LINE = 64  # bytes; a vector that straddles two cache lines costs two accesses


def aligned_bytes(count: int) -> Array:
    need(count < MOST_BYTES, f"out of memory: the call needs {count} bytes")
    memory = np.empty(count + LINE, np.uint8)
    start = -memory.ctypes.data % LINE
    return memory[start : start + count]


def lay_out(steps: Sequence[Step], sizes: dict[Buffer, int]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer in `sizes`, and the bytes that they take in all."""
    last_use = {buffer: step for step in steps for buffer in step.buffers}
    spans: dict[Buffer, tuple[int, int]] = {}
    live: list[tuple[int, int]] = []
    for step in steps:
        buffers = [buffer for buffer in dict.fromkeys(step.buffers) if buffer in sizes]
        dying = [buffer for buffer in buffers if last_use[buffer] is step]
        for buffer in (buffer for buffer in buffers if buffer not in spans):
            # Memory that has just been read is in the cache, so writing over it is cheapest.
            spare = (old for old in step.overwrites.get(buffer, ()) if old in dying and sizes[old] == sizes[buffer])
            if old := next(spare, None):
                dying.remove(old)
                spans[buffer] = spans[old]
            else:
                spans[buffer] = _tightest_gap(live, whole_lines(sizes[buffer]))
                insort(live, spans[buffer])
        for buffer in dying:
            live.remove(spans[buffer])
    return {buffer: start for buffer, (start, _) in spans.items()}, max((end for _, end in spans.values()), default=0)


def whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def _tightest_gap(live: list[tuple[int, int]], size: int) -> tuple[int, int]:
    ends = [0, *(end for _, end in live)]
    gaps = ((start - end, end) for end, (start, _) in zip(ends, live, strict=False) if start - end >= size)
    _, start = min(gaps, default=(0, ends[-1]))
    return start, start + size
