"""Runs a fused kernel on each strip of a product's result, while that is in the cache.

The kernel has two loops, over the result's rows and columns, and its table is for all of them. For each strip, the
product narrows a copy of that table, and calls the kernel with it.
"""

from typing import NamedTuple

from ....dialects.core.dtypes import INT64
from ...codegen.function import KernelBuilder, Pointer
from ...codegen.values import Value, select
from ...graph.views import POSITIONS, Buffer
from ...schedule.epilogues import MAX_ACCESSES, FusedProduct
from ...schedule.loops import STRIDES
from ..boxes import Box
from ..fused import Tables, tables_for
from ..launch import KernelArgs, LaunchContext, place

ROWS, COLUMNS = range(2)  # the kernel's loops
_WORDS_OF_ACCESS = 2 + STRIDES + 2  # in the kernel's table: its address, and then its entries


class PlannedEpilogue(NamedTuple):
    # The count of accesses, and for each its steps down and across in bytes, and whether it reads the strip's memory.
    description: list[int]
    tables: Tables


def plan_epilogue(
    stage: FusedProduct, context: LaunchContext, cut: int, parts: int, strip_pitch: int | None
) -> PlannedEpilogue:
    """The tables for a product whose `parts` share the loop `cut`.

    With a `strip_pitch`, the result has no memory but one strip's, in the scratch.
    """
    kernel = stage.kernel
    whole = Box.of(kernel, context.size_of, joins_loops=False)
    tables = tables_for(kernel, whole, cut, [whole] * parts, context)
    description = [len(kernel.accesses)]
    for index, access in enumerate(kernel.accesses):
        if strip_pitch and access.view.buffer is stage.result:
            description += 0, 0, True
            entry = kernel.table_offset_of(access) + STRIDES + ROWS
            tables.parts[:] = [_in_strip(args, index, entry, strip_pitch) for args in tables.parts]
        else:
            buffer, _ = tables.parts[0].operands[index]
            description += *(place(buffer, stride)[1] for stride in whole.strides[index]), False
    return PlannedEpilogue(description, tables)


def _in_strip(args: KernelArgs, access: int, entry: int, pitch: int) -> KernelArgs:
    operands = list(args.operands)
    numbers = list(args.numbers)
    operands[access] = place(POSITIONS)  # the address 0, to which that of the strip is added
    numbers[entry] = pitch
    return KernelArgs(operands, numbers)


def overwrites(stage: FusedProduct) -> dict[Buffer, list[Buffer]]:
    """The kernel may not write over an operand of the product, which later strips still read."""
    factors = {view.buffer for view in stage.product.reads}
    return {new: [old for old in olds if old not in factors] for new, olds in stage.kernel.overwrites.items()}


class EpilogueWriter:
    """`description` points to a `PlannedEpilogue`'s, which the kernel's table follows. With no kernel it is empty."""

    def __init__(self, f: KernelBuilder, kernel: Value, description: Pointer):
        self.f = f
        self.kernel = kernel
        self.accesses = description[0]
        self.steps = description.at(1)
        self.whole = self.steps.at(3 * self.accesses)
        self.table = f.local(INT64, 2 + MAX_ACCESSES * _WORDS_OF_ACCESS)
        self.exists = self.accesses > 0
        self.failed = f.variable(0)
        with f.when(self.exists), f.loop(0, 2 + self.accesses * _WORDS_OF_ACCESS) as word:
            self.table[word] = self.whole[word]

    def run(self, row: Value, rows: Value, column: Value, columns: Value, strip: Pointer) -> None:
        f = self.f
        with f.loop(0, self.accesses) as access:
            down, across, is_in_strip = (self.steps[3 * access + word] for word in range(3))
            start = select(is_in_strip != 0, f.address(strip.raw), self.whole[2 * access + 1])
            self.table[2 * access + 1] = start + row * down + column * across
        self.table[2 * self.accesses + ROWS] = rows
        self.table[2 * self.accesses + COLUMNS] = columns
        self.failed.set(self.failed.get() | f.call(self.kernel, self.table, f.registers, f.scratch))
