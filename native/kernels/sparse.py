"""The product of a sparse matrix with one axis of a dense `[outer, length, inner]`.

Each total is made in a register, and stored once. Vectors run along `inner`. If that is 1, they run along `outer`: a
vector's worth of rows is transposed into the scratch if that pays, and their totals are transposed back.
"""

from collections.abc import Callable
from math import prod
from typing import Generic, NamedTuple, TypeVar

from ...dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType, widened
from ..codegen.elementwise import from_memory, memory_dtype, to_memory
from ..codegen.function import KernelBuilder, Pointer
from ..codegen.memory import Address, Variable
from ..codegen.values import Value, larger, select, smaller, transposed
from ..cpu import Cpu
from ..graph.nodes import SparseProduct
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine, rounded_up

T = TypeVar("T")
MAX_NARROW_SUM = 32  # terms; a longer sum of float32 is made in float64
MAX_UNREAD = 8  # elements of a row for each entry, beyond which it does not pay to transpose it
MAX_TURNED = 2**14  # elements of a row, so that the scratch stays in the cache


class Table(NamedTuple, Generic[T]):
    first: T  # a thread's range, of outer and target taken together
    end: T
    length: T
    extent: T  # of the result's middle axis
    inner: T
    turns: T  # whether rows are transposed, and not gathered from


class Sparse(Candidate[SparseProduct]):
    def cost(self, stage: SparseProduct, context: LaunchContext) -> int:
        others = prod(size for axis, size in enumerate(stage.shape) if axis != stage.axis)
        return context.size_of(others * (stage.matrix.sources.shape[0] + stage.shape[stage.axis])) // 2

    def routines(self, stage: SparseProduct, cpu: Cpu) -> list[Routine]:
        return [Routine(write_sparse_product, (stage.dtype, stage.matrix.weights is not None, repr(stage.zero)))]

    def launches(self, stage: SparseProduct, context: LaunchContext) -> list[Launch]:
        size_of = context.size_of
        outer = size_of(prod(stage.shape[: stage.axis]))
        inner = size_of(prod(stage.shape[stage.axis + 1 :]))
        length = size_of(stage.x.shape[stage.axis])
        extent = size_of(stage.shape[stage.axis])
        count = size_of(stage.matrix.sources.shape[0])
        lanes = context.cpu.lanes_of(_working_dtype(stage.dtype))
        turns = inner == 1 and length <= min(MAX_UNREAD * count, MAX_TURNED)
        scratch = (lanes + turns * rounded_up(length, lanes)) * context.cpu.vector_bytes
        # Where a vector takes several rows, a thread's range must start at the start of one.
        unit = max(1, extent) * lanes if inner == 1 and outer >= lanes else 1
        work = self.cost(stage, context)
        places = [context.place(view) for view in (stage.out, *stage.reads)]
        shares = context.ranges(outer * extent, work, unit)
        parts = [KernelArgs(places, Table(*share, length, extent, inner, turns)) for share in shares]
        (routine,) = self.routines(stage, context.cpu)
        return [Launch(routine, parts, work, scratch)]


def _working_dtype(dtype: DType) -> DType:
    return widened(dtype) if dtype in FLOATS else INT64


def write_sparse_product(cpu: Cpu, dtype: DType, is_weighted: bool, zero: str) -> str:
    """`zero` is where a total starts. It is text, since 0.0 and -0.0 are equal as numbers."""
    f = _Writer(cpu, dtype, is_weighted, float(zero))
    sizes = f.sizes
    with f.when(sizes.first < sizes.end):
        cursor = f.variable(sizes.first / sizes.extent)
        with f.as_long_as(lambda: cursor.get() * sizes.extent < sizes.end):
            outer = cursor.get()
            x = f.x.at(outer * sizes.length * sizes.inner)
            out = f.out.at(outer * sizes.extent * sizes.inner)
            has_rows = (sizes.inner == 1) & ((outer + f.lanes) * sizes.extent <= sizes.end)
            with f.either(has_rows) as (several, one):
                with several:
                    f.rows(x, out)
                with one:
                    low = larger(sizes.first - outer * sizes.extent, 0)
                    with f.loop(low, smaller(sizes.end - outer * sizes.extent, sizes.extent)) as target:
                        f.slice(x, out, target)
            cursor.set(outer + select(has_rows, f.number(f.lanes), 1))
    return f.source()


