"""Turns a group of fused nodes into loops.

For `x / sum(x * w, -1)`, with `x` of `[b, m, n]` and `w` of `[n]`, the kernel has three accesses and two loops:

    loop     size     in a row    stride of x    of w    of out
    0        b * m    no          n              0       n
    1        n        yes         1              1       1

The axes `b` and `m` are one loop, since every access goes through them as if they were. Loop 1 goes a vector at a time.
The quotient needs the whole sum, so each row is gone over twice: sweep 0 multiplies and sums, and sweep 1 divides.
"""

from collections import defaultdict
from functools import cached_property
from math import inf, prod
from typing import NamedTuple

from ...dialects.core.dtypes import FLOAT64, widened
from ...dialects.core.traits import Costly
from ...dialects.shapes.dims import TYPICAL_SIZE, Dim, bounds, divide_exactly, is_static, static
from ..cpu import Cpu
from ..graph.nodes import Compute, Constant, Gather, Load, Node, Reduce, Store
from ..graph.views import Buffer, View, typical
from .groups import Group, Space

SHORT = 4  # an axis this short fills too few lanes, so another takes its place
MAX_UNROLLED = 9  # steps of a row
MAX_REPEATED_NODES = 6  # that a later sweep computes again, rather than have their result spilled
# A kernel reads its sizes at run time from a table of integers. That has the loops' sizes, and then for each access:
#   EXTENT, STEP    of a gather, the size and the stride of the axis that it indexes
#   IS_PLAIN        of a store that accumulates, whether at these sizes no two terms meet, so that it can just write
#   STRIDES         a stride for each loop
EXTENT, STEP, IS_PLAIN, STRIDES = range(4)

Access = Load | Gather | Store


class KernelLoop(NamedTuple):
    size: Dim
    strides: tuple[Dim, ...]  # one for each access
    in_row: bool  # whether reductions run along it


