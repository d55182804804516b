"""Memory for results, which is used again once the caller has dropped them.

The C library hands large blocks back to the system, and a fresh one costs a page fault for every page. For the values
that a forward pass saves, that can take longer than computing them.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from weakref import WeakValueDictionary, ref

import numpy as np

from ...dialects.core.dtypes import Array, DType
from .arena import Arenas, Memory

MIN_RECYCLED = 2**16  # bytes, below which the C library is quicker
MAX_WASTE = 1.25  # times the size of a result, since the caller may hold it for long


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    size: int  # in bytes


class _Lease:
    """The base of a result, and so of every view of it. When they are all gone, it returns the memory."""

    def __init__(self, memory: Memory, size: int, returned: deque[Memory]):
        self._memory = memory
        self._returned = ref(returned)
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "u1", "data": (memory.address, False)}

    def __del__(self) -> None:
        if (returned := self._returned()) is not None:
            returned.append(self._memory)


class ResultPool:
    """Keeps what comes back from the last two calls, since `out = f(x)` drops a result only after the next call.

    As with an arena, it keeps nothing of a large call that stands alone.
    """

    def __init__(self) -> None:
        self._returned = deque[deque[Memory]](maxlen=2)  # by call
        self._last_total = 0
        _pools[id(self)] = self

    def take(self, types: Sequence[ArrayType]) -> list[Array]:
        total = sum([each.size for each in types])
        if total < MIN_RECYCLED and not self._returned:  # which keeps tiny calls quick
            return [np.empty(shape, dtype) for shape, dtype, _ in types]
        idle = sorted(self.drain(), key=_size)
        returned = deque[Memory]()
        if Arenas.is_worth_keeping(total, self._last_total):
            self._returned.append(returned)
        self._last_total = total

        reused = [_take_fitting(idle, each.size) for each in types]
        idle.clear()  # before more is asked for
        missing = [each.size for each, memory in zip(types, reused, strict=True) if memory is None]
        _free_idle(sum(size for size in missing if size >= MIN_RECYCLED))
        arrays: list[Array] = []
        for (shape, dtype, size), memory in zip(types, reused, strict=True):
            if size < MIN_RECYCLED:
                arrays.append(np.empty(shape, dtype))
            else:
                lease = _Lease(memory or Memory.new(size), size, returned)
                arrays.append(np.ndarray(shape, dtype, np.asarray(lease)))
        return arrays

    def drain(self) -> Iterator[Memory]:
        """Other threads may be returning memory, or taking it."""
        for returned in tuple(self._returned):
            with suppress(IndexError):
                while True:
                    yield returned.pop()


_pools = WeakValueDictionary[int, ResultPool]()


def _free_idle(size: int) -> None:
    """Free as much of other pools' memory as is about to be allocated, so that idle memory does not add up."""
    if size > 0:
        for pool in filter(None, (reference() for reference in _pools.valuerefs())):
            for memory in pool.drain():
                size -= memory.size
                if size <= 0:
                    return


def _size(memory: Memory) -> int:
    return memory.size


def _take_fitting(idle: list[Memory], size: int) -> Memory | None:
    index = bisect_left(idle, size, key=_size)
    if size >= MIN_RECYCLED and index < len(idle) and idle[index].size <= MAX_WASTE * size:
        return idle.pop(index)
    return None
