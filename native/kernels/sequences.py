"""Kernels whose steps depend on each other: scatters, scans, sorts and `nonzero`. Their operands are dense.

Each sees its data as `[outer, length, inner]`, and takes a range of one axis, which threads share.
"""

from collections.abc import Callable
from math import prod

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT64, FLOATS, INT64, DType, widened
from ...dialects.core.schema import Schema
from ..codegen import elementary
from ..codegen.elementwise import from_memory, maximum, memory_dtype, to_memory
from ..codegen.function import KernelFunction
from ..codegen.memory import Variable
from ..codegen.values import BYTE, Value, larger, select, smaller
from ..cpu import Cpu
from ..graph.nodes import Sequential
from .launch import KernelArgs, Launch, LaunchContext, Routine

CYCLES_FOR_AN_ELEMENT = 4


def _add(x: Value, y: Value) -> Value:
    return x | y if x.dtype == BOOL else x + y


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
    f = KernelFunction([memory_dtype(dtype)] * 2)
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
    f = KernelFunction([INT64, memory_dtype(dtype), memory_dtype(dtype)])
    places, values, out = f.operands
    first, end, _, length, _ = f.entries(5)
    with f.loop(first * length, end * length) as index:
        old = from_memory(out[places[index]], dtype)
        new = from_memory(values[index], dtype)
        out[places[index]] = to_memory(_COMBINE[combine](old, new), dtype)
    return f.source()


def write_index_add(cpu: Cpu, dtype: DType, option: str) -> str:
    """`out[:, t]` is the sum of the `values[:, i]` whose `targets[i]` is `t`. The targets have been checked.

    A counting sort lists the slices of each target. For the targets `2 0 2`, of three, `order` is `1 0 2` and `ends` is
    `1 1 3`. Each total is then made in a register, in float64, and stored once.
    """
    f = KernelFunction([INT64, memory_dtype(dtype), memory_dtype(dtype)])
    targets, values, out = f.operands
    first, end, outers, length, inner, extent = f.entries(6)
    ends = f.scratch.of(INT64).at(1)
    order = ends.at(extent + 1)
    with f.loop(-1, extent + 1) as target:
        ends[target] = 0
    with f.loop(0, length) as index:
        ends[targets[index] + 1] = ends[targets[index] + 1] + 1
    with f.loop(0, extent) as target:
        ends[target + 1] = ends[target + 1] + ends[target]
    with f.loop(0, length) as index:
        order[ends[targets[index]]] = index
        ends[targets[index]] = ends[targets[index]] + 1
    total_dtype = FLOAT64 if dtype in FLOATS else dtype

    def add_up(outer: Value, target: Value, place: Value | int, lanes: int, mask: Value | None) -> None:
        total = Variable(f.number(0, total_dtype).spread(lanes))
        with f.loop(ends[target - 1], ends[target]) as index:
            term = values.vector((outer * length + order[index]) * inner + place, lanes).load(mask)
            total.set(_add(total.get(), from_memory(term, dtype).astype(total_dtype)))
        result = to_memory(total.get().astype(widened(dtype)), dtype)
        out.vector((outer * extent + target) * inner + place, lanes).store(result, mask)

    # The range is of outer and target taken together.
    with f.when(first < end), f.loop(first / extent, smaller((end - 1) / extent + 1, outers)) as outer:
        low = larger(first - outer * extent, 0)
        high = smaller(end - outer * extent, extent)
        with f.either(inner == 1) as (single, several):
            with single, f.loop(low, high) as target:
                add_up(outer, target, 0, 1, None)
            with several, f.loop(low, high) as target:
                f.vectors(inner, cpu.lanes, lambda place, mask: add_up(outer, target, place, cpu.lanes, mask))
    return f.source()


def write_argsort(cpu: Cpu, dtype: DType, direction: str) -> str:
    """A merge sort of each row's indices, from the bottom up. It is stable, and NaN is the largest value."""
    f = KernelFunction([memory_dtype(dtype), INT64])
    x, out = f.operands
    first, end, _, length, _ = f.entries(5)
    halves = f.scratch.of(INT64)

    def precedes(a: Value, b: Value) -> Value:
        low, high = (b, a) if direction == "descending" else (a, b)
        return (low < high) | ((high != high) & (low == low))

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
    f = KernelFunction([BYTE, INT64])
    x, out = f.operands
    _, _, _, length, _, extent = f.entries(6)
    found = f.variable(0)
    with f.loop(0, length) as index, f.when((x[index] != 0) & (found.get() < extent)):
        out[found.get()] = index
        found.set(found.get() + 1)
    return f.source()


_WRITERS: dict[Schema, Callable[[Cpu, DType, str], str]] = {
    **dict.fromkeys((pd.cumsum, pd.cumprod, pd.logcumsumexp), write_scan),
    pd.put_along_axis: write_scatter,
    pd.index_add: write_index_add,
    pd.argsort: write_argsort,
    pd.nonzero: write_nonzero,
}


def routines(node: Sequential) -> list[Routine]:
    return [Routine(_WRITERS[node.op], (node.dtype, node.option))]


def launches(node: Sequential, setting: LaunchContext) -> list[Launch]:
    outer, length, inner = map(setting.size_of, node.shape)
    extent = setting.size_of(node.extent)
    work = prod((outer, length + extent, inner)) * CYCLES_FOR_AN_ELEMENT
    places = [setting.place(view) for view in (*node.inputs, node.out)]
    shared = outer * extent if node.op is pd.index_add else outer
    parts = [KernelArgs(places, [*share, outer, length, inner, extent]) for share in setting.ranges(shared, work)]
    if _WRITERS[node.op] is write_scan:
        words = inner
    else:
        words = 2 * length + extent + 2
    return [Launch(routines(node)[0], parts, work, words * INT64.itemsize)]
