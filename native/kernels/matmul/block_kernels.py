"""Runs a product's fused kernels: a prologue on each block of an operand, and the epilogue on each strip of the result.

A kernel's table is for the whole matrix. For each block, the product narrows a copy of that table, and calls the kernel
with it. A matrix that has only one block in memory, in the scratch, is addressed as if the rest lay around that.
"""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import INT64
from ...codegen.function import FunctionBuilder, KernelBuilder, Pointer
from ...codegen.values import BYTE, Value, select, smaller
from ...cpu import Cpu
from ...graph.views import POSITIONS, Buffer
from ...schedule.fused_products import COLUMNS, MAX_ACCESSES, PLANES, ROWS, FusedProduct, Prologue
from ...schedule.loops import STRIDES, FusedKernel
from ..boxes import Box
from ..fused import tables_for
from ..launch import KernelArgs, Launch, LaunchContext, place
from .matrices import Matrices, StridedLoop, length
from .tiling import Tiling

T = TypeVar("T")
_LOOPS = 3
_WORDS_OF_ACCESS = 2 + STRIDES + _LOOPS  # in the kernel's table: its address, and then its entries


class Header(NamedTuple, Generic[T]):
    """After it come the `Steps` of each access, and then the kernel's table."""

    accesses: T  # none if there is no kernel
    plane: T  # how many columns one has
    is_transposed: T


class Steps(NamedTuple, Generic[T]):
    """In bytes, along the kernel's loops."""

    planes: T
    rows: T
    columns: T
    is_in_scratch: T


class PlannedKernel(NamedTuple):
    """A kernel's description for each part of a product, and the launches that prepare and finish its totals."""

    name: str
    parts: Sequence[KernelArgs]
    before: Sequence[Launch] = ()
    after: Sequence[Launch] = ()
    overwrites: Mapping[Buffer, Sequence[Buffer]] = {}

    @staticmethod
    def absent(parts: int) -> "PlannedKernel":
        return PlannedKernel("", [KernelArgs([], Header(0, 0, 0))] * parts)


class ComputedBlock(NamedTuple):
    """The memory that a prologue writes."""

    prologue: Prologue | None = None
    pitch: int = 0
    bytes: int = 0

    @staticmethod
    def of(prologue: Prologue | None, rows: int, columns: int, cpu: Cpu) -> "ComputedBlock":
        if not prologue:
            return ComputedBlock()
        if prologue.is_transposed:
            rows, columns = columns, rows
        dtype = prologue.result.dtype
        pitch = cpu.spread_pitch(columns, dtype)
        return ComputedBlock(prologue, pitch, rows * pitch * dtype.itemsize)

    def in_place_of(self, operand: Matrices) -> Matrices:
        if not self.prologue:
            return operand
        down, across = (1, self.pitch) if self.prologue.is_transposed else (self.pitch, 1)
        rows = [StridedLoop(length(operand.rows), down)]
        return operand._replace(
            place=place(POSITIONS), rows=rows, columns=[StridedLoop(length(operand.columns), across)]
        )


def plan_prologue(prologue: Prologue | None, pitch: int, parts: int, context: LaunchContext) -> PlannedKernel:
    if not prologue:
        return PlannedKernel.absent(parts)
    kernel, is_transposed = prologue
    return _planned(kernel, {prologue.result: pitch}, [], parts, context, is_transposed=is_transposed)


def plan_epilogue(
    stage: FusedProduct, strip_pitch: int, parts: int, context: LaunchContext, *, shares_rows: bool
) -> PlannedKernel:
    """With a `strip_pitch`, the result has no memory but one strip's."""
    if not stage.epilogue:
        return PlannedKernel.absent(parts)
    kernel = stage.epilogue.kernel
    in_scratch = {stage.product.out.view.buffer: strip_pitch} if strip_pitch else {}
    cuts = [ROWS] if shares_rows else [COLUMNS]
    if not shares_rows and kernel.loops[PLANES].size != 1:
        cuts.append(PLANES)
    # The kernel may not write over what the operands come from, which later strips still read.
    inputs = {view.buffer for view in stage.inputs}
    overwrites = {new: [old for old in olds if old not in inputs] for new, olds in kernel.overwrites.items()}
    return _planned(kernel, in_scratch, cuts, parts, context)._replace(overwrites=overwrites)


