"""The loop nest of a fused kernel, and the table of numbers that tells it the sizes of one run."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

from ...dialects.core.dtypes import FLOAT64, widened
from ...dialects.core.traits import Costly
from ...dialects.shapes.dims import Dim, bounds, divide_exactly
from ..cpu import Cpu
from ..graph.nodes import Compute, Gather, Load, Node, Reduce, Store
from ..graph.views import Buffer, View
from .fusion import Group, Space

SHORT = 4  # an axis this short fills too few lanes, so another takes its place
# The table has the loops' sizes, and then a row for each access: these entries, and a stride for each loop.
SLOT, OFFSET, EXTENT, STEP, IS_PLAIN, STRIDES = range(6)

Access = Load | Gather | Store


class Loop(NamedTuple):
    size: Dim
    strides: tuple[Dim, ...]  # one for each access
    in_row: bool


class Nest:
    """Loops over rows, and inside them loops along a row. One of all these loops goes a vector at a time."""

    def __init__(self, group: Group, cpu: Cpu):
        assert group.space
        self.nodes, self.space = group.nodes, group.space
        everything = (each for node in self.nodes for each in (*node.operands, node))
        self.accesses: list[Access] = list(dict.fromkeys(node for node in everything if isinstance(node, Access)))
        views = [access.view.broadcast(self.space.shape) for access in self.accesses]
        self.loops: list[Loop] = []
        for axis in sorted(range(-len(self.space.shape), 0), key=lambda axis: axis in self.space.axes):
            loop = Loop(self.space.shape[axis], tuple(view.strides[axis] for view in views), axis in self.space.axes)
            if loop.size != 1:
                joins = self.loops and _continues(self.loops[-1], loop)
                self.loops.append(loop._replace(size=self.loops.pop().size * loop.size) if joins else loop)
        self.vector = max(range(len(self.loops)), key=self._fitness, default=None)
        length = 0 if self.vector is None else self.loops[self.vector].size
        self.lanes = cpu.lanes * self._registers(length, cpu)
        self.whole_vectors = divide_exactly(length, self.lanes) is not None
        # A row is gone over in stages, since what follows a reduction can start only when that is complete.
        self.stage: dict[Node, int] = {}
        for node in self.nodes:
            self.stage[node] = max(self.stage.get(x, 0) + isinstance(x, Reduce) for x in node.operands)
        crossing = (x for node in self.nodes for x in node.operands if self.stage.get(x, inf) < self.stage[node])
        self.spilled = list(dict.fromkeys(node for node in crossing if not self.is_per_row(node)))
        self.scratch_per_vector = sum(widened(node.dtype).itemsize for node in self.spilled) * self.lanes

    def _registers(self, length: Dim, cpu: Cpu) -> int:
        """How many make up one vector. Several give the CPU other work while it waits on a long chain of results."""
        if not any(
            isinstance(node, Reduce) or (isinstance(node, Compute) and node.op.has(Costly)) for node in self.nodes
        ):
            return 1
        most = cpu.registers // 8 // (2 if any(node.dtype == FLOAT64 for node in self.nodes) else 1)
        return next((n for n in (4, 2) if n <= most and divide_exactly(length, n * cpu.lanes) is not None), 1)

    def _fitness(self, index: int) -> tuple[bool, int, int]:
        """As the vector loop: long enough, and with the fewest gathers."""
        size, strides, _ = self.loops[index]
        scattered = sum(not 0 <= bounds(stride)[0] <= bounds(stride)[1] <= 1 for stride in strides)
        return bounds(size)[1] > SHORT, -scattered, index

    def is_per_row(self, node: Node) -> bool:
        return all(axis < -len(node.shape) or node.shape[axis] == 1 for axis in self.space.axes)

    @property
    def rows_can_be_shared(self) -> bool:
        """Whether parts of a row can go to different threads: its reductions are only ever accumulated."""
        for node in self.nodes:
            reductions = [operand for operand in node.operands if isinstance(operand, Reduce)]
            if isinstance(node, Store) and reductions and node.op is reductions[0].op:
                continue
            if reductions or (isinstance(node, Store) and self.is_per_row(node)):
                return False
        return True

    @cached_property
    def overwrites(self) -> dict[Buffer, list[Buffer]]:
        """For each output, the inputs whose memory it could take: it writes each element after their last read."""
        last_read: dict[Buffer, int] = {}
        views: dict[Buffer, set[View]] = {}
        order = sorted(self.nodes, key=self.stage.__getitem__)
        for time, node in enumerate(order):
            for view in node.reads:
                last_read[view.buffer] = len(order) if isinstance(node, Gather) else time
                views.setdefault(view.buffer, set()).add(view)
        return {
            store.view.buffer: [
                buffer
                for buffer, read in last_read.items()
                if read <= time
                and buffer.dtype == store.dtype
                and views[buffer] == {store.view._replace(buffer=buffer)}
            ]
            for time, store in enumerate(order)
            if isinstance(store, Store) and not store.op and store.view.is_whole and self.loops
            if Space.of(store).shape == self.space.shape
        }

    def row_of(self, access: Access) -> int:
        return len(self.loops) + self.accesses.index(access) * (STRIDES + len(self.loops))


def _continues(outer: Loop, inner: Loop) -> bool:
    pairs = zip(outer.strides, inner.strides, strict=True)
    return outer.in_row == inner.in_row and all(big == small * inner.size for big, small in pairs)


class Box(NamedTuple):
    """A nest at known sizes, or one thread's part of it."""

    sizes: list[int]
    strides: list[list[int]]  # by loop, then by access
    offsets: list[int]

    @staticmethod
    def of(nest: Nest, size_of: Callable[[Dim], int]) -> "Box":
        sizes = [size_of(loop.size) for loop in nest.loops]
        strides = [[size_of(stride) for stride in loop.strides] for loop in nest.loops]
        box = Box(sizes, strides, [size_of(access.view.offset) for access in nest.accesses])
        if nest.vector is not None:
            box._lengthen(nest, nest.vector)
        return box

    def _lengthen(self, nest: Nest, vector: int) -> None:
        """Give the vector loop the work of the loops around it, where these sizes turn out to allow that."""
        sizes, strides, loop = self.sizes, self.strides, nest.loops[vector]
        for outer in reversed(range(vector)):
            if nest.loops[outer].in_row != loop.in_row:
                return
            ranges = [(dim, dim) if isinstance(dim, int) else stride_range(dim) for dim in loop.strides]
            fits = all(low <= stride <= high for stride, (low, high) in zip(strides[outer], ranges, strict=True))
            if sizes[vector] == 1 and fits:
                strides[vector] = strides[outer]
            if strides[outer] == [stride * sizes[vector] for stride in strides[vector]]:
                sizes[outer], sizes[vector] = 1, sizes[outer] * sizes[vector]

    def parts(self, nest: Nest, count: int) -> tuple[int, list["Box"]]:
        """The loop that is cut, and up to `count` boxes."""
        units = [nest.lanes if index == nest.vector else 1 for index in range(len(self.sizes))]
        steps = [
            -(-size // unit) if not loop.in_row or nest.rows_can_be_shared else 1
            for size, unit, loop in zip(self.sizes, units, nest.loops, strict=True)
        ]
        cut = even_axis(steps, count)
        count = min(count, steps[cut])
        ends = [steps[cut] * part // count * units[cut] for part in range(count)] + [self.sizes[cut]]

        def part(first: int, end: int) -> Box:
            offsets = [offset + first * stride for offset, stride in zip(self.offsets, self.strides[cut], strict=True)]
            return Box([*self.sizes[:cut], end - first, *self.sizes[cut + 1 :]], self.strides, offsets)

        return cut, list(map(part, ends, ends[1:]))

    def separates(self, cut: int, access: int) -> bool:
        """Whether different steps of a loop never touch the same element."""
        stride = self.strides[cut][access]
        span = max(1, stride * self.sizes[cut])
        others = (index for index in range(len(self.sizes)) if index != cut and self.strides[index][access] % span)
        return stride > sum((self.sizes[index] - 1) * self.strides[index][access] for index in others)

    def stays_within(self, access: int, size: int, extent: int, step: int) -> bool:
        """Whether an access, with any index below `extent`, touches only a buffer of `size` elements."""
        loops = [*zip(self.sizes, (strides[access] for strides in self.strides), strict=True), (extent, step)]
        moves = [(count - 1) * stride for count, stride in loops]
        low, high = (self.offsets[access] + sum(pick(move, 0) for move in moves) for pick in (min, max))
        return 0 <= low <= high < size or 0 in (*self.sizes, extent)

    def vectors_in_row(self, nest: Nest) -> int:
        steps = (-(-size // nest.lanes) if index == nest.vector else size for index, size in enumerate(self.sizes))
        return prod(count for count, loop in zip(steps, nest.loops, strict=True) if loop.in_row)


def even_axis(lengths: Sequence[int], count: int) -> int:
    """The first axis that `count` threads can share evenly enough, so that each has its own stretch of memory."""
    return max(range(len(lengths)), key=lambda i: min(lengths[i] / -(-lengths[i] // count), 0.85 * count))


def stride_range(stride: Dim) -> tuple[float, float]:
    """The strides that the code for a vector loop can take."""
    low, high = bounds(stride)
    return (low, high) if 0 <= low <= high <= 1 else (-inf, inf)
