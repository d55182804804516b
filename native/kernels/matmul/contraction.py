"""The code of a contraction: `out[b, i, j] = sum(x[b, i, k] * y[b, k, j])`, where each index is any number of loops.

The blocking is that of Goto and van de Geijn, with the roles of the operands exchanged. A block of `y` is packed into
panels that stay in the second-level cache. A strip of a few rows of `x` stays in the first, and meets each panel in
turn. The micro-kernel holds a tile of those rows by one panel in registers.
"""

from contextlib import nullcontext
from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import INT64
from ...codegen.function import KernelBuilder, Pointer
from ...codegen.memory import PAGE
from ...codegen.values import BYTE, Value, larger, select, smaller
from ...cpu import Cpu
from .amx import tile_registers
from .block_kernels import BlockKernel, write_block_call, write_fetch_tile
from .lookahead import LIST_BYTES, MAX_STRETCH, Lookahead, Runs, Stretch
from .offsets import OFFSET_TABLE_WORDS, Image, OffsetTable, write_fill_offsets
from .packing import STAGING_BYTES
from .strip import Factors, StripWriter, Target
from .tile_loop import lines_of_tile, panel_step
from .tiling import Tiling

T = TypeVar("T")
MIN_COLUMNS_TO_PACK = 256  # over which packing x can pay, if it could be read as it lies
MIN_DEPTH_TO_FETCH = 64  # words; a shallower tile is too quick to repay fetching for the epilogue
OFFSET_TABLES = 7  # at the start of the scratch: one for the batch, and two each for x, y and out
OFFSET_TABLES_BYTES = OFFSET_TABLES * OFFSET_TABLE_WORDS * INT64.itemsize
FIXED_SCRATCH = OFFSET_TABLES_BYTES + STAGING_BYTES + LIST_BYTES  # the bytes that come before the packed block of y


class Mode(IntEnum):
    """What a launch does about y."""

    PACK = 0  # packs each block in the scratch, and multiplies
    PACK_ONLY = 1  # packs all of it in the fourth operand
    PACKED = 2  # multiplies by what is there


class Callees(NamedTuple, Generic[T]):
    """The functions that come first in the table."""

    pack_x: T
    pack_y: T
    x_prologue: T
    y_prologue: T
    epilogue: T


class Table(NamedTuple, Generic[T]):
    """After these come an `Image` for x and one for y, y's `Runs`, the `Axes`, their loops, and the fused kernels."""

    first_matrix: T
    end_matrix: T
    first_row: T
    end_row: T
    first_column: T
    end_column: T
    depth: T
    block_rows: T
    block_columns: T
    block_depth: T
    x_itemsize: T
    y_itemsize: T
    x_may_lie: T  # whether the micro-kernel could read x unpacked, where that is dense
    x_pitch: T  # of packed rows, in words
    x_start: T  # of packed rows within the scratch, in bytes
    x_computed_start: T  # likewise of the block that x's prologue writes,
    y_computed_start: T  # of y's,
    strip_start: T  # and of one strip of results,
    strip_pitch: T  # if this is not 0. They then go there, and not to `out`
    accumulates: T
    mode: T


class Axes(NamedTuple, Generic[T]):
    """Where the loops of each axis are in the table, and where each fused kernel's description is."""

    x_batch: T
    x_rows: T
    x_depth: T
    y_batch: T
    y_depth: T
    y_columns: T
    out_batch: T
    out_rows: T
    out_columns: T
    x_prologue: T
    y_prologue: T
    epilogue: T


def write_contraction(cpu: Cpu, tiling: Tiling) -> str:
    f = _Writer(cpu, tiling)
    with tile_registers(f) if tiling.unit == "tiles" else nullcontext():
        f.all_matrices()
    return str(f.finish(f.failed.get()).module)


