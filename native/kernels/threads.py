"""The threads that kernels share their work with."""

import _thread
import os
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

P = TypeVar("P")
R = TypeVar("R")


def default_count() -> int:
    """`OMP_NUM_THREADS`, which may list a count for each level of nesting, or else the cores that we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_together(function: Callable[[P], R], parts: Sequence[P]) -> list[R]:
    """The results, in any order. `threading` and `concurrent.futures` can hang if Ctrl-C comes at the wrong moment."""
    outcomes: SimpleQueue[R | Exception] = SimpleQueue()

    def run(part: P) -> None:
        try:
            outcomes.put(function(part))
        except Exception as error:
            outcomes.put(error)

    for part in parts[1:]:
        # The context holds NumPy's error settings.
        _thread.start_new_thread(partial(copy_context().run, run, part), ())
    results = [function(parts[0])]
    for _ in parts[1:]:
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        results.append(outcome)
    return results
