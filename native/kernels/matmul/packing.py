"""Copies a block of a product's operand into the order in which the micro-kernel reads it, and casts it on the way.

A packed block is a matrix of words. A word is one element, or for bfloat16 hardware a pair of neighbours along the
depth. The word at (outer, inner) goes to `outer * pitch + inner // panel * panel_step + inner % panel`. Along the
depth, the block is filled up with zeros.
"""

from collections.abc import Sequence
from itertools import product as combinations
from typing import Literal, NamedTuple

from ....dialects.core.dtypes import BFLOAT16, INT64, DType
from ...codegen.elementwise import as_factor, exactly_to_memory, memory_dtype
from ...codegen.function import ENTRY, FunctionBuilder, Pointer
from ...codegen.memory import Module
from ...codegen.values import UINT32, Value, smaller, transposed
from ...cpu import Cpu
from ..launch import Routine
from .offsets import CAPACITY, OffsetTable, read_image
from .runs import RunCopier

STAGED_LINES = 64  # that are gathered at a time, from a source that is dense along neither axis
STAGING_BYTES = STAGED_LINES * (CAPACITY * INT64.itemsize + 512)
MIN_STRETCH = 4  # elements; shorter runs take longer than a gather
LINES_AHEAD = 8  # that are fetched while one is copied

Side = Literal["outer", "inner"]


class Packing(NamedTuple):
    source: DType
    word: DType
    rounds: bool  # whether elements are rounded to bfloat16
    panel: int  # a power of 2
    paired: Side | None  # the axis along which two elements make a word
    depth_unit: int  # words along that axis come in multiples of this

    @property
    def routine(self) -> Routine:
        return Routine(write_pack, (self,))

    def per_word(self, side: Side) -> int:
        """How many elements of an axis a word takes."""
        return 2 if side == self.paired else 1


def write_pack(cpu: Cpu, packing: Packing) -> str:
    """`pack(target, source, outer offsets, inner offsets, image, staging, pitch, panel_step)`."""
    return str(_Packer(cpu, packing).finish().module)


class _Lines:
    """A source that is dense along one side. A line is a row of words along that side."""

    def __init__(self, f: FunctionBuilder, packing: Packing, dense: Side, count: Value):
        _, self.source, self.offsets = f.pointers
        self.f = f
        self.packing = packing
        self.lanes = f.module.cpu.lanes_of(packing.word)
        self.along = packing.per_word(dense)
        self.across = packing.per_word("inner" if dense == "outer" else "outer")
        self.source_lines = count
        self.count = (count + self.across - 1) / self.across
        self.zeros = f.zeros(self.source.dtype, CAPACITY)

    def line(self, index: Value) -> list[Pointer]:
        """The one or two lines of the source that make a line of words. Those beyond the block hold zeros."""
        pointers: list[Pointer] = []
        for half in range(self.across):
            wanted = index * self.across + half
            offset = self.offsets[smaller(wanted, self.source_lines - 1)]
            pointers.append(self.source.at(offset).only_if(wanted < self.source_lines, self.zeros))
        return pointers

    def read(self, line: Sequence[Pointer], element: Value, mask: Value | None = None) -> Value:
        """A vector of words, from that element of a line on."""
        packing = self.packing
        zero = self.f.number(0, self.source.dtype)
        loaded = [pointer.vector(element, self.lanes * self.along).load(mask, zero) for pointer in line]
        factors = [as_factor(vector, packing.source, rounds=packing.rounds) for vector in loaded]
        if packing.paired is None:
            return factors[0]
        if self.along == 2:
            return exactly_to_memory(factors[0], BFLOAT16).regrouped(UINT32)
        first, second = (factor.view(UINT32) for factor in factors)
        return (first >> 16) | second