class _Writer(KernelBuilder):
    """The loops go over matrices, and over blocks of rows, of depth and of columns, from the outside in."""

    def __init__(self, cpu: Cpu, tiling: Tiling):
        super().__init__(cpu, [BYTE, BYTE, tiling.dtype, tiling.word])
        self.tiling = tiling
        self.callees, self.sizes, self.x_image, _, runs, starts = self.records(Callees, Table, Image, Image, Runs, Axes)
        self.x_image_words = self.table.at(len(Callees._fields) + len(Table._fields))
        self.y_image_words = self.x_image_words.at(len(Image._fields))
        self.axes = Axes._make(map(self.table.at, starts))
        self.batch, self.x_rows, self.x_depth, self.y_depth, self.y_columns, self.out_rows, self.out_columns = (
            OffsetTable(self.scratch.of(INT64).at(index * OFFSET_TABLE_WORDS)) for index in range(OFFSET_TABLES)
        )
        self.staging = self.scratch.at(OFFSET_TABLES_BYTES)
        self.fill_offsets = write_fill_offsets(self)
        self.strips = StripWriter(self, tiling)
        call = write_block_call(self)
        self.x_prologue = BlockKernel(self, call, self.callees.x_prologue, self.axes.x_prologue)
        self.y_prologue = BlockKernel(self, call, self.callees.y_prologue, self.axes.y_prologue)
        self.epilogue = BlockKernel(self, call, self.callees.epilogue, self.axes.epilogue)
        self.fetch_tile = write_fetch_tile(self, tiling)
        self.lookahead = Lookahead(self, runs, self.staging.at(STAGING_BYTES))
        self.failed = self.variable(0)
        self.strip_rows = self.local(INT64, tiling.rows)
        self.strip_rows.vector(0, tiling.rows).store(self.number(range(tiling.rows)) * self.sizes.strip_pitch)

    def fill(self, table: OffsetTable, axis: Pointer, first: Value, count: Value | int) -> None:
        self.call(self.fill_offsets, table.words, axis, first, count)

    def all_matrices(self) -> None:
        sizes = self.sizes
        all_x, all_y, all_out, _ = self.operands
        with self.loop(sizes.first_matrix, sizes.end_matrix) as index:

            def offset(batch: Pointer) -> Value:
                self.fill(self.batch, batch, index, 1)
                return self.batch.offsets[0]

            x = all_x.at(offset(self.axes.x_batch) * sizes.x_itemsize)
            y = all_y.at(offset(self.axes.y_batch) * sizes.y_itemsize)
            out = all_out.at(offset(self.axes.out_batch))
            with self.loop(sizes.first_row, sizes.end_row, sizes.block_rows) as row:
                self.block_of_rows(x, y, out, row)

    def block_of_rows(self, x: Pointer, y: Pointer, out: Pointer, row: Value) -> None:
        sizes = self.sizes
        tiling = self.tiling
        rows = smaller(sizes.end_row - row, sizes.block_rows)
        self.fill(self.x_rows, self.axes.x_rows, row, rows)
        self.fill(self.out_rows, self.axes.out_rows, row, rows)
        kept = self.variable(0)  # words of the packed y that come before this block
        with self.loop(0, larger(sizes.depth, 1), sizes.block_depth) as start:  # with no terms, zeros are stored
            depth = smaller(sizes.depth - start, sizes.block_depth)
            self.fill(self.x_depth, self.axes.x_depth, start, depth)
            self.fill(self.y_depth, self.axes.y_depth, start, depth)
            left, pitch = self.block_of_x(x, row, start)
            words = (depth + tiling.per_word - 1) / tiling.per_word
            step = panel_step(tiling, words)
            adds = ((start > 0) | (sizes.accumulates != 0)).astype(INT64)
            is_complete = start + depth == sizes.depth
            with self.loop(sizes.first_column, sizes.end_column, sizes.block_columns) as column:
                columns = smaller(sizes.end_column - column, sizes.block_columns)
                in_scratch = self.scratch.at(FIXED_SCRATCH).of(tiling.word)
                right = in_scratch.only_if(sizes.mode == Mode.PACK, self.operands[3].at(kept.get()))
                kept.set(kept.get() + (columns + tiling.panel - 1) / tiling.panel * step)
                with self.when(sizes.mode != Mode.PACKED):
                    self.fill(self.y_columns, self.axes.y_columns, column, columns)
                    self.pack_y(right, y, start, column, step)
                with self.when(sizes.mode != Mode.PACK_ONLY):
                    self.fill(self.out_columns, self.axes.out_columns, column, columns)
                    factors = Factors(left, pitch, right, words)
                    self.aim_at_next_block(y, factors, column, is_complete)
                    self.block(factors, out, row, column, adds, is_complete)

    def aim_at_next_block(self, y: Pointer, factors: Factors, column: Value, is_complete: Value) -> None:
        """That is the one to the right, or else the first of those below."""
        depth = self.y_depth
        columns = self.y_columns
        tiling = self.tiling
        goes_right = column + self.out_columns.count < self.sizes.end_column
        below = depth.count * depth.step - (column - self.sizes.first_column) * columns.step
        corner = depth.offsets[0] + columns.offsets[0] + select(goes_right, columns.count * columns.step, below)
        tiles = self.out_rows.count / tiling.rows * ((self.out_columns.count + tiling.panel - 1) / tiling.panel)
        exists = goes_right | ~is_complete
        self.lookahead.aim(y.at(corner * self.sizes.y_itemsize), exists, tiles, lines_of_tile(tiling, factors.depth))

    def pack_y(self, packed: Pointer, y: Pointer, start: Value, column: Value, step: Value) -> None:
        sizes = self.sizes
        corner = (self.y_depth.offsets[0] + self.y_columns.offsets[0]) * sizes.y_itemsize
        y = self.scratch.at(sizes.y_computed_start - corner).only_if(self.y_prologue.exists, y)
        with self.when(self.y_prologue.exists):
            self.y_prologue.run(y, start, self.y_depth.count, column, self.y_columns.count)
        tables = self.y_depth.words, self.y_columns.words, self.y_image_words
        self.call(self.callees.pack_y, packed, y, *tables, self.staging, self.tiling.panel, step)

    def block_of_x(self, x: Pointer, row: Value, start: Value) -> tuple[Pointer, Value]:
        """The current block, and the pitch of its rows in bytes. It is packed unless it can be read as it lies."""
        sizes = self.sizes
        tiling = self.tiling
        corner = (self.x_rows.offsets[0] + self.x_depth.offsets[0]) * sizes.x_itemsize
        x = self.scratch.at(sizes.x_computed_start - corner).only_if(self.x_prologue.exists, x)
        with self.when(self.x_prologue.exists):
            self.x_prologue.run(x, row, self.x_rows.count, start, self.x_depth.count)
        pitch = self.x_rows.step * sizes.x_itemsize
        is_slow = pitch % self.crowded_pitch() == 0
        if tiling.unit == "tiles":  # which load whole cache lines
            is_slow |= pitch % self.module.cpu.cache_line != 0
        is_wide = sizes.end_column - sizes.first_column >= MIN_COLUMNS_TO_PACK
        is_dense = self.x_rows.is_regular & self.x_depth.is_dense & (self.x_image.is_padded == 0)
        as_it_lies = (sizes.x_may_lie != 0) & is_dense & ~(is_slow & is_wide)
        packed = self.scratch.at(sizes.x_start)
        with self.when(~as_it_lies & (sizes.mode != Mode.PACK_ONLY)):
            tables = self.x_rows.words, self.x_depth.words, self.x_image_words
            self.call(self.callees.pack_x, packed, x, *tables, self.staging, sizes.x_pitch, tiling.panel)
        pitch = select(as_it_lies, pitch, sizes.x_pitch * tiling.word.itemsize)
        return x.at(corner).only_if(as_it_lies, packed), pitch

    def crowded_pitch(self) -> int:
        """Rows that are a multiple of this many bytes apart compete for the same sets of the first cache."""
        ways = self.module.cpu.l1_bytes // PAGE
        return PAGE if ways >= 2 * self.tiling.rows else PAGE // 4

    def block(self, factors: Factors, out: Pointer, row: Value, column: Value, adds: Value, is_complete: Value) -> None:
        """Multiply the packed blocks, a strip at a time. The epilogue follows each strip that has all its terms."""
        columns = self.out_columns
        strip = self.scratch.at(self.sizes.strip_start).of(self.tiling.dtype)
        is_in_strip = self.sizes.strip_pitch != 0
        out = strip.at(-column).only_if(is_in_strip, out)
        fetches = self.epilogue.exists & is_complete & (factors.depth >= MIN_DEPTH_TO_FETCH)
        at_once = select(fetches, 1, self.number(MAX_STRETCH) / larger(lines_of_tile(self.tiling, factors.depth), 1))
        with self.loop(0, self.out_rows.count, self.tiling.rows) as first:
            height = smaller(self.out_rows.count - first, self.tiling.rows)
            rows = self.strip_rows.only_if(is_in_strip, self.out_rows.offsets.at(first))
            target = Target(out, rows, height, self.out_rows.is_regular, columns, adds)

            def look_ahead(tile_column: Value, tiles: Value) -> Stretch:
                with self.when(fetches):
                    self.call(self.fetch_tile, self.epilogue.words, self.registers, row + first, column + tile_column)
                return self.lookahead.take(tiles * lines_of_tile(self.tiling, factors.depth))

            self.strips.multiply(factors._replace(x=factors.x.at(first * factors.x_pitch)), target, at_once, look_ahead)
            with self.when(self.epilogue.exists & is_complete):
                origin = out.at(-(row + first) * self.sizes.strip_pitch)
                failed = self.epilogue.run(origin, row + first, height, column, columns.count)
                self.failed.set(self.failed.get() | failed)
