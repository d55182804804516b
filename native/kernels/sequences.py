"""Kernels whose steps depend on each other: scatters, scans, sorts and `nonzero`. Their operands are dense.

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
from ..codegen.values import BYTE, Value, select, smaller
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
    with f.loop(first, end) as outer, f.loop(0, length) as step, f.loop(0, inner) as place:
        index = (outer * length + step) * inner + place
        term = from_memory(x[index], dtype).astype(totals.dtype)
        total = Variable(term)
        with f.when(step > 0):
            total.set(_COMBINE[combine](totals[place], term))
        totals[place] = total.get()
        out[index] = to_memory(total.get().astype(widened(dtype)), dtype)
    return f.source()


def write_scatter(cpu: Cpu, dtype: DType, combine: str) -> str:
    """`out[places[i]] = combine(out[places[i]], values[i])`, in order. The places have been checked."""
    f = KernelBuilder(cpu, [INT64, memory_dtype(dtype), memory_dtype(dtype)])
    places, values, out = f.operands
    first, end, _, length, _ = f.entries(5)
    with f.loop(first * length, end * length) as index:
        old = from_memory(out[places[index]], dtype)
        new = from_memory(values[index], dtype)
        out[places[index]] = to_memory(_COMBINE[combine](old, new), dtype)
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


def write_argsort(cpu: Cpu, dtype: DType, direction: str) -> str:
    """A merge sort of each row's indices, from the bottom up. It is stable, and NaN is the largest value."""
    f = KernelBuilder(cpu, [memory_dtype(dtype), INT64])
    x, out = f.operands
    first, end, _, length, _ = f.entries(5)
    halves = f.scratch.of(INT64)

    def precedes(a: Value, b: Value) -> Value:
        if direction == "descending":
            a, b = b, a
        return (a < b) | ((b != b) & (a == a))

    with f.loop(first, end) as outer:
        row = x.at(outer * length)
        width = f.variable(1)
        start = f.variable(0)
        with f.loop(0, length) as index:
            halves[index] = index
        with f.as_long_as(lambda: width.get() < length):
            source = halves.at(start.get())
            target = halves.at(length - start.get())
            with f.loop(0, length, 2 * width.get()) as low:
                middle = smaller(low + width.get(), length)
                high = smaller(low + 2 * width.get(), length)
                left = f.variable(low)
                right = f.variable(middle)
                with f.loop(low, high) as place:
                    a = source[left.get()]
                    b = source[smaller(right.get(), high - 1)]
                    is_before = precedes(
                        from_memory(row[b], dtype), from_memory(row[source[smaller(left.get(), middle - 1)]], dtype)
                    )
                    from_right = (left.get() >= middle) | ((right.get() < high) & is_before)
                    target[place] = select(from_right, b, a)
                    right.set(right.get() + from_right.astype(INT64))
                    left.set(left.get() + (~from_right).astype(INT64))
            start.set(length - start.get())
            width.set(2 * width.get())
        with f.loop(0, length) as index:
            out[outer * length + index] = halves[start.get() + index]
    return f.source()


def write_nonzero(cpu: Cpu, dtype: DType, option: str) -> str:
    """The flat positions of the true elements, whose count is known."""
    f = KernelBuilder(cpu, [BYTE, INT64])
    x, out = f.operands
    _, _, _, length, _, extent = f.entries(6)
    found = f.variable(0)
    with f.loop(0, length) as index, f.when((x[index] != 0) & (found.get() < extent)):
        out[found.get()] = index
        found.set(found.get() + 1)
    return f.source()


class _Sequence(Candidate[Sequential]):
    """One of the kernels above. Its table is a thread's range, and then `outer`, `length`, `inner` and `extent`."""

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


class Scan(_Sequence):
    ops = pd.cumsum, pd.cumprod, pd.logcumsumexp
    write = staticmethod(write_scan)

    def scratch_words(self, sizes: Extents) -> int:
        return sizes.inner


class Scatter(_Sequence):
    ops = (pd.put_along_axis,)
    write = staticmethod(write_scatter)


class Grouping(_Sequence):
    ops = (pd.index_add,)
    write = staticmethod(write_grouping)


class Argsort(_Sequence):
    ops = (pd.argsort,)
    write = staticmethod(write_argsort)

    def scratch_words(self, sizes: Extents) -> int:
        return 2 * sizes.length + 1  # a merge reads one word past a run that is used up


class Nonzero(_Sequence):
    ops = (pd.nonzero,)
    write = staticmethod(write_nonzero)