class _Writer(KernelBuilder):
    def __init__(self, cpu: Cpu, dtype: DType, is_weighted: bool, zero: float):
        super().__init__(cpu, [memory_dtype(dtype), memory_dtype(dtype), INT64, INT64, *[dtype] * is_weighted])
        self.out, self.x, groups, self.sources, *self.weights = self.operands
        (self.sizes,) = self.records(Table)
        self.ends = groups.at(1)
        self.order = self.ends.at(self.sizes.extent + 1)
        self.dtype = dtype
        self.working = _working_dtype(dtype)
        self.lanes = cpu.lanes_of(self.working)
        self.zero = zero

    def read(self, place: Address, mask: Value | None = None) -> Value:
        return from_memory(place.load(mask), self.dtype).astype(self.working)

    def write(self, place: Address, total: Value, mask: Value | None) -> None:
        place.store(to_memory(total.astype(widened(self.dtype)), self.dtype), mask)

    def total(self, target: Value, lanes: int, read: Callable[[Value], Value]) -> Value:
        """The sum of one target's entries. `read(source)` gives a vector of that slice."""
        first = self.ends[target - 1]
        end = self.ends[target]

        def in_dtype(dtype: DType) -> Value:
            total = Variable(self.number(self.zero, dtype).spread(lanes))
            with self.loop(first, end) as index:
                entry = self.order[index]
                term = read(self.sources[entry])
                for weights in self.weights:
                    term *= weights[entry]
                total.set(total.get() + term.astype(dtype))
            return total.get().astype(self.working)

        if self.working != FLOAT32:
            return in_dtype(self.working)
        result = Variable(self.number(0, FLOAT32).spread(lanes))
        with self.either(end - first <= MAX_NARROW_SUM) as (short, long):
            with short:
                result.set(in_dtype(FLOAT32))
            with long:
                result.set(in_dtype(FLOAT64))
        return result.get()

    def slice(self, x: Pointer, out: Pointer, target: Value) -> None:
        inner = self.sizes.inner

        def add_up(lanes: int, place: Value | int, mask: Value | None = None) -> None:
            total = self.total(target, lanes, lambda source: self.read(x.vector(source * inner + place, lanes), mask))
            self.write(out.vector(target * inner + place, lanes), total, mask)

        with self.when(inner == 1):
            add_up(1, 0)
        with self.when((inner > 1) & (inner < self.lanes)):
            add_up(self.lanes, 0, self.first_lanes(inner, self.lanes))
        for lanes, fits in ((self.lanes, inner < 4 * self.lanes), (4 * self.lanes, inner >= 4 * self.lanes)):
            with self.when(fits & (inner >= self.lanes)), self.loop(0, inner, lanes) as place:
                add_up(lanes, smaller(place, inner - lanes))  # the last vector overlaps the one before

    def rows(self, x: Pointer, out: Pointer) -> None:
        """A vector's worth of rows, where `inner` is 1."""
        sizes = self.sizes
        lanes = self.lanes
        square = self.scratch.of(self.working)
        columns = square.at(lanes * lanes)

        def turn_in(column: Value, mask: Value | None) -> None:
            rows = [self.read(x.vector(sizes.length * row + column, lanes), mask) for row in range(lanes)]
            for lane, vector in enumerate(transposed(rows)):
                columns.vector((column + lane) * lanes, lanes).store(vector)

        def turned(source: Value) -> Value:
            return columns.vector(source * lanes, lanes).load()

        def gathered(source: Value) -> Value:
            return self.read(x.vector(source, lanes)._replace(stride=sizes.length))

        def add_up(first: Value, mask: Value | None) -> None:
            for read, is_chosen in ((turned, sizes.turns != 0), (gathered, sizes.turns == 0)):
                with self.when(is_chosen), self.loop(0, smaller(sizes.extent - first, lanes)) as lane:
                    square.vector(lane * lanes, lanes).store(self.total(first + lane, lanes, read))
            totals = [square.vector(lane * lanes, lanes).load() for lane in range(lanes)]
            for row, vector in enumerate(transposed(totals)):
                self.write(out.vector(sizes.extent * row + first, lanes), vector, mask)

        with self.when(sizes.turns != 0):
            self.vectors(sizes.length, lanes, turn_in)
        self.vectors(sizes.extent, lanes, add_up)