class FusedKernel(Node):
    """A stage that runs several nodes in one nest of loops: over rows, and inside those along a row."""

    def __init__(self, group: Group, cpu: Cpu, loops: list[KernelLoop] | None = None, *, is_prologue: bool = False):
        assert group.space
        super().__init__(group.space.shape, group.nodes[-1].dtype, [])
        self.nodes = group.nodes
        self.cpu = cpu
        self.space = group.space
        self.is_prologue = is_prologue  # which runs on blocks that may end anywhere, and whose rows are short
        self.name = ""  # of its function, which other kernels may share
        # Its nodes, and the loads and constants that they use, each after its operands.
        self.values = list(dict.fromkeys(each for node in self.nodes for each in (*node.operands, node)))
        self.accesses: list[Access] = [node for node in self.values if isinstance(node, Access)]
        self.loops = loops or self._make_loops()

        # One loop goes a vector at a time. `vector` is its index, or None if there are no loops.
        self.vector = max(range(len(self.loops)), key=self._fitness_for_vectors, default=None)
        self.lanes = cpu.lanes * self._registers_in_a_vector(cpu)
        self.whole_vectors = not is_prologue and self._vector_loop_is_multiple_of(self.lanes)

        # What uses a reduction can start only when that is complete, and so is in a later sweep of the row.
        self.sweep: dict[Node, int] = {}
        for node in self.nodes:
            self.sweep[node] = max(self.sweep.get(x, 0) + isinstance(x, Reduce) for x in node.operands)

        # A value that a later sweep needs is computed again if that is cheap, or else spilled to the scratch.
        self.spilled: list[Node] = []
        for node in self.nodes:
            for operand in self._from_earlier_sweeps(node):
                if not self._is_cheap_to_repeat(operand):
                    self.spilled.append(operand)
        self.scratch_per_vector = sum(widened(node.dtype).itemsize for node in self.spilled) * self.lanes

    @property
    def reads(self) -> list[View]:
        return [view for node in self.nodes for view in node.reads]

    @property
    def writes(self) -> list[View]:
        return [view for node in self.nodes for view in node.writes]

    def is_per_row(self, node: Node) -> bool:
        """Whether a node has one value for a whole row."""
        return all(axis < -len(node.shape) or node.shape[axis] == 1 for axis in self.space.axes)

    def step_of(self, loop: int) -> int:
        """How many elements one step of a loop takes."""
        return self.lanes if loop == self.vector else 1

    def table_offset_of(self, access: Access) -> int:
        """Where the entries of an access start in the table."""
        return len(self.loops) + self.accesses.index(access) * (STRIDES + len(self.loops))

    # Loops

    def _make_loops(self) -> list[KernelLoop]:
        """The loops, outermost first. Axes of size 1 have none, and neighbours that act as one axis share one."""
        space = self.space
        views = [access.view.broadcast(space.shape) for access in self.accesses]
        loops: list[KernelLoop] = []
        for axis in sorted(self._axes_in_memory_order(), key=lambda axis: axis in space.axes):
            loop = KernelLoop(space.shape[axis], tuple(view.strides[axis] for view in views), axis in space.axes)
            if loop.size == 1:
                continue
            if loops and _continues(loops[-1], loop):
                loops[-1] = loop._replace(size=loops[-1].size * loop.size)
            else:
                loops.append(loop)
        return loops

    @cached_property
    def unrolled(self) -> dict[int, int]:
        """The size of each loop of a tiny row, such as a pooling's window, whose steps are written out."""
        row = {index: loop.size for index, loop in enumerate(self.loops) if loop.in_row}
        if self.vector in row or self.rows_can_be_shared or not is_static(row.values()):
            return {}
        sizes = dict(zip(row, static(*row.values()), strict=True))
        return sizes if prod(sizes.values()) <= MAX_UNROLLED else {}

    def _axes_in_memory_order(self) -> list[int]:
        """The axes, counted from the end, as the first full-sized access that is not row-major has them."""
        rank = len(self.space.shape)
        for access in self.accesses:
            order = access.view.order
            if order and Space.of(access).shape == self.space.shape:
                from_end = [axis - len(order) for axis in order]
                return [axis for axis in from_end if axis >= -rank]
        return list(range(-rank, 0))

    # Vectors

    def _fitness_for_vectors(self, index: int) -> tuple[bool, int, int]:
        """The best vector loop is long enough, then needs the fewest gathers, and then is innermost."""
        loop = self.loops[index]
        _, longest = bounds(loop.size)
        return longest > SHORT, -sum(map(_gather_cost, loop.strides)), index

    @cached_property
    def gathers(self) -> int:
        """How many of its accesses go an element at a time."""
        if self.vector is None:
            return 0
        return sum(_gather_cost(stride) > 1 for stride in self.loops[self.vector].strides)

    def _vector_loop_is_multiple_of(self, lanes: int) -> bool:
        return self.vector is None or divide_exactly(self.loops[self.vector].size, lanes) is not None

    def _registers_in_a_vector(self, cpu: Cpu) -> int:
        """How many registers make one vector. Several give the CPU other work while it waits on a chain of results."""
        if not any(isinstance(node, Reduce) or _is_costly(node) for node in self.nodes):
            return 1
        most = cpu.registers // 8
        if any(node.dtype == FLOAT64 for node in self.nodes):
            most //= 2
        for count in (4, 2):
            if count <= most and self._vector_loop_is_multiple_of(count * cpu.lanes):
                return count
        if self.vector is not None:
            loop = self.loops[self.vector]
            if loop.in_row and typical(loop.size) > TYPICAL_SIZE:  # a long row repays a part-filled last vector
                return min(most, 2)
        return 1

    # Sweeps

    def _from_earlier_sweeps(self, node: Node) -> list[Node]:
        """The operands of a node that an earlier sweep computed."""
        return [x for x in node.operands if x in self.sweep and self.sweep[x] < self.sweep[node]]

    def _outlasts_its_sweep(self, node: Node) -> bool:
        return node in self.spilled or self.is_per_row(node) or isinstance(node, Constant)

    def _repeated_for(self, node: Node) -> set[Node]:
        """The nodes that a later sweep computes or loads again to have this value."""
        repeated: set[Node] = set()
        pending = [node]
        while pending:
            each = pending.pop()
            if each not in repeated and not self._outlasts_its_sweep(each):
                repeated.add(each)
                pending += each.operands
        return repeated

    def _is_cheap_to_repeat(self, node: Node) -> bool:
        """Whether a few cheap ops on one load give it. The row then takes less of the cache than with a spill."""
        repeated = self._repeated_for(node)
        loads = {each for each in repeated if isinstance(each, Load)}
        are_cheap = all(isinstance(each, Compute) and not _is_costly(each) for each in repeated - loads)
        return are_cheap and len(repeated) <= MAX_REPEATED_NODES and len(loads) <= 1

    # What the runtime may do with it

    @property
    def rows_can_be_shared(self) -> bool:
        """Whether parts of a row can go to different threads.

        They can if nothing needs the whole row: each reduction goes straight to a store that combines partial results.
        """
        for node in self.nodes:
            reductions = [operand for operand in node.operands if isinstance(operand, Reduce)]
            if isinstance(node, Store) and reductions and node.op is reductions[0].op:
                continue
            if reductions or (isinstance(node, Store) and self.is_per_row(node)):
                return False
        return True

    @cached_property
    def overwrites(self) -> dict[Buffer, list[Buffer]]:
        """For each output, the inputs whose memory it could take.

        Such an input is read only as the output is written, element for element, and never after that store.
        """
        in_time_order = sorted(self.nodes, key=self.sweep.__getitem__)
        last_read: dict[Buffer, float] = {}
        views_read: dict[Buffer, set[View]] = defaultdict(set)
        for time, node in enumerate(in_time_order):
            for view in self._read_for(node):
                # A gather may read any element at any time.
                is_gathered = isinstance(node, Gather) or last_read.get(view.buffer) == inf
                last_read[view.buffer] = inf if is_gathered else time
                views_read[view.buffer].add(view)
        overwrites: dict[Buffer, list[Buffer]] = {}
        for time, node in enumerate(in_time_order):
            if isinstance(node, Store) and self._fills_its_buffer(node):
                overwrites[node.view.buffer] = [
                    buffer
                    for buffer, views in views_read.items()
                    if last_read[buffer] <= time
                    and buffer.dtype == node.dtype
                    and views == {node.view._replace(buffer=buffer)}
                ]
        return overwrites

    def _read_for(self, node: Node) -> list[View]:
        """The memory that is read when a node runs, with that for the operands which are computed again."""
        repeated = {each for operand in self._from_earlier_sweeps(node) for each in self._repeated_for(operand)}
        return [*node.reads, *(load.view for load in self.accesses if load in repeated)]

    def _fills_its_buffer(self, store: Store) -> bool:
        """Whether each step of the loops writes one element, and together they write all."""
        if store.op or not self.loops:
            return False
        return prod(store.view.shape) == store.view.buffer.size and Space.of(store).shape == self.space.shape


def stride_range(stride: Dim) -> tuple[float, float]:
    """The lowest and highest stride that a vector loop's code must handle.

    A stride that is always 0 or 1 gets code of its own. Every other is treated as unknown.
    """
    low, high = bounds(stride)
    if 0 <= low <= high <= 1:
        return low, high
    return -inf, inf


def _gather_cost(stride: Dim) -> int:
    """How dear it is to load a vector with this stride. Every other element takes two loads and a shuffle."""
    if stride == 2:
        return 1
    _, longest = stride_range(stride)
    if longest > 1:
        return 2
    return 0


def _continues(outer: KernelLoop, inner: KernelLoop) -> bool:
    """Whether a step of `outer` goes on from where `inner` ends, for every access."""
    pairs = zip(outer.strides, inner.strides, strict=True)
    return outer.in_row == inner.in_row and all(big == small * inner.size for big, small in pairs)


def _is_costly(node: Node) -> bool:
    return isinstance(node, Compute) and node.op.has(Costly)
