"""Memory, and the ways to look at it. Sizes are symbolic while a program compiles, and plain ints in a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeAlias

from ...dialects.core.dtypes import INT64, Array, DType
from ...dialects.shapes import dims
from ...dialects.shapes.dims import Dim, Shape, largest, provably_differ, smallest


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Dim
    fill: float | None = None  # what it holds before its first write
    contents: Array | None = None  # of a constant, whose elements may be dims
    is_positions: bool = False  # its element `i` is `i`, so it needs no memory


POSITIONS = Buffer(INT64, 0, is_positions=True)
Order: TypeAlias = tuple[int, ...] | None  # of axes in memory, outermost first; None is row-major


@lru_cache(maxsize=4096)
def typical(dim: Dim) -> int:
    """A guess at its value, by which sizes and strides are compared."""
    return dims.typical(dim)


class Run(NamedTuple):
    """Neighbouring axes that act as one."""

    size: Dim
    stride: Dim


class View(NamedTuple):
    """Strides and offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(start: "View", shape: Shape) -> "View":
        return View(start.buffer, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))), start.offset)

    @staticmethod
    def new(
        shape: Shape, dtype: DType, order: Order = None, fill: float | None = None, contents: Array | None = None
    ) -> "View":
        strides: list[Dim] = [0] * len(shape)
        size: Dim = 1
        for axis in reversed(order or range(len(shape))):
            strides[axis] = size
            size = size * shape[axis]
        return View(Buffer(dtype, size, fill, contents), shape, tuple(strides))

    @property
    def order(self) -> Order:
        """Its axes as they lie in memory. That is None if it is row-major, and also if it repeats elements."""
        filled = [axis for axis, size in enumerate(self.shape) if size != 1]
        steps = {axis: abs(typical(self.strides[axis])) for axis in filled}
        ordered = sorted(filled, key=lambda axis: -steps[axis])
        if ordered == filled or not all(steps.values()):
            return None
        if any(steps[outer] <= steps[inner] * (typical(self.shape[inner]) - 1) for outer, inner in pairwise(ordered)):
            return None
        return *(axis for axis in range(len(self.shape)) if axis not in filled), *ordered

    def transposed(self, perm: Sequence[int]) -> "View":
        return self._replace(shape=tuple(self.shape[a] for a in perm), strides=tuple(self.strides[a] for a in perm))

    def in_memory_order(self) -> "View":
        return self.transposed(self.order or range(len(self.shape)))

    @property
    def mT(self) -> "View":
        return self.transposed([*range(len(self.shape) - 2), -1, -2])

    def narrowed(self, axis: int, first: Dim, length: Dim, step: int = 1) -> "View":
        shape = list(self.shape)
        strides = list(self.strides)
        shape[axis] = length
        strides[axis] = strides[axis] * step
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + first * self.strides[axis])

    def broadcast(self, shape: Shape) -> "View":
        """The view broadcast to `shape`, which may lack its leading 1s.

        An axis that may be 1 gets a stride that is 0 just when it is.
        """
        strides: list[Dim] = [0] * len(shape)
        for axis in range(-min(len(shape), len(self.shape)), 0):
            size = self.shape[axis]
            strides[axis] = self.strides[axis]
            if not (size == shape[axis] != 1 or provably_differ(size, 1)):
                strides[axis] *= smallest(largest(size - 1, 0), 1)
        return View(self.buffer, shape, tuple(strides), self.offset)

    def runs(self) -> list[Run]:
        """Its axes, with those joined that act as one."""
        runs: list[Run] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if runs and runs[-1].stride == size * stride:
                runs[-1] = Run(runs[-1].size * size, stride)
            else:
                runs.append(Run(size, stride))
        return runs

    def reshaped(self, shape: Shape) -> "View | None":
        """The same elements as `shape`, which has as many, or None if that needs a copy."""
        runs = self.runs() or [Run(1, 1)]
        strides = []
        taken = 1
        for size in reversed(shape):
            if taken == runs[-1].size and len(runs) > 1:
                runs = runs[:-1]
                taken = 1
            strides.append(runs[-1].stride * taken)
            taken *= size
        if len(runs) == 1:
            return View(self.buffer, shape, tuple(reversed(strides)), self.offset)
        return None

    @property
    def is_dense(self) -> bool:
        """Whether its elements follow each other, in row-major order."""
        return [stride for _, stride in self.runs()] in ([], [1])

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in row-major order."""
        return self.is_dense and self.offset == 0 and prod(self.shape) == self.buffer.size

    def is_within_buffer(self, size_of: Callable[[Dim], int]) -> bool:
        low = high = size_of(self.offset)
        for size, stride in zip(map(size_of, self.shape), map(size_of, self.strides), strict=True):
            if not size:
                return True
            if stride < 0:
                low += stride * (size - 1)
            else:
                high += stride * (size - 1)
        return self.buffer.is_positions or 0 <= low <= high < size_of(self.buffer.size)
