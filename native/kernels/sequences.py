"""Kernels whose steps depend on each other: scatters, scans and `nonzero`. Their operands are dense.

Each sees its data as `[outer, length, inner]`, and takes a range of `outer`, which threads share.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT64, FLOATS, INT64, DType, widened
from ...dialects.core.schema import Schema
from ..codegen import elementary
from ..codegen.elementwise import from_memory, maximum, memory_dtype, to_memory
from ..codegen.function import KernelBuilder
from ..codegen.memory import Variable
from ..codegen.values import BYTE, Value, select
from ..cpu import Cpu
from ..graph.nodes import Sequential
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine

CYCLES_FOR_AN_ELEMENT = 4


class Extents(NamedTuple):
    outer: int
    length: int
    inner: int
    extent: int  # of the result's middle axis, where that is not `length`

    @staticmethod
    def of(stage: Sequential, context: LaunchContext) -> "Extents":
        return Extents._make(map(context.size_of, (*stage.shape, stage.extent)))


def _add(x: Value, y: Value) -> Value:
    if x.dtype == BOOL:
        return x | y
    return x + y


def _log_add_exp(x: Value, y: Value) -> Value:
    gap = select(x == y, 0, -abs(x - y))  # two infinities differ by NaN
    return maximum(x, y) + elementary.log1p(elementary.exp(gap))


_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "assign": lambda _, new: new,
    "add": _add,
    "mul": lambda x, y: x * y,
    "amax": maximum,
    "log_add_exp": _log_add_exp,
}


def write_scan(cpu: Cpu, dtype: DType, combine: str) -> str:
    f = KernelBuilder(cpu, [memory_dtype(dtype)] * 2)
    x, out = f.operands
    first, end, _, length, inner = f.entries(5)
    totals = f.scratch.of(FLOAT64 if dtype in FLOATS else INT64)

    def advance(total: Value | None, index: Value) -> Value:
        term = from_memory(x[index], dtype).astype(totals.dtype)
        total = term if total is None else _COMBINE[combine](total, term)
        out[index] = to_memory(total.astype(widened(dtype)), dtype)
        return total

    with f.when(length > 0), f.loop(first, end) as outer:
        start = outer * length * inner
        with f.either(inner == 1) as (along_a_row, across_rows):
            with along_a_row:  # where the one total stays in a register
                total = Variable(advance(None, start))
                with f.loop(1, length) as step:
                    total.set(advance(total.get(), start + step))
            with across_rows:
                with f.loop(0, inner) as place:
                    totals[place] = advance(None, start + place)
                with f.loop(1, length) as step, f.loop(0, inner) as place:
                    totals[place] = advance(totals[place], start + step * inner + place)
    return f.source()


def write_scatter(cpu: Cpu, dtype: DType, combine: str) -> str:
    """`out[places[i] + j] = combine(out[places[i] + j], values[i, j])`, in order. The places have been checked."""
    f = KernelBuilder(cpu, [INT64, memory_dtype(dtype), memory_dtype(dtype)])
    places, values, out = f.operands
    first, end, _, length, inner = f.entries(5)

    def update(index: Value, start: Value | int, lanes: int) -> None:
        target = out.vector(places[index] + start, lanes)
        old = from_memory(target.load(), dtype)
        new = from_memory(values.vector(index * inner + start, lanes).load(), dtype)
        target.store(to_memory(_COMBINE[combine](old, new), dtype))

    whole = inner & -cpu.lanes
    with f.either(inner == 1) as (elements, rows):
        with elements, f.loop(first * length, end * length) as index:
            update(index, 0, 1)
        with rows, f.loop(first * length, end * length) as index:
            with f.loop(0, whole, cpu.lanes) as start:
                update(index, start, cpu.lanes)
            with f.loop(whole, inner) as start:  # a masked store would hold up the next row's load
                update(index, start, 1)
    return f.source()


def write_grouping(cpu: Cpu, dtype: DType, option: str) -> str:
    """A counting sort, which gives the `groups` of a `SparseMatrix`. An entry whose target is `extent` is not used.

    For the targets `2 0 2`, of three, `ends` is `1 1 3` and `order` is `1 0 2`.
    """
    f = KernelBuilder(cpu, [INT64, INT64])
    targets, out = f.operands
    _, _, _, length, _, extent = f.entries(6)
    ends = out.at(1)
    order = ends.at(extent + 1)
    with f.loop(-1, extent + 1) as target:
        ends[target] = 0
    with f.loop(0, length) as index, f.when(targets[index] < extent):
        ends[targets[index] + 1] = ends[targets[index] + 1] + 1
    with f.loop(0, extent) as target:
        ends[target + 1] = ends[target + 1] + ends[target]
    with f.loop(0, length) as index:
        order[ends[targets[index]]] = index
        ends[targets[index]] = ends[targets[index]] + 1
    return f.source()


def write_nonzero(cpu: Cpu, dtype: DType, option: str) -> str:
    """The flat positions of the true elements, whose count is known."""
    f = KernelBuilder(cpu, [BYTE, INT64])
    x, out = f.operands
    _, _, _, length, _, extent = f.entries(6)
    found = f.variable(0)
    with f.loop(0, length) as index, f.when(found.get() < extent):
        out[found.get()] = index  # which the next one overwrites if this is false; a branch would be mispredicted
        found.set(found.get() + (x[index] != 0).astype(INT64))
    return f.source()


class SequenceKernel(Candidate[Sequential]):
    """Its table is a thread's range, and then `outer`, `length`, `inner` and `extent`."""

    ops: ClassVar[tuple[Schema, ...]]
    write: ClassVar["staticmethod[[Cpu, DType, str], str]"]

    def applies(self, stage: Sequential, cpu: Cpu) -> bool:
        return stage.op in self.ops

    def cost(self, stage: Sequential, context: LaunchContext) -> int:
        sizes = Extents.of(stage, context)
        return sizes.outer * (sizes.length + sizes.extent) * sizes.inner * CYCLES_FOR_AN_ELEMENT

    def routines(self, stage: Sequential, cpu: Cpu) -> list[Routine]:
        return [Routine(self.write, (stage.dtype, stage.option))]

    def launches(self, stage: Sequential, context: LaunchContext) -> list[Launch]:
        sizes = Extents.of(stage, context)
        work = self.cost(stage, context)
        places = [context.place(view) for view in (*stage.inputs, stage.out)]
        parts = [KernelArgs(places, [*share, *sizes]) for share in context.ranges(sizes.outer, work)]
        (routine,) = self.routines(stage, context.cpu)
        return [Launch(routine, parts, work, self.scratch_words(sizes) * INT64.itemsize)]

    def scratch_words(self, sizes: Extents) -> int:
        return 0


class Scan(SequenceKernel):
    ops = pd.cumsum, pd.cumprod, pd.logcumsumexp
    write = staticmethod(write_scan)

    def scratch_words(self, sizes: Extents) -> int:
        return sizes.inner


class Scatter(SequenceKernel):
    ops = (pd.put_along_axis,)
    write = staticmethod(write_scatter)


class Grouping(SequenceKernel):
    ops = (pd.index_add,)
    write = staticmethod(write_grouping)


class Nonzero(SequenceKernel):
    ops = (pd.nonzero,)
    write = staticmethod(write_nonzero)
