"""The threads that kernels share their work with."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any


def default_count() -> int:
    """`OMP_NUM_THREADS`, which may list a count for each level of nesting, or else the cores that we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """By process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(workers, "xdsl-paddle")


def run_together(function: Callable[[Any], Any], parts: Sequence[Any], threads: int) -> list[Any]:
    futures = [_pool(os.getpid(), threads - 1).submit(function, part) for part in parts[1:]]
    try:
        return [function(parts[0]), *(future.result() for future in futures)]
    finally:
        wait(futures)  # even after an interrupt, since they write to memory that the caller is about to free
