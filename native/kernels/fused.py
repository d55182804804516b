"""A fused kernel as launches: the tables for its threads, and the totals that it accumulates in."""

from math import prod
from typing import NamedTuple

import numpy as np

from ...dialects.core.dtypes import INT64, DType, widened
from ...dialects.core.schema import Schema
from ..codegen.elementwise import COMBINE, from_memory, memory_dtype, to_memory
from ..codegen.function import KernelBuilder
from ..codegen.memory import Variable
from ..codegen.values import Value
from ..cpu import Cpu
from ..graph.nodes import Gather, Scatter, Store
from ..graph.views import Buffer
from ..schedule.loops import FusedKernel
from .boxes import Box
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine, place

NODES_IN_A_CYCLE = 8  # for one element each


class Totals(NamedTuple):
    """Where a store accumulates: the buffer, and the launches that prepare it and that give the result from it."""

    buffer: Buffer
    pitch: int  # from one thread's copy to the next, or 0 if they share one
    before: list[Launch]
    after: list[Launch]


class Tables(NamedTuple):
    """A kernel's table for each thread, and the launches that prepare and finish its totals."""

    before: list[Launch]
    parts: list[KernelArgs]
    after: list[Launch]


class Fused(Candidate[FusedKernel]):
    """Launches the code that `codegen/writer.py` wrote for this kernel."""

    def cost(self, stage: FusedKernel, context: LaunchContext) -> int:
        elements = prod([context.size_of(loop.size) for loop in stage.loops])
        return elements * stage.gathers + elements * len(stage.nodes) // NODES_IN_A_CYCLE

    def routines(self, stage: FusedKernel, cpu: Cpu) -> list[Routine]:
        routines: list[Routine] = []
        for store in stage.accesses:
            if isinstance(store, Store) and store.view.buffer.fill is not None:
                routines.append(_fill(store))
                if store.op:
                    routines.append(_finish(store))
        return routines

    def launches(self, stage: FusedKernel, context: LaunchContext) -> list[Launch]:
        work = self.cost(stage, context)
        whole = Box.of(stage, context.size_of)
        cut, boxes = whole.parts(stage, context.shares(work))
        before, parts, after = tables_for(stage, whole, [cut], boxes, context)
        scratch = whole.vectors_in_row(stage) * stage.scratch_per_vector
        return [*before, Launch(stage.name, parts, work, scratch, stage.overwrites), *after]


def tables_for(kernel: FusedKernel, whole: Box, cuts: list[int], boxes: list[Box], context: LaunchContext) -> Tables:
    """A table for each of the boxes, which threads run at once, each on its own steps of the loops `cuts`."""
    size_of = context.size_of
    operands: list[list[tuple[Buffer, int]]] = [[] for _ in boxes]
    numbers = [list(box.sizes) for box in boxes]
    before: list[Launch] = []
    after: list[Launch] = []
    for index, access in enumerate(kernel.accesses):
        buffer = access.view.buffer
        size = size_of(buffer.size)
        extent = 1
        step = 0
        if isinstance(access, Gather):
            extent = size_of(access.extent)
            step = size_of(access.step)
        elif isinstance(access, Scatter):
            extent = size_of(access.reach)
            step = 1
        assert buffer.is_positions or whole.stays_within(index, size, extent, step)
        is_plain = False
        pitch = 0
        if isinstance(access, Store) and buffer.fill is not None:
            are_apart = len(boxes) == 1 or all(whole.separates(cut, index, extent) for cut in cuts)
            is_plain = access.may_be_plain and are_apart and prod(map(size_of, access.shape)) == size
            if not is_plain:
                totals = _totals(access, len(boxes) if access.op and not are_apart else 1, context)
                buffer = totals.buffer
                pitch = totals.pitch
                before += totals.before
                after += totals.after
        for thread, box in enumerate(boxes):
            operands[thread].append(place(buffer, box.offsets[index] + thread * pitch))
            numbers[thread] += extent, step, is_plain, *box.strides[index]
    return Tables(before, list(map(KernelArgs, operands, numbers)), after)


def _totals(store: Store, copies: int, context: LaunchContext) -> Totals:
    """The store's own buffer serves, unless threads need a copy each, or the totals are wider than the result."""
    out = store.view.buffer
    size = context.size_of(out.size)
    dtype = _total_dtype(store)
    buffer = out
    after: list[Launch] = []
    if copies > 1 or dtype != out.dtype:
        buffer = Buffer(dtype, copies * size)
        after.append(_over_elements(_finish(store), [buffer, out], size, [copies, size], context))
    bits = int.from_bytes(np.array(out.fill, dtype).tobytes(), "little", signed=True)
    before = [_over_elements(_fill(store), [buffer], copies * size, [bits], context)]
    return Totals(buffer, size if copies > 1 else 0, before, after)


def _over_elements(
    routine: Routine, buffers: list[Buffer], size: int, numbers: list[int], context: LaunchContext
) -> Launch:
    """A launch whose threads each take a range of `size` elements. Its table is their count, and then `numbers`."""
    work = size // 2
    parts = [
        KernelArgs([place(buffer, first) for buffer in buffers], [end - first, *numbers])
        for first, end in context.ranges(size, work, context.cpu.cache_line)  # so that no two write one line
    ]
    return Launch(routine, parts, work)


def _total_dtype(store: Store) -> DType:
    return store.total or store.view.buffer.dtype


def _fill(store: Store) -> Routine:
    return Routine(write_fill, (np.dtype(f"i{_total_dtype(store).itemsize}"),))


def _finish(store: Store) -> Routine:
    return Routine(write_finish, (store.op, _total_dtype(store), store.view.buffer.dtype))


def write_fill(cpu: Cpu, dtype: DType) -> str:
    f = KernelBuilder(cpu, [dtype])
    (out,) = f.operands
    count, bits = f.entries(2)
    f.vectors(count, cpu.lanes, lambda index, mask: out.vector(index, cpu.lanes).store(bits.astype(dtype), mask))
    return f.source()


def write_finish(cpu: Cpu, op: Schema, total: DType, dtype: DType) -> str:
    """Combines the threads' copies of some totals, and rounds them."""
    f = KernelBuilder(cpu, [memory_dtype(total), memory_dtype(dtype)])
    totals, out = f.operands
    count, copies, pitch = f.entries(3)

    def finish(index: Value, mask: Value | None) -> None:
        def load(copy: Value) -> Value:
            return from_memory(totals.vector(copy * pitch + index, cpu.lanes).load(mask), total)

        result = Variable(load(f.number(0, INT64)))
        with f.loop(1, copies) as copy:
            result.set(COMBINE[op](result.get(), load(copy)))
        out.vector(index, cpu.lanes).store(to_memory(result.get().astype(widened(dtype)), dtype), mask)

    f.vectors(count, cpu.lanes, finish)
    return f.source()
