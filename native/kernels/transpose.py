"""A copy that turns matrices over. A fused kernel would gather each vector; this turns squares in registers."""

from contextlib import ExitStack
from math import prod

import numpy as np

from ...dialects.core.dtypes import DType
from ..codegen.function import KernelBuilder, Pointer
from ..codegen.values import Value, smaller, transposed
from ..cpu import Cpu
from ..graph.nodes import Load, Store
from ..schedule.loops import FusedKernel
from .boxes import Box
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up

MAX_LOOPS = 5  # two of a matrix, and those of its batch
STRIP = 64  # rows of the source that are read side by side
ELEMENTS_IN_A_CYCLE = 2


def _dense_loops(stage: FusedKernel) -> list[int]:
    """For the source and then for the result, the loop along which it is dense, if there is one."""
    dense = ([index for index, loop in enumerate(stage.loops) if loop.strides[access] == 1] for access in (0, 1))
    return [loops[0] for loops in dense if loops]


class Transpose(Candidate[FusedKernel]):
    def applies(self, stage: FusedKernel, cpu: Cpu) -> bool:
        match stage.values:
            case [Load(view=source), Store(op=None, view=target)]:
                is_plain = not source.buffer.is_positions and target.buffer.fill is None
                fits = source.buffer.dtype == target.buffer.dtype and source.buffer.dtype.itemsize in (4, 8)
                return is_plain and fits and len(stage.loops) <= MAX_LOOPS and len(set(_dense_loops(stage))) == 2
        return False

    def cost(self, stage: FusedKernel, context: LaunchContext) -> int:
        sizes = [context.size_of(loop.size) for loop in stage.loops]
        for loop in _dense_loops(stage):
            sizes[loop] = rounded_up(sizes[loop], context.cpu.lanes_of(stage.dtype))
        return prod(sizes) // ELEMENTS_IN_A_CYCLE

    def routines(self, stage: FusedKernel, cpu: Cpu) -> list[Routine]:
        return [Routine(write_transpose, (np.dtype(f"f{stage.dtype.itemsize}"),))]

    def launches(self, stage: FusedKernel, context: LaunchContext) -> list[Launch]:
        buffers = [access.view.buffer for access in stage.accesses]
        whole = Box.of(stage, context.size_of, joins_loops=False)
        assert all(whole.stays_within(i, context.size_of(buffer.size), 1, 0) for i, buffer in enumerate(buffers))
        across, down = _dense_loops(stage)
        order = [*(loop for loop in range(len(stage.loops)) if loop not in (down, across)), down, across]
        spare = MAX_LOOPS - len(order)
        work = self.cost(stage, context)
        parts: list[KernelArgs] = []
        for box in whole.parts(stage, context.shares(work))[1]:
            numbers = [each for row in (box.sizes, *box.strides) for each in [1] * spare + [row[i] for i in order]]
            parts.append(KernelArgs(list(map(place, buffers, box.offsets)), numbers))
        (routine,) = self.routines(stage, context.cpu)
        return [Launch(routine, parts, work)]


def write_transpose(cpu: Cpu, dtype: DType) -> str:
    """Its table has the size of each loop, then the source's strides, and then the result's."""
    f = KernelBuilder(cpu, [dtype] * 2)
    x, out = f.operands
    entries = f.entries(3 * MAX_LOOPS)
    *batch, rows, columns = entries[:MAX_LOOPS]
    *x_batch, x_pitch, _ = entries[MAX_LOOPS : 2 * MAX_LOOPS]
    *out_batch, _, out_pitch = entries[2 * MAX_LOOPS :]
    lanes = cpu.lanes_of(dtype)

    def turn(source: Pointer, target: Pointer, height: Value, width: Value) -> None:
        with f.either((height >= lanes) & (width >= lanes)) as (whole, partial):
            with whole:
                square = [source.vector(x_pitch * row, lanes).load() for row in range(lanes)]
                for column, vector in enumerate(transposed(square)):
                    target.vector(out_pitch * column, lanes).store(vector)
            with partial:  # whose last row stands in for those that are missing
                mask = f.first_lanes(width, lanes)
                square = [source.vector(x_pitch * smaller(height - 1, row), lanes).load(mask) for row in range(lanes)]
                for column, vector in enumerate(transposed(square)):
                    with f.when(width > column):
                        target.vector(out_pitch * column, lanes).store(vector, f.first_lanes(height, lanes))

    with ExitStack() as loops:
        for size, x_stride, out_stride in zip(batch, x_batch, out_batch, strict=True):
            index = loops.enter_context(f.loop(0, size))
            x = x.at(index * x_stride)
            out = out.at(index * out_stride)
        with (
            f.loop(0, rows, STRIP) as first,
            f.loop(0, columns, lanes) as column,
            f.loop(first, smaller(first + STRIP, rows), lanes) as row,
        ):
            turn(x.at(row * x_pitch + column), out.at(column * out_pitch + row), rows - row, columns - column)
    return f.source()
