"""Writes the code of a fused kernel.

No size is in the code but that of a tiny row. It knows only which strides are always 0 or 1, so one function serves
every shape.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from math import prod
from typing import NamedTuple

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOAT64, INT64, DType, lowest, widened
from ...dialects.core.schema import Schema
from ...dialects.shapes.dims import Dim, bounds
from ..cpu import Cpu
from ..graph.nodes import Compute, Constant, Gather, Load, Node, Reduce, RowQuotient, Scatter, Store
from ..schedule.loops import EXTENT, IS_PLAIN, STEP, STRIDES, Access, FusedKernel, stride_range
from .elementwise import COMBINE, compute, exactly_to_memory, from_memory, memory_dtype, to_memory
from .function import KernelBuilder
from .memory import Address, Variable
from .values import Value, select, smaller, unless

MAX_LANE_SUM = 64  # in each lane; a longer one of float32 is done in float64,
SUMMED_IN_FLOAT32 = 8  # from partial sums of this many terms
ROWS_AHEAD = 4  # that a prologue fetches, since its rows are too short for the CPU to foresee


class Scope(NamedTuple):
    """One step of some loops."""

    indices: dict[int, Value]
    values: dict[Node, Value]
    lanes: int = 1
    mask: Value | None = None


def code_key(kernel: FusedKernel) -> Hashable:
    """All that `KernelWriter` asks of a kernel. Those of equal layers have equal keys, and so are written once."""
    numbers = {node: number for number, node in enumerate(kernel.values)}

    def described(node: Node) -> Hashable:
        facts: list[object] = [type(node), node.dtype, *(numbers[operand] for operand in node.operands)]
        facts += kernel.is_per_row(node), kernel.sweep.get(node)
        if isinstance(node, Constant):
            facts.append(repr(node.value))
        if isinstance(node, Compute | Reduce | Store):
            facts.append(node.op)
        if isinstance(node, Reduce):
            facts.append(_is_long_sum(kernel, node))
        if isinstance(node, Store):
            facts += str(node.total), node.may_be_plain
        if isinstance(node, Access):
            facts.append(node.view.buffer.is_positions)
        return tuple(facts)

    def kind(stride: Dim) -> Hashable:
        return stride if stride in (0, 1, 2) else stride_range(stride)

    loops = tuple((loop.in_row, *map(kind, loop.strides)) for loop in kernel.loops)
    order = tuple(numbers[node] for node in (*kernel.nodes, *kernel.spilled))
    vectors = kernel.vector, kernel.lanes, kernel.whole_vectors
    return tuple(map(described, kernel.values)), order, loops, vectors, kernel.is_prologue, *kernel.unrolled.items()


def _is_long_sum(kernel: FusedKernel, node: Reduce) -> bool:
    """Whether it is a sum that would drift in float32."""
    row = [(loop.size, index == kernel.vector) for index, loop in enumerate(kernel.loops) if loop.in_row]
    terms = prod(bounds(size)[1] / (kernel.lanes if is_vector else 1) for size, is_vector in row)
    return node.op is pd.sum and widened(node.dtype) == FLOAT32 and not terms <= MAX_LANE_SUM


class KernelWriter(KernelBuilder):
    """Writes one fused kernel. For `x / sum(x, 1)` the code is, with `j` going a vector at a time:

        for i in rows:
            for j in row: total += x[i, j]          sweep 0
            for j in row: out[i, j] = x[i, j] / total      sweep 1

    A computed value that a later sweep needs is spilled to the scratch, which holds one row.
    """

    def __init__(self, kernel: FusedKernel, cpu: Cpu):
        super().__init__(cpu, [memory_dtype(access.dtype) for access in kernel.accesses])
        self.kernel = kernel
        self.cpu = cpu
        self.loops([i for i, loop in enumerate(kernel.loops) if not loop.in_row], Scope({}, {}), self.row)

    def loops(
        self, loops: Sequence[int], scope: Scope, body: Callable[[Scope], None], flush: Callable[[], None] | None = None
    ) -> None:
        """Write a nest of loops. If there is a `flush`, it follows every few steps of the innermost."""
        if not loops:
            return body(scope._replace(values=dict(scope.values)))
        loop, *inner = loops
        lanes = self.kernel.lanes
        size = self.entry(loop)

        def step(index: Value, **changes: object) -> None:
            self.loops(inner, scope._replace(indices=scope.indices | {loop: index}, **changes), body, flush)

        def masked_step(index: Value) -> None:
            step(index, lanes=lanes, mask=self.first_lanes(size - index, lanes))

        def repeat(first: Value | int, end: Value, stride: int, step: Callable[[Value], None]) -> None:
            if inner or flush is None:
                with self.loop(first, end, stride) as index:
                    step(index)
                return
            with self.loop(first, end, SUMMED_IN_FLOAT32 * stride) as start:
                with self.loop(start, smaller(start + SUMMED_IN_FLOAT32 * stride, end), stride) as index:
                    step(index)
                flush()

        if loop in self.kernel.unrolled:
            for index in range(self.kernel.unrolled[loop]):
                step(self.number(index))
        elif loop != self.kernel.vector:
            repeat(0, size, 1, step)
        elif self.kernel.whole_vectors:
            repeat(0, size, lanes, lambda index: step(index, lanes=lanes))
        elif self.cpu.has_cheap_masks:
            repeat(0, size, lanes, masked_step)
        else:
            whole = size / lanes * lanes
            repeat(0, whole, lanes, lambda index: step(index, lanes=lanes))
            repeat(whole, size, lanes, masked_step)

    def row(self, scope: Scope) -> None:
        if self.kernel.is_prologue:
            for access in self.kernel.accesses:
                if isinstance(access, Load):
                    self.fetch_ahead(access, ROWS_AHEAD, scope)
        for sweep in range(max(self.kernel.sweep.values()) + 1):
            nodes = [node for node in self.kernel.nodes if self.kernel.sweep[node] == sweep]
            along = [node for node in nodes if isinstance(node, Reduce) or not self.kernel.is_per_row(node)]
            for node in nodes:
                if node not in along:
                    self.emit(node, scope)
            if along:
                self.along_row(along, scope)

    def along_row(self, nodes: list[Node], outer: Scope) -> None:
        kernel = self.kernel
        loops = [index for index, loop in enumerate(kernel.loops) if loop.in_row]
        lanes = kernel.lanes if kernel.vector in loops else outer.lanes
        reductions = [node for node in nodes if isinstance(node, Reduce)]
        totals = {node: Variable(self.identity(node.op, widened(node.dtype)).spread(lanes)) for node in reductions}
        long_sums = {
            node: Variable(self.number(0, FLOAT64).spread(lanes)) for node in reductions if _is_long_sum(kernel, node)
        }
        cursor = Variable(self.number(0))  # in bytes of the scratch

        def spill(node: Node) -> Address:
            dtype = memory_dtype(widened(node.dtype))
            before = sum(widened(other.dtype).itemsize for other in kernel.spilled[: kernel.spilled.index(node)])
            return self.scratch.at(cursor.get() + before * lanes).of(dtype).vector(0, lanes)

        def body(scope: Scope) -> None:
            for node in kernel.spilled:
                if kernel.sweep[node] < kernel.sweep[nodes[0]]:  # LLVM drops the loads that are not used
                    scope.values[node] = from_memory(spill(node).load(), widened(node.dtype))
            if kernel.vector in loops and scope.mask is None:
                self.prefetch(kernel.sweep[nodes[0]], scope)
            for node in nodes:
                if isinstance(node, Reduce):
                    total = totals[node].get()
                    term = self.value(node.operands[0], scope)
                    combined = COMBINE[node.op](total, term.astype(total.dtype))
                    totals[node].set(combined if scope.mask is None else select(scope.mask, combined, total))
                else:
                    self.emit(node, scope)
                if node in kernel.spilled:
                    spill(node).store(to_memory(scope.values[node], widened(node.dtype)))
            cursor.set(cursor.get() + kernel.scratch_per_vector)

        def flush() -> None:
            for node, total in long_sums.items():
                total.set(total.get() + totals[node].get().astype(FLOAT64))
                totals[node].set(self.number(0, FLOAT32))

        self.loops(loops, outer, body, flush if long_sums else None)
        for node, total in (totals | long_sums).items():
            if kernel.vector in loops:
                result = total.get().across(COMBINE[node.op])
            else:
                result = total.get()
            outer.values[node] = result.astype(widened(node.dtype))

    def prefetch(self, sweep: int, scope: Scope) -> None:
        """Fetch ahead in the sweeps between a row's first and its last, which would otherwise leave memory idle.

        Sweep 1 fetches the next row of each load. The sweep before a store's fetches the place that it will write.
        """
        kernel = self.kernel
        for access in kernel.accesses:
            if kernel.is_per_row(access):
                continue
            if isinstance(access, Load) and sweep == 1:
                self.fetch_ahead(access, 1, scope)
            elif isinstance(access, Store) and sweep == kernel.sweep[access] - 1:
                self.fetch_ahead(access, 0, scope)

    def fetch_ahead(self, access: Access, rows: int, scope: Scope) -> None:
        """Fetch the vector that an access will touch that many rows from now, if it is dense and moves with them."""
        kernel = self.kernel
        index = kernel.accesses.index(access)
        outer = [number for number, loop in enumerate(kernel.loops) if not loop.in_row and number != kernel.vector]
        if not outer or kernel.loops[outer[-1]].strides[index] == 0 or access.view.buffer.is_positions:
            return
        place = self.place(access, scope)
        if place.is_dense:
            ahead = place.offset + rows * self.entry(kernel.table_offset_of(access) + STRIDES + outer[-1])
            for line in range(0, scope.lanes, self.cpu.per_line(place.dtype)):
                self.operands[index].at(ahead + line).prefetch()

    def identity(self, op: Schema, dtype: DType) -> Value:
        return self.number(0 if op is pd.sum else lowest(dtype), dtype)

    def value(self, node: Node, scope: Scope) -> Value:
        if isinstance(node, Constant):
            return self.number(node.value, widened(node.dtype))
        if node not in scope.values:
            if isinstance(node, Load):
                scope.values[node] = self.read(node, self.place(node, scope), scope)
            else:
                self.emit(node, scope)  # again, in a later sweep
        return scope.values[node]

    def emit(self, node: Node, scope: Scope) -> None:
        operands = [self.value(operand, scope) for operand in node.operands]
        if isinstance(node, RowQuotient):
            scope.values[node] = _by_reciprocal(*operands)
        elif isinstance(node, Compute):
            if node.op is pd.floor_divide:
                self.fail_in_lanes(operands[1] == 0, scope)
            scope.values[node] = compute(node.op, node.dtype, operands)
        elif isinstance(node, Gather):
            scope.values[node] = self.gather(node, operands[0], scope)
        elif isinstance(node, Scatter):
            self.scatter(node, operands[0], operands[1], scope)
        elif isinstance(node, Store):
            self.store(node, operands[0], scope)

    def place(self, access: Access, scope: Scope) -> Address:
        kernel = self.kernel
        offset = self.number(0)
        lane_stride = 0
        for loop, index in scope.indices.items():
            known = kernel.loops[loop].strides[kernel.accesses.index(access)]
            if known != 0:
                if known == 1:
                    stride = 1
                elif known == 2:
                    stride = 2
                else:
                    stride = self.entry(kernel.table_offset_of(access) + STRIDES + loop)
                offset = offset + index * stride
                if loop == kernel.vector:
                    lane_stride = stride
        if isinstance(lane_stride, Value) or lane_stride:
            lanes = scope.lanes
        else:
            lanes = 1
        return Address(
            self.operands[kernel.accesses.index(access)].raw, memory_dtype(access.dtype), offset, lane_stride, lanes
        )

    def may_broadcast(self, access: Access) -> bool:
        """Whether its stride along the vector is 1 or 0, as the run decides."""
        kernel = self.kernel
        if kernel.vector is None:
            stride = 0
        else:
            stride = kernel.loops[kernel.vector].strides[kernel.accesses.index(access)]
        return stride_range(stride) == (0, 1)

    def read(self, node: Load | Gather, address: Address, scope: Scope) -> Value:
        if node.view.buffer.is_positions:
            return self.addresses[self.kernel.accesses.index(node)] + address.offsets()
        if self.may_broadcast(node) and isinstance(address.stride, Value) and address.offset.lanes == 1:
            moves = address.stride != 0
            mask = moves if scope.mask is None else moves & scope.mask
            return from_memory(address._replace(stride=1).load(mask, address.first().load()), node.dtype)
        return from_memory(address.load(scope.mask, invariant=address.lanes == 1), node.dtype)

    def fail_in_lanes(self, condition: Value, scope: Scope) -> None:
        self.fail_if(condition & scope.mask if scope.mask is not None and condition.lanes > 1 else condition)

    def gather(self, node: Gather, index: Value, scope: Scope) -> Value:
        start = self.kernel.table_offset_of(node)
        index = index.astype(INT64)
        extent = self.entry(start + EXTENT)
        index = select(index < 0, index + extent, index)
        self.fail_in_lanes((index < 0) | (index >= extent), scope)
        address = self.place(node, scope)
        offset = address.offset + index * self.entry(start + STEP)
        return self.read(node, address._replace(offset=offset, lanes=max(address.lanes, index.lanes)), scope)

    def store(self, node: Store, value: Value, scope: Scope) -> None:
        address = self.place(node, scope)
        if node.op is None:
            return address.store(exactly_to_memory(value, node.dtype), scope.mask)
        if not node.may_be_plain:
            return self.accumulate(node, value, address, scope)
        with self.either(self.entry(self.kernel.table_offset_of(node) + IS_PLAIN) != 0) as (plain, summed):
            with plain:
                if self.may_broadcast(node):
                    dense = address._replace(stride=1)
                else:
                    dense = address
                dense.store(to_memory(value, node.dtype), scope.mask)
            with summed:
                self.accumulate(node, value, address, scope)

    def scatter(self, node: Scatter, value: Value, offset: Value, scope: Scope) -> None:
        """Lane by lane, since two may meet."""
        address = self.place(node, scope)
        offsets = (address.offsets() + offset).spread(scope.lanes)
        terms = value.spread(scope.lanes)
        for lane in range(scope.lanes):
            with nullcontext() if scope.mask is None else self.when(scope.mask.part(lane)):
                place = address.first()._replace(offset=offsets.part(lane))
                self.accumulate(node, terms.part(lane), place, Scope({}, {}))

    def accumulate(self, node: Store, value: Value, address: Address, scope: Scope) -> None:
        op = node.op
        total = node.total
        assert op and total
        address = address._replace(dtype=memory_dtype(total))
        value = value.astype(total).spread(scope.lanes)

        def add(where: Address, term: Value) -> None:
            where.store(to_memory(COMBINE[op](from_memory(where.load(scope.mask), total), term), total), scope.mask)

        def add_all_lanes() -> None:
            if scope.mask is None:
                terms = value
            else:
                terms = select(scope.mask, value, self.identity(op, total))
            add(address.first(), terms.across(COMBINE[op]))

        if isinstance(address.stride, int):
            if address.stride:
                return add(address, value)
            return add_all_lanes()
        with self.either(address.stride == 0) as (together, apart):
            with together:
                add_all_lanes()
            with apart:
                add(address._replace(stride=1) if self.may_broadcast(node) else address, value)


def _by_reciprocal(x: Value, y: Value) -> Value:
    """`x / y`, without a division for each `x`, where `1 / y` has all its digits. It is within 1.5 ulps."""
    is_moderate = (abs(y) > 2.0**-64) & (abs(y) < 2.0**64)
    return unless(~is_moderate, x * (1 / y), lambda: x / y)