class _Packer(FunctionBuilder):
    def __init__(self, cpu: Cpu, packing: Packing):
        stored = memory_dtype(packing.source)
        super().__init__(Module(cpu), ENTRY, [packing.word, stored, INT64, INT64, INT64, stored], 2)
        self.cpu = cpu
        self.packing = packing
        self.stored = stored
        target, source, outer_words, inner_words, image, _ = self.pointers
        outer = OffsetTable(outer_words)
        inner = OffsetTable(inner_words)
        copy = self._write_copy()
        turn = self._write_turn()
        self.collect = self._write_collect()

        is_plain = read_image(image).is_padded == 0
        sizes = outer.count, inner.count, *self.numbers
        with self.when((outer.count == 0) | (inner.count == 0)):
            self.finish()
        with self.when(is_plain & inner.is_dense):
            self.call(copy, target, source.at(inner.offsets[0]), outer.offsets, *sizes)
            self.finish()
        with self.when(is_plain & outer.is_dense):
            self.call(turn, target, source.at(outer.offsets[0]), inner.offsets, *sizes)
            self.finish()

        # Vectors run along the axis that has the longer stretches of near elements.
        with self.either(outer.stretch <= inner.stretch) as (along_inner, along_outer):
            with along_inner:
                if packing.source == packing.word and not packing.rounds:
                    self.call(self.collect, target, source, outer_words, inner_words, image, 0, outer.count, *sizes[2:])
                else:
                    self._by_way_of_staging(copy, "inner", outer, inner)
            with along_outer:
                self._by_way_of_staging(turn, "outer", inner, outer)

    def _by_way_of_staging(self, pack: FunctionBuilder, dense: Side, lines: OffsetTable, along: OffsetTable) -> None:
        """Gather a few lines at a time, so that they are dense, and pack those."""
        target, source, _, _, image, staging = self.pointers
        pitch, panel_step = self.numbers
        cache_line = self.cpu.per_line(self.stored)
        staging_pitch = ((along.count + 2 * cache_line - 1) & -(2 * cache_line)) + cache_line  # an odd number of them
        offsets = self.local(INT64, STAGED_LINES)
        offsets.vector(0, STAGED_LINES).store(self.number(range(STAGED_LINES)) * staging_pitch)
        with self.loop(0, lines.count, STAGED_LINES) as first:
            count = smaller(lines.count - first, STAGED_LINES)
            tables = lines.words, along.words, image
            self.call(self.collect, staging, source, *tables, first, count, staging_pitch, self.packing.panel)
            if dense == "inner":
                into = target.at(first / self.packing.per_word("outer") * pitch)
                self.call(pack, into, staging, offsets, count, along.count, pitch, panel_step)
            else:
                into = target.at(self._column(first / self.packing.per_word("inner"), panel_step))
                self.call(pack, into, staging, offsets, along.count, count, pitch, panel_step)

    def _column(self, index: Value, panel_step: Value) -> Value:
        panel = self.packing.panel
        return (index >> panel.bit_length() - 1) * panel_step + (index & panel - 1)

    def _write_copy(self) -> FunctionBuilder:
        """For a source that is dense along the inner axis."""
        packing = self.packing
        f = self.helper("copy", [packing.word, self.stored, INT64], 4)
        target = f.pointers[0]
        outer_count, inner_count, pitch, panel_step = f.numbers
        lines = _Lines(f, packing, "inner", outer_count)
        lanes = lines.lanes
        in_vector = lanes * lines.along  # elements
        in_panel = packing.panel * lines.along
        count = lines.count
        if packing.paired == "outer":
            count = (count + packing.depth_unit - 1) & -packing.depth_unit
        whole = inner_count & -in_panel
        with f.loop(0, count) as outer:
            line = lines.line(outer)
            later = lines.line(outer + LINES_AHEAD // lines.across)
            into = target.at(outer * pitch)
            with f.loop(0, whole, in_panel) as element:
                for pointer, ahead in combinations(later, range(0, in_panel, self.cpu.per_line(self.stored))):
                    pointer.at(element + ahead).prefetch()
                panel = into.at(self._column(element / lines.along, panel_step))
                for word in range(0, packing.panel, lanes):
                    panel.vector(word, lanes).store(lines.read(line, element + word * lines.along))
            with f.loop(whole, inner_count, in_vector) as element:
                last = lines.read(line, element, f.first_lanes(inner_count - element, in_vector))
                into.vector(self._column(element / lines.along, panel_step), lanes).store(last)
        return f.finish()

    def _write_turn(self) -> FunctionBuilder:
        """For a source that is dense along the outer axis. The target has room for whole squares."""
        f = self.helper("turn", [self.packing.word, self.stored, INT64], 4)
        target = f.pointers[0]
        outer_count, inner_count, pitch, panel_step = f.numbers
        lines = _Lines(f, self.packing, "outer", inner_count)
        lanes = lines.lanes
        with f.loop(0, lines.count, lanes) as inner:
            rows = [lines.line(inner + lane) for lane in range(lanes)]
            into = target.at(self._column(inner, panel_step))

            def square(element: Value, mask: Value | None) -> None:
                outer = element / lines.along
                for lane, vector in enumerate(transposed([lines.read(row, element, mask) for row in rows])):
                    into.vector((outer + lane) * pitch, lanes).store(vector)

            f.vectors(outer_count, lanes * lines.along, square)
        return f.finish()

    def _write_collect(self) -> FunctionBuilder:
        """Copies `count` lines of any source from `first` on, as they are, a panel at a time."""
        f = self.helper("collect", [self.stored, self.stored, INT64, INT64, INT64], 4)
        target, source, outer_words, inner_words, image = f.pointers
        first, count, pitch, panel_step = f.numbers
        copier = RunCopier(f, source, OffsetTable(outer_words), OffsetTable(inner_words), image, first, count, pitch)
        inner = copier.inner
        lanes = self.cpu.lanes_of(self.stored)
        panel = max(self.packing.panel, lanes)
        with f.loop(0, inner.count, panel) as start:
            is_one_run = ~(copier.origins(start, panel, 1) != inner.offsets[start]).any() & (
                start + panel <= inner.count
            )
            with f.either(is_one_run) as (whole, in_parts):
                with whole:
                    copier.copy_run(target.at(self._column(start, panel_step)), start, panel)
                with in_parts, f.loop(start, smaller(start + panel, inner.count), lanes) as part:
                    into = target.at(self._column(part, panel_step))
                    with f.either((inner.stretch < MIN_STRETCH) & (copier.is_padded == 0)) as (scattered, in_runs):
                        with scattered:
                            copier.gather(into, part, lanes)
                        with in_runs:
                            copier.copy_runs(into, part, lanes)
        return f.finish()
