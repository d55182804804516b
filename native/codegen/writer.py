"""A loop nest as a kernel.

No size is in the code. It knows only which strides are always 0 or 1, so one function serves every shape.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOAT64, INT64, DType, lowest, widened
from ...dialects.core.schema import Schema
from ...dialects.shapes.dims import bounds
from ..cpu import Cpu
from ..graph.nodes import Compute, Constant, Gather, Load, Node, Reduce, Store
from ..schedule.loops import EXTENT, IS_PLAIN, STEP, STRIDES, Access, FusedKernel, stride_range
from .elementwise import COMBINE, compute, from_memory, memory_dtype, to_memory
from .function import KernelFunction
from .memory import Address, Variable
from .values import Value, select

MAX_LANE_SUM = 64  # in each lane; a longer one of float32 is done in float64


class Scope(NamedTuple):
    """One step of some loops."""

    indices: dict[int, Value]
    values: dict[Node, Value]
    lanes: int = 1
    mask: Value | None = None


class KernelWriter(KernelFunction):
    """Writes one nest. For `x / sum(x, 1)` the code is, with `j` going a vector at a time:

        for i in rows:
            for j in row: total += x[i, j]          stage 0
            for j in row: out[i, j] = x[i, j] / total      stage 1

    A computed value that a later stage needs is spilled to the scratch, which holds one row.
    """

    def __init__(self, nest: FusedKernel, cpu: Cpu):
        super().__init__([memory_dtype(access.dtype) for access in nest.accesses])
        self.nest = nest
        self.cpu = cpu
        self.loops([i for i, loop in enumerate(nest.loops) if not loop.in_row], Scope({}, {}), self.row)

    def repeat(self, first: Value, end: Value, step: int, body: Callable[[Value], None]) -> None:
        with self.loop(first, end, step) as index:
            body(index)

    def loops(self, loops: Sequence[int], scope: Scope, body: Callable[[Scope], None]) -> None:
        if not loops:
            return body(scope._replace(values=dict(scope.values)))
        loop = loops[0]
        lanes = self.nest.lanes
        size = self.entry(loops[0])
        zero = self.number(0)

        def step(index: Value, **changes: object) -> None:
            self.loops(loops[1:], scope._replace(indices=scope.indices | {loop: index}, **changes), body)

        def masked_step(index: Value) -> None:
            step(index, lanes=lanes, mask=self.first_lanes(size - index, lanes))

        if loop != self.nest.vector:
            self.repeat(zero, size, 1, step)
        elif self.nest.whole_vectors:
            self.repeat(zero, size, lanes, lambda index: step(index, lanes=lanes))
        elif self.cpu.has_cheap_masks:
            self.repeat(zero, size, lanes, masked_step)
        else:
            self.repeat(zero, whole := size / lanes * lanes, lanes, lambda index: step(index, lanes=lanes))
            self.repeat(whole, size, lanes, masked_step)

    def row(self, scope: Scope) -> None:
        for stage in range(max(self.nest.stage.values()) + 1):
            nodes = [node for node in self.nest.nodes if self.nest.stage[node] == stage]
            along = [node for node in nodes if isinstance(node, Reduce) or not self.nest.is_per_row(node)]
            for node in nodes:
                if node not in along:
                    self.emit(node, scope)
            if along:
                self.along_row(along, scope)

    def along_row(self, nodes: list[Node], outer: Scope) -> None:
        nest = self.nest
        loops = [index for index, loop in enumerate(nest.loops) if loop.in_row]
        lanes = nest.lanes if nest.vector in loops else outer.lanes
        reductions = [node for node in nodes if isinstance(node, Reduce)]
        totals = {node: Variable(self.identity(node.op, self.total_dtype(node)).spread(lanes)) for node in reductions}
        cursor = Variable(self.number(0))  # in bytes of the scratch

        def spill(node: Node) -> Address:
            dtype = memory_dtype(widened(node.dtype))
            before = sum(widened(other.dtype).itemsize for other in nest.spilled[: nest.spilled.index(node)])
            return self.scratch.at(cursor.get() + before * lanes).of(dtype).vector(0, lanes)

        def body(scope: Scope) -> None:
            for node in nest.spilled:
                if nest.stage[node] < nest.stage[nodes[0]]:  # LLVM drops the loads that are not used
                    scope.values[node] = from_memory(spill(node).load(), widened(node.dtype))
            if nest.vector in loops and scope.mask is None:
                self.prefetch(nest.stage[nodes[0]], scope)
            for node in nodes:
                if isinstance(node, Reduce):
                    total = totals[node].get()
                    term = self.value(node.operands[0], scope)
                    combined = COMBINE[node.op](total, term.astype(total.dtype))
                    totals[node].set(combined if scope.mask is None else select(scope.mask, combined, total))
                else:
                    self.emit(node, scope)
                if node in nest.spilled:
                    spill(node).store(to_memory(scope.values[node], widened(node.dtype)))
            cursor.set(cursor.get() + nest.scratch_per_vector)

        self.loops(loops, outer, body)
        for node, total in totals.items():
            if nest.vector in loops:
                result = total.get().across(COMBINE[node.op])
            else:
                result = total.get()
            outer.values[node] = result.astype(widened(node.dtype))

    def prefetch(self, stage: int, scope: Scope) -> None:
        """The stages between a row's first and its last would leave memory idle. So they fetch what comes next."""
        nest = self.nest
        outer = [index for index, loop in enumerate(self.nest.loops) if not loop.in_row]
        last = max(nest.stage.values())
        for access in nest.accesses if outer and last else ():
            if isinstance(access, Gather) or access.view.buffer.is_positions or nest.is_per_row(access):
                continue
            is_store = isinstance(access, Store)
            index = nest.accesses.index(access)
            if stage == (nest.stage[access] - 1 if is_store else 1) and nest.loops[outer[-1]].strides[index] != 0:
                place = self.place(access, scope)
                if place.is_dense:
                    if is_store:
                        ahead = 0
                    else:
                        ahead = self.entry(nest.row_of(access) + STRIDES + outer[-1])
                    for line in range(0, scope.lanes, 64 // place.dtype.itemsize):
                        self.operands[index].at(place.offset + ahead + line).prefetch()

    def identity(self, op: Schema, dtype: DType) -> Value:
        return self.number(0 if op is pd.sum else lowest(dtype), dtype)

    def total_dtype(self, node: Reduce) -> DType:
        nest = self.nest
        dtype = widened(node.dtype)
        row = [(loop.size, index == nest.vector) for index, loop in enumerate(nest.loops) if loop.in_row]
        terms = prod(bounds(size)[1] / (nest.lanes if is_vector else 1) for size, is_vector in row)
        if node.op is pd.sum and dtype == FLOAT32 and not terms <= MAX_LANE_SUM:
            return FLOAT64
        return dtype

    def value(self, node: Node, scope: Scope) -> Value:
        if isinstance(node, Constant):
            return self.number(node.value, widened(node.dtype))
        if node not in scope.values:
            if isinstance(node, Load):
                scope.values[node] = self.read(node, self.place(node, scope), scope)
            else:
                self.emit(node, scope)  # again, in a later stage
        return scope.values[node]

    def emit(self, node: Node, scope: Scope) -> None:
        operands = [self.value(operand, scope) for operand in node.operands]
        if isinstance(node, Compute):
            if node.op is pd.floor_divide:
                self.fail_in_lanes(operands[1] == 0, scope)
            scope.values[node] = compute(node.op, node.dtype, operands)
        elif isinstance(node, Gather):
            scope.values[node] = self.gather(node, operands[0], scope)
        elif isinstance(node, Store):
            self.store(node, operands[0], scope)

    def place(self, access: Access, scope: Scope) -> Address:
        nest = self.nest
        offset = self.number(0)
        lane_stride = 0
        for loop, index in scope.indices.items():
            known = nest.loops[loop].strides[nest.accesses.index(access)]
            if known != 0:
                if known == 1:
                    stride = 1
                elif known == 2:
                    stride = 2
                else:
                    stride = self.entry(nest.row_of(access) + STRIDES + loop)
                offset = offset + index * stride
                if loop == nest.vector:
                    lane_stride = stride
        if isinstance(lane_stride, Value) or lane_stride:
            lanes = scope.lanes
        else:
            lanes = 1
        return Address(
            self.operands[nest.accesses.index(access)].raw, memory_dtype(access.dtype), offset, lane_stride, lanes
        )

    def may_broadcast(self, access: Access) -> bool:
        """Whether its stride along the vector is 1 or 0, as the run decides."""
        nest = self.nest
        if nest.vector is None:
            stride = 0
        else:
            stride = nest.loops[nest.vector].strides[nest.accesses.index(access)]
        return stride_range(stride) == (0, 1)

    def read(self, node: Load | Gather, address: Address, scope: Scope) -> Value:
        if node.view.buffer.is_positions:
            return self.addresses[self.nest.accesses.index(node)] + address.offsets()
        if self.may_broadcast(node) and isinstance(address.stride, Value) and address.offset.lanes == 1:
            moves = address.stride != 0
            mask = moves if scope.mask is None else moves & scope.mask
            return from_memory(address._replace(stride=1).load(mask, address.first().load()), node.dtype)
        return from_memory(address.load(scope.mask, invariant=address.lanes == 1), node.dtype)

    def fail_in_lanes(self, condition: Value, scope: Scope) -> None:
        self.fail_if(condition & scope.mask if scope.mask is not None and condition.lanes > 1 else condition)

    def gather(self, node: Gather, index: Value, scope: Scope) -> Value:
        row = self.nest.row_of(node)
        index = index.astype(INT64)
        extent = self.entry(row + EXTENT)
        index = select(index < 0, index + extent, index)
        self.fail_in_lanes((index < 0) | (index >= extent), scope)
        address = self.place(node, scope)
        offset = address.offset + index * self.entry(row + STEP)
        return self.read(node, address._replace(offset=offset, lanes=max(address.lanes, index.lanes)), scope)

    def store(self, node: Store, value: Value, scope: Scope) -> None:
        address = self.place(node, scope)
        if node.op is None:
            return address.store(to_memory(value, node.dtype), scope.mask)
        if not node.may_be_plain:
            return self.accumulate(node, value, address, scope)
        with self.either(self.entry(self.nest.row_of(node) + IS_PLAIN) != 0) as (plain, summed):
            with plain:
                if self.may_broadcast(node):
                    dense = address._replace(stride=1)
                else:
                    dense = address
                dense.store(to_memory(value, node.dtype), scope.mask)
            with summed:
                self.accumulate(node, value, address, scope)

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
