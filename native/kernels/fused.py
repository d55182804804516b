"""A fused kernel as launches: the tables for its threads, and the totals that it accumulates in."""

from collections.abc import Iterator
from math import prod

import numpy as np

from ...dialects.core.dtypes import INT64, DType, widened
from ...dialects.core.schema import Schema
from ..codegen.elementwise import COMBINE, from_memory, memory_dtype, to_memory
from ..codegen.function import KernelFunction
from ..codegen.memory import Variable
from ..codegen.values import Value
from ..cpu import Cpu
from ..graph.nodes import Gather, Store
from ..graph.steps import NeedsInterpreter
from ..graph.views import Buffer
from ..schedule.loops import Box, FusedKernel
from .launch import KernelArgs, Launch, LaunchContext, Routine, place

NODES_IN_A_CYCLE = 8  # for one element each


def routines(nest: FusedKernel) -> Iterator[Routine]:
    for store in nest.accesses:
        if isinstance(store, Store) and (buffer := store.view.buffer).fill is not None:
            total = store.total or buffer.dtype
            yield _fill(total)
            if store.op:
                yield Routine(write_finish, (store.op, total, buffer.dtype))


def launches(nest: FusedKernel, setting: LaunchContext) -> list[Launch]:
    size_of = setting.size_of
    box = Box.of(nest, size_of)
    work = prod(box.sizes) * len(nest.nodes) // NODES_IN_A_CYCLE
    count = setting.shares(work)
    if count > 1 and box.sizes:
        cut, boxes = box.parts(nest, count)
    else:
        cut = 0
        boxes = [box]
    before: list[Launch] = []
    after: list[Launch] = []
    operands: list[list[tuple[Buffer, int]]] = [[] for _ in boxes]
    numbers = [list(part.sizes) for part in boxes]
    for index, access in enumerate(nest.accesses):
        buffer = access.view.buffer
        extent = 1
        step = 0
        plain = False
        apart_by = 0
        size = size_of(buffer.size)
        if isinstance(access, Gather):
            extent = size_of(access.extent)
            step = size_of(access.step)
            if 0 in box.sizes and 0 not in map(size_of, access.operands[0].shape):
                raise NeedsInterpreter  # nothing is read with the indices, so a bad one would go unnoticed
        assert buffer.is_positions or box.stays_within(index, size, extent, step)
        if isinstance(access, Store) and (fill := buffer.fill) is not None:
            apart = len(boxes) == 1 or box.separates(cut, index)
            plain = access.may_be_plain and apart and prod(map(size_of, access.shape)) == size
            if not plain:
                copies = len(boxes) if access.op and not apart else 1
                total = access.total or buffer.dtype
                if copies > 1 or total != buffer.dtype:
                    totals = Buffer(total, copies * size)
                    finish = Routine(write_finish, (access.op, total, buffer.dtype))
                    after.append(_over_elements(finish, [totals, buffer], size, [copies, size], setting))
                    buffer = totals
                    apart_by = size if copies > 1 else 0
                bits = int.from_bytes(np.array(fill, total).tobytes(), "little", signed=True)
                before.append(_over_elements(_fill(total), [buffer], copies * size, [bits], setting))
        for number, part in enumerate(boxes):
            operands[number].append(place(buffer, part.offsets[index] + number * apart_by))
            numbers[number] += (extent, step, plain, *part.strides[index])
    scratch = box.vectors_in_row(nest) * nest.scratch_per_vector
    return [
        *before,
        Launch(nest.name, list(map(KernelArgs, operands, numbers)), work, scratch, nest.overwrites),
        *after,
    ]


def _over_elements(
    routine: Routine, buffers: list[Buffer], size: int, numbers: list[int], setting: LaunchContext
) -> Launch:
    work = size // 2
    parts = [
        KernelArgs([place(buffer, first) for buffer in buffers], [end - first, *numbers])
        for first, end in setting.ranges(size, work, 64)
    ]
    return Launch(routine, parts, work)


def _fill(dtype: DType) -> Routine:
    return Routine(write_fill, (np.dtype(f"i{dtype.itemsize}"),))


def write_fill(cpu: Cpu, dtype: DType) -> str:
    f = KernelFunction([dtype])
    (out,) = f.operands
    count, bits = f.entries(2)
    f.vectors(count, cpu.lanes, lambda index, mask: out.vector(index, cpu.lanes).store(bits.astype(dtype), mask))
    return f.source()


def write_finish(cpu: Cpu, op: Schema, total: DType, dtype: DType) -> str:
    """Combines the threads' copies of some totals, and rounds them."""
    f = KernelFunction([memory_dtype(total), memory_dtype(dtype)])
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
