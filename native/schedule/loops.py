"""The loop nest of a fused kernel, and the table of numbers that tells it the sizes of one run."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

from ...dialects.core.dtypes import FLOAT64, widened
from ...dialects.core.traits import Costly
from ...dialects.shapes.dims import Dim, bounds, divide_exactly
from ..cpu import Cpu
from ..graph.nodes import Compute, Constant, Gather, Load, Node, Reduce, Store
from ..graph.views import TYPICAL_SIZE, Buffer, View, typical
from .fusion import Group, Space

SHORT = 4  # an axis this short fills too few lanes, so another takes its place
CHEAP = 6  # nodes that a later stage of a row computes again, rather than have them spilled
# The table has the loops' sizes, and then a row for each access: these entries, and a stride for each loop.
EXTENT, STEP, IS_PLAIN, STRIDES = range(4)

Access = Load | Gather | Store


class Loop(NamedTuple):
    size: Dim
    strides: tuple[Dim, ...]  # one for each access
    in_row: bool


class FusedKernel(Node):
    """Loops over rows, and inside them loops along a row. One of all these loops goes a vector at a time."""

    def __init__(self, group: Group, cpu: Cpu):
        assert group.space
        super().__init__(group.space.shape, group.nodes[-1].dtype, [])
        self.nodes = group.nodes
        self.space = group.space
        self.name = ""  # of its function, which other nests may share
        everything = (each for node in self.nodes for each in (*node.operands, node))
        self.accesses: list[Access] = list(dict.fromkeys(node for node in everything if isinstance(node, Access)))
        views = [access.view.broadcast(self.space.shape) for access in self.accesses]
        self.loops: list[Loop] = []
        for axis in sorted(self._axes_in_memory_order(), key=lambda axis: axis in self.space.axes):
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
        self.spilled: list[Node] = []
        for user in self.nodes:
            for node in user.operands:
                if self.stage.get(node, inf) < self.stage[user] and not self._is_at_hand(node):
                    self.spilled.append(node)
        self.scratch_per_vector = sum(widened(node.dtype).itemsize for node in self.spilled) * self.lanes

    @property
    def reads(self) -> list[View]:
        return [view for node in self.nodes for view in node.reads]

    @property
    def writes(self) -> list[View]:
        return [view for node in self.nodes for view in node.writes]

    def _axes_in_memory_order(self) -> list[int]:
        """Counted from the end."""
        rank = len(self.space.shape)
        for access in self.accesses:
            if (order := access.view.order) and Space.of(access).shape == self.space.shape:
                return [axis - len(order) for axis in order if axis - len(order) >= -rank]
        return list(range(-rank, 0))

    def made_again(self, node: Node) -> list[Node]:
        """What a later stage computes or loads to have this value."""
        if node in self.spilled or self.is_per_row(node) or isinstance(node, Constant):
            return []
        return list(dict.fromkeys([*(each for operand in node.operands for each in self.made_again(operand)), node]))

    def _is_at_hand(self, node: Node) -> bool:
        """Whether a few cheap ops on one load give it. The row then takes less of the cache than with a spill."""
        again = set[Node]()
        pending = [node]
        while pending and len(again) <= CHEAP:
            if (
                (each := pending.pop()) not in self.spilled
                and not self.is_per_row(each)
                and not isinstance(each, Constant)
            ):
                again.add(each)
                pending += each.operands
        computed = [each for each in again if not isinstance(each, Load)]
        is_cheap = all(isinstance(each, Compute) and not each.op.has(Costly) for each in computed)
        return is_cheap and len(again) <= CHEAP and len(again) - len(computed) <= 1

    def _registers(self, length: Dim, cpu: Cpu) -> int:
        """How many make up one vector. Several give the CPU other work while it waits on a long chain of results."""
        if not any(
            isinstance(node, Reduce) or (isinstance(node, Compute) and node.op.has(Costly)) for node in self.nodes
        ):
            return 1
        most = cpu.registers // 8 // (2 if any(node.dtype == FLOAT64 for node in self.nodes) else 1)
        is_long_row = self.vector is not None and self.loops[self.vector].in_row and typical(length) > TYPICAL_SIZE
        fitting = (n for n in (4, 2) if n <= most and divide_exactly(length, n * cpu.lanes) is not None)
        return next(fitting, min(most, 2) if is_long_row else 1)

    def _fitness(self, index: int) -> tuple[bool, int, int]:
        """As the vector loop: long enough, and with the fewest gathers."""
        size, strides, _ = self.loops[index]
        scattered = sum(1 if stride == 2 else 2 for stride in strides if stride_range(stride)[1] > 1)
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
            again = (
                each for x in node.operands if self.stage.get(x, inf) < self.stage[node] for each in self.made_again(x)
            )
            for view in (*node.reads, *(each.view for each in again if isinstance(each, Load))):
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
            if isinstance(store, Store)
            and not store.op
            and prod(store.view.shape) == store.view.buffer.size
            and self.loops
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
    strides: list[list[int]]  # by access, then by loop
    offsets: list[int]

    @staticmethod
    def of(nest: FusedKernel, size_of: Callable[[Dim], int]) -> "Box":
        sizes = [size_of(loop.size) for loop in nest.loops]
        by_loop = [list(map(size_of, loop.strides)) for loop in nest.loops]
        if nest.vector is not None:
            _lengthen(nest, nest.vector, sizes, by_loop)
        strides = list(map(list, zip(*by_loop, strict=True))) or [[]] * len(nest.accesses)
        return Box(sizes, strides, [size_of(access.view.offset) for access in nest.accesses])

    def parts(self, nest: FusedKernel, count: int) -> tuple[int, list["Box"]]:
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
            offsets = [offset + first * steps[cut] for offset, steps in zip(self.offsets, self.strides, strict=True)]
            return Box([*self.sizes[:cut], end - first, *self.sizes[cut + 1 :]], self.strides, offsets)

        return cut, list(map(part, ends, ends[1:]))

    def separates(self, cut: int, access: int) -> bool:
        """Whether different steps of a loop never touch the same element."""
        stride = self.strides[access][cut]
        span = max(1, stride * self.sizes[cut])
        others = (index for index in range(len(self.sizes)) if index != cut and self.strides[access][index] % span)
        return stride > sum((self.sizes[index] - 1) * self.strides[access][index] for index in others)

    def stays_within(self, access: int, size: int, extent: int, step: int) -> bool:
        """Whether an access, with any index below `extent`, touches only a buffer of `size` elements."""
        low = high = self.offsets[access]
        for count, stride in zip((*self.sizes, extent), (*self.strides[access], step), strict=True):
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        return 0 <= low <= high < size or 0 in (*self.sizes, extent)

    def vectors_in_row(self, nest: FusedKernel) -> int:
        steps = (-(-size // nest.lanes) if index == nest.vector else size for index, size in enumerate(self.sizes))
        return prod(count for count, loop in zip(steps, nest.loops, strict=True) if loop.in_row)


def _lengthen(nest: FusedKernel, vector: int, sizes: list[int], strides: list[list[int]]) -> None:
    """Give the vector loop the work of the loops around it, where these sizes turn out to allow that."""
    loop = nest.loops[vector]
    for outer in reversed(range(vector)):
        if nest.loops[outer].in_row != loop.in_row:
            return
        if sizes[vector] == 1:
            ranges = [(dim, dim) if isinstance(dim, int) else stride_range(dim) for dim in loop.strides]
            if all(low <= stride <= high for stride, (low, high) in zip(strides[outer], ranges, strict=True)):
                strides[vector] = strides[outer]
        if strides[outer] == [stride * sizes[vector] for stride in strides[vector]]:
            sizes[outer], sizes[vector] = 1, sizes[outer] * sizes[vector]


def even_axis(lengths: Sequence[int], count: int) -> int:
    """The first axis that `count` threads can share evenly enough, so that each has its own stretch of memory."""
    return max(range(len(lengths)), key=lambda i: min(lengths[i] / -(-lengths[i] // count), 0.85 * count))


def stride_range(stride: Dim) -> tuple[float, float]:
    """The strides that the code for a vector loop can take."""
    low, high = bounds(stride)
    if 0 <= low <= high <= 1:
        return (low, high)
    return (-inf, inf)
