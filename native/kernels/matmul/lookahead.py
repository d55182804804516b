"""Fetches the next block of `y` into the cache while the last tiles of this one are multiplied.

Packing would otherwise wait for memory while the multipliers stand idle. The blocks of a matrix are alike, so one list
says where their cache lines lie from the corner. A micro-kernel takes a stretch of that list, a line every few steps.
"""

from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import INT32, INT64
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.values import Value, larger, select, smaller
from ...cpu import Cpu
from .matrices import Matrices, length, merged

T = TypeVar("T")
MAX_LINES = 8192  # of a block, that are fetched
MAX_STRETCH = 4096  # lines that one call of a micro-kernel takes
LIST_BYTES = (MAX_LINES + MAX_STRETCH) * INT32.itemsize


class Runs(NamedTuple, Generic[T]):
    """A block as runs of neighbouring cache lines."""

    runs: T  # none, if nothing is fetched
    lines: T  # in each
    pitch: T  # in bytes


class Stretch(NamedTuple):
    """The line `i` is at `corner + offsets[i]`."""

    corner: Pointer
    offsets: Pointer

    def fetch(self, index: Value) -> None:
        self.corner.at(self.offsets[index].astype(INT64)).prefetch(level=2)


def runs_of_block(y: Matrices, depth: int, columns: int, itemsize: int, cpu: Cpu) -> Runs[int]:
    """For a block of that size, if its rows or its columns are dense."""
    down = merged(y.rows)[0]
    across = merged(y.columns)[0]
    depth = min(depth, length(y.rows))
    columns = min(columns, length(y.columns))
    for dense, size, other, count in ((across, columns, down, depth), (down, depth, across, columns)):
        if dense.stride == 1 and dense.size >= size > 0 and other.size >= count:
            lines = -(-size * itemsize // cpu.cache_line)
            return Runs(min(count, MAX_LINES // lines), lines, other.stride * itemsize)
    return Runs(0, 0, 0)


class Lookahead:
    """`memory` has `LIST_BYTES`."""

    def __init__(self, f: FunctionBuilder, block: Runs[Value], memory: Pointer):
        self.f = f
        self.offsets = memory.of(INT32)
        self.lines = block.runs * block.lines
        self.idle = Stretch(memory, f.zeros(INT32, MAX_STRETCH))  # a line that is there already
        self.corner = f.variable(0)
        self.cursor = f.variable(0)
        lanes = 8
        line = f.module.cpu.cache_line
        steps = f.number(range(0, lanes * line, line), INT32)
        with f.when(block.runs > 0):
            with f.loop(0, block.runs) as run, f.loop(0, block.lines, lanes) as first:
                # Where this wraps, the wrong lines are fetched, which does no harm.
                start = (run * block.pitch + first * line).astype(INT32)
                self.offsets.vector(run * block.lines + first, lanes).store(start + steps)
            with f.loop(self.lines, self.lines + MAX_STRETCH, lanes) as index:
                self.offsets.vector(index, lanes).store(f.number(0, INT32))

    def aim(self, corner: Pointer, exists: Value, tiles: Value, count: Value) -> None:
        """Start on a block, if it exists. Each of the tiles to come can take `count` lines, and the last ones do."""
        needed = self.lines / larger(count, 1) + 1
        self.corner.set(self.f.address(corner.raw))
        self.cursor.set(select(exists, smaller(needed - tiles, 0) * count, self.lines))

    def take(self, count: Value) -> Stretch:
        cursor = self.cursor.get()
        self.cursor.set(cursor + count)
        is_due = (cursor + count > 0) & (cursor < self.lines)
        corner = self.f.pointer(self.corner.get(), self.idle.corner.dtype)
        offsets = self.offsets.at(larger(cursor, 0))
        return Stretch(corner.only_if(is_due, self.idle.corner), offsets.only_if(is_due, self.idle.offsets))
