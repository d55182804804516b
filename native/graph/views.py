"""Memory, and the ways to look at it. Sizes are symbolic while a program compiles, and plain ints in a plan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

from ...dialects.core.dtypes import INT64, Array, DType
from ...dialects.shapes.dims import Dim, Shape, largest, provably_differ, smallest


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Dim
    fill: float | None = None  # what it holds before its first write
    contents: Array | None = None  # of a constant, whose elements may be dims


POSITIONS = Buffer(INT64, 0)  # its element `i` is `i`, so it needs no memory


class View(NamedTuple):
    """Strides and offset count elements."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(buffer: Buffer, shape: Shape) -> "View":
        return View(buffer, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @staticmethod
    def new(shape: Shape, dtype: DType, fill: float | None = None, contents: Array | None = None) -> "View":
        return View.dense(Buffer(dtype, prod(shape), fill, contents), shape)

    def transposed(self, perm: Sequence[int]) -> "View":
        return self._replace(shape=tuple(self.shape[a] for a in perm), strides=tuple(self.strides[a] for a in perm))

    @property
    def mT(self) -> "View":
        return self.transposed([*range(len(self.shape) - 2), -1, -2])

    def narrowed(self, axis: int, first: Dim, length: Dim, step: int = 1) -> "View":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return View(self.buffer, tuple(shape), tuple(strides), self.offset + first * self.strides[axis])

    def broadcast(self, shape: Shape) -> "View":
        """An axis that may be 1 gets a stride that is 0 just when it is. Leading 1s may be dropped."""
        strides: list[Dim] = [0] * len(shape)
        for axis in range(-min(len(shape), len(self.shape)), 0):
            size = self.shape[axis]
            stays = size == shape[axis] != 1 or provably_differ(size, 1)
            strides[axis] = self.strides[axis] * (1 if stays else smallest(largest(size - 1, 0), 1))
        return View(self.buffer, shape, tuple(strides), self.offset)

    def runs(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each stretch of axes that acts as one axis."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size != 1:
                joins = bool(runs) and runs[-1][1] == size * stride
                runs.append((runs.pop()[0] * size if joins else size, stride))
        return runs

    def reshaped(self, shape: Shape) -> "View | None":
        """None if that needs a copy. The caller knows that the counts of elements are equal."""
        runs, strides, taken = self.runs() or [(1, 1)], [], 1
        for size in reversed(shape):
            if taken == runs[-1][0] and len(runs) > 1:
                runs, taken = runs[:-1], 1
            strides.append(runs[-1][1] * taken)
            taken *= size
        return View(self.buffer, shape, tuple(reversed(strides)), self.offset) if len(runs) == 1 else None

    @property
    def is_whole(self) -> bool:
        """Whether it is all of its buffer, in row-major order."""
        in_order = [stride for _, stride in self.runs()] in ([], [1])
        return in_order and self.offset == 0 and prod(self.shape) == self.buffer.size

    def evaluated(self, size_of: Callable[[Dim], int]) -> "View":
        shape = tuple(map(size_of, self.shape))
        if 0 in shape:  # where an empty view starts means nothing, and may be outside its buffer
            return View(self.buffer, shape, (0,) * len(shape))
        return View(self.buffer, shape, tuple(map(size_of, self.strides)), size_of(self.offset))
