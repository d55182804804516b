"""The loops of a fused kernel at the sizes of one call, and their division among threads."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from ...dialects.shapes.dims import Dim
from ..schedule.loops import FusedKernel, stride_range

EVEN_ENOUGH = 0.85  # the share of the time for which each thread has work


class Box(NamedTuple):
    """The steps of a kernel's loops, or one thread's part of them."""

    sizes: list[int]  # by loop
    strides: list[list[int]]  # by access, then by loop
    offsets: list[int]  # by access

    @staticmethod
    def of(kernel: FusedKernel, size_of: Callable[[Dim], int], *, joins_loops: bool = True) -> "Box":
        sizes = [size_of(loop.size) for loop in kernel.loops]
        by_loop = [list(map(size_of, loop.strides)) for loop in kernel.loops]
        if kernel.vector is not None and joins_loops:
            _lengthen_vector_loop(kernel, kernel.vector, sizes, by_loop)
        strides = [[loop[access] for loop in by_loop] for access in range(len(kernel.accesses))]
        return Box(sizes, strides, [size_of(access.view.offset) for access in kernel.accesses])

    def parts(self, kernel: FusedKernel, count: int) -> tuple[int, list["Box"]]:
        """Cut one loop into at most `count` ranges. Return that loop's index, and a box for each range."""
        if count == 1 or not self.sizes:
            return 0, [self]
        steps = self._steps(kernel)
        for index, loop in enumerate(kernel.loops):
            if loop.in_row and not kernel.rows_can_be_shared:
                steps[index] = 1
        cut = _most_even(steps, count)
        count = min(count, steps[cut])
        ends = [steps[cut] * part // count * kernel.step_of(cut) for part in range(count)] + [self.sizes[cut]]
        return cut, [self._narrowed(cut, first, end) for first, end in pairwise(ends)]

    def _steps(self, kernel: FusedKernel) -> list[int]:
        """How many times each loop goes round."""
        return [-(-size // kernel.step_of(index)) for index, size in enumerate(self.sizes)]

    def _narrowed(self, loop: int, first: int, end: int) -> "Box":
        sizes = list(self.sizes)
        sizes[loop] = end - first
        offsets = [offset + first * strides[loop] for offset, strides in zip(self.offsets, self.strides, strict=True)]
        return Box(sizes, self.strides, offsets)

    def separates(self, cut: int, access: int, reach: int) -> bool:
        """Whether different steps of the loop `cut` never touch the same element. One step touches `reach` in a row.

        That holds if its stride is more than the other loops cover, apart from those that step over all of it.
        """
        strides = self.strides[access]
        span = max(1, strides[cut] * self.sizes[cut])
        inner = (loop for loop, stride in enumerate(strides) if loop != cut and stride % span)
        return strides[cut] >= reach + sum((self.sizes[loop] - 1) * strides[loop] for loop in inner)

    def stays_within(self, access: int, size: int, extent: int, step: int) -> bool:
        """Whether an access, with any index below `extent`, touches only a buffer of `size` elements."""
        low = high = self.offsets[access]
        for count, stride in zip((*self.sizes, extent), (*self.strides[access], step), strict=True):
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        return 0 <= low <= high < size or 0 in (*self.sizes, extent)

    def vectors_in_row(self, kernel: FusedKernel) -> int:
        return prod(steps for steps, loop in zip(self._steps(kernel), kernel.loops, strict=True) if loop.in_row)


def _lengthen_vector_loop(kernel: FusedKernel, vector: int, sizes: list[int], strides: list[list[int]]) -> None:
    """Give the vector loop the work of the loops around it, where these sizes turn out to allow that.

    Over a dense `[100, 3]`, the sizes become `[1, 300]`. It changes `sizes` and `strides`, which are by loop.
    """
    loop = kernel.loops[vector]
    for outer in reversed(range(vector)):
        if kernel.loops[outer].in_row != loop.in_row:
            return
        if sizes[vector] == 1 and all(map(_code_allows, loop.strides, strides[outer])):
            strides[vector] = strides[outer]  # a loop of one step may have any stride
        if strides[outer] == [stride * sizes[vector] for stride in strides[vector]]:
            sizes[vector] *= sizes[outer]
            sizes[outer] = 1


def _code_allows(compiled: Dim, stride: int) -> bool:
    """Whether a vector loop that was compiled for one stride can run with another."""
    if isinstance(compiled, int):
        return stride == compiled
    low, high = stride_range(compiled)
    return low <= stride <= high


def _most_even(steps: Sequence[int], threads: int) -> int:
    """The outermost loop that threads can share evenly enough, which gives each its own stretch of memory."""

    def speed_up(loop: int) -> float:
        return min(steps[loop] / -(-steps[loop] // threads), EVEN_ENOUGH * threads)

    return max(range(len(steps)), key=speed_up)