def _planned(
    kernel: FusedKernel,
    pitches: Mapping[Buffer, int],
    cuts: list[int],
    parts: int,
    context: LaunchContext,
    *,
    is_transposed: bool = False,
) -> PlannedKernel:
    """`pitches` has the matrix that is in the scratch, if one is. Each part has its own steps of `cuts`."""
    whole = Box.of(kernel, context.size_of, joins_loops=False)
    before, tables, after = tables_for(kernel, whole, cuts, [whole] * parts, context)
    plane = whole.sizes[COLUMNS]
    description = [*Header(len(kernel.accesses), plane, is_transposed)]
    for index, access in enumerate(kernel.accesses):
        buffer, _ = tables[0].operands[index]
        strides = whole.strides[index]
        if buffer in pitches:
            strides = [plane, pitches[buffer], 1]
            entry = kernel.table_offset_of(access) + STRIDES + ROWS
            tables = [_in_scratch(args, index, entry, pitches[buffer]) for args in tables]
        planes, rows, columns = (place(buffer, stride)[1] for stride in strides)
        description += Steps(planes, rows, columns, buffer in pitches)
    return PlannedKernel(kernel.name, [KernelArgs([], description, [table]) for table in tables], before, after)


def _in_scratch(args: KernelArgs, access: int, entry: int, pitch: int) -> KernelArgs:
    operands = list(args.operands)
    numbers = list(args.numbers)
    operands[access] = place(POSITIONS)  # the address 0, to which that of the matrix is added
    numbers[entry] = pitch
    return KernelArgs(operands, numbers)


class _Description:
    def __init__(self, words: Pointer):
        self.header = Header._make(words[index] for index in range(len(Header._fields)))
        self._steps = words.at(len(Header._fields))
        self.table = self._steps.at(len(Steps._fields) * self.header.accesses)

    def steps(self, access: Value) -> Steps[Value]:
        count = len(Steps._fields)
        return Steps._make(self._steps[count * access + index] for index in range(count))


def write_block_call(parent: FunctionBuilder) -> FunctionBuilder:
    """Calls a kernel once for each plane that a block lies in. `table` is a copy of the kernel's own."""
    f = parent.helper("block_call", [INT64, INT64, INT64, BYTE], 5)
    words, table, registers, origin = f.pointers
    kernel, row, rows, first_column, columns = f.numbers
    description = _Description(words)
    accesses, plane, _ = description.header
    sizes = table.at(2 * accesses)
    sizes[PLANES] = 1
    sizes[ROWS] = rows
    failed = f.variable(0)
    column = f.variable(first_column)
    with f.as_long_as(lambda: column.get() < first_column + columns):
        index = column.get() / plane
        within = column.get() - index * plane
        with f.loop(0, accesses) as access:
            steps = description.steps(access)
            start = select(steps.is_in_scratch != 0, f.address(origin.raw), description.table[2 * access + 1])
            table[2 * access + 1] = start + index * steps.planes + row * steps.rows + within * steps.columns
        count = smaller(plane - within, first_column + columns - column.get())
        sizes[COLUMNS] = count
        failed.set(failed.get() | f.call(kernel, table, registers, origin))  # one sweep needs no scratch
        column.set(column.get() + count)
    return f.finish(failed.get())


class BlockKernel:
    """One of a product's fused kernels, at the address `kernel`. `words` points to a `Header`."""

    def __init__(self, f: KernelBuilder, call: FunctionBuilder, kernel: Value, words: Pointer):
        description = _Description(words)
        self.f = f
        self.call = call
        self.kernel = kernel
        self.words = words
        self.exists = description.header.accesses > 0
        self.is_transposed = description.header.is_transposed != 0
        self.table = f.local(INT64, _LOOPS + MAX_ACCESSES * _WORDS_OF_ACCESS)
        with f.when(self.exists), f.loop(0, _LOOPS + description.header.accesses * _WORDS_OF_ACCESS) as word:
            self.table[word] = description.table[word]

    def run(self, origin: Pointer, row: Value, rows: Value, column: Value, columns: Value) -> Value:
        """Returns whether it failed. `origin` is where the matrix in the scratch would have its first element."""
        turned = zip((column, columns, row, rows), (row, rows, column, columns), strict=True)
        block = (select(self.is_transposed, *pair) for pair in turned)
        return self.f.call(self.call, self.words, self.table, self.f.registers, origin, self.kernel, *block)


def write_fetch_tile(parent: FunctionBuilder, tiling: Tiling) -> FunctionBuilder:
    """Fetches the memory that a kernel will touch for one tile, in rows that are too short for the CPU to foresee."""
    f = parent.helper("fetch_tile", [INT64, INT64], 2)
    words, registers = f.pointers
    row, column = f.numbers
    description = _Description(words)
    index = column / description.header.plane
    within = column - index * description.header.plane
    with f.loop(0, description.header.accesses) as access:
        steps = description.steps(access)
        is_dense = (steps.columns > 0) & (steps.columns <= INT64.itemsize)
        with f.when(is_dense & (steps.rows != 0) & (steps.is_in_scratch == 0)):
            start = registers[description.table[2 * access]] + description.table[2 * access + 1]
            corner = f.pointer(start + index * steps.planes + row * steps.rows + within * steps.columns, BYTE)
            with f.loop(0, tiling.panel * steps.columns, f.module.cpu.cache_line) as line:
                for down in range(tiling.rows):
                    corner.at(down * steps.rows + line).prefetch(level=2)
    return f.finish()
