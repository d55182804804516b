"""The threads that kernels share their work with."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from typing import Any

MOST_THREADS = 1024


def default_count() -> int:
    """`OMP_NUM_THREADS`, which may list a count for each level of nesting, or else the cores that we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def even_axis(lengths: Sequence[int], count: int) -> int:
    """The first axis that `count` threads can share evenly enough, so that each has its own stretch of memory."""
    return max(range(len(lengths)), key=lambda i: min(lengths[i] / -(-lengths[i] // count), 0.85 * count))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """By process, since a forked child has none of its parent's threads. A thread starts only if none is idle."""
    return ThreadPoolExecutor(MOST_THREADS, "xdsl-paddle")


def run_together(function: Callable[[Any], Any], parts: Sequence[Any]) -> list[Any]:
    # The context holds NumPy's setting not to warn of overflow.
    futures = [_pool(os.getpid()).submit(copy_context().run, function, part) for part in parts[1:]]
    try:
        return [function(parts[0]), *(future.result() for future in futures)]
    finally:
        wait(futures)  # even after an interrupt, since they write to memory that the caller is about to free
