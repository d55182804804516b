"""The code of a contraction: `out[b, i, j] = sum(x[b, i, k] * y[b, k, j])`, where each index is any number of loops.

The blocking is that of Goto and van de Geijn, with the roles of the operands exchanged. A block of `y` is packed into
panels that stay in the second-level cache. A few rows of `x` stay in the first, and meet each panel in turn. The
micro-kernel holds a tile of those rows by one panel in registers.
"""

from enum import IntEnum
from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import FLOATS, INT64, DType
from ...codegen.floats import multiply_add
from ...codegen.function import FunctionBuilder, KernelBuilder, Pointer
from ...codegen.memory import Variable
from ...codegen.values import Value, larger, select, smaller
from ...cpu import Cpu
from ..launch import Routine
from .packing import OFFSET_TABLE_WORDS, Image, OffsetTable, Packer, staging_elements, write_fill_offsets

T = TypeVar("T")
UNROLLED = 4
TILES_AHEAD = 4  # a shallow tile is done before its own place in the result could be fetched
CROWDED_PITCH = 1024  # bytes; rows that are a multiple of it apart compete for the same sets of a cache
MIN_COLUMNS_TO_PACK = 256  # columns
OFFSET_TABLES = 7  # at the start of the scratch: one for the batch, and two each for x, y and out
OFFSET_TABLES_BYTES = OFFSET_TABLES * OFFSET_TABLE_WORDS * INT64.itemsize


class Mode(IntEnum):
    """What a launch does about y."""

    PACK = 0  # packs each block in the scratch, and multiplies
    PACK_ONLY = 1  # packs all of it in the fourth operand
    PACKED = 2  # multiplies by what is there


class Table(NamedTuple, Generic[T]):
    """After these come an `Image` for x and one for y, the `Axes`, and the loops of each axis."""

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
    x_pitch: T  # of packed rows
    x_start: T  # of packed rows within the scratch, in elements
    accumulates: T
    mode: T


class Axes(NamedTuple, Generic[T]):
    """Where the loops of each axis are in the table."""

    x_batch: T
    x_rows: T
    x_depth: T
    y_batch: T
    y_depth: T
    y_columns: T
    out_batch: T
    out_rows: T
    out_columns: T


class Tiling(NamedTuple):
    """The shape of the tile of results that the micro-kernel holds in registers."""

    rows: int
    vectors: int  # in a row
    lanes: int

    @staticmethod
    def of(cpu: Cpu, dtype: DType) -> "Tiling":
        return Tiling(cpu.tile_rows, cpu.tile_vectors, cpu.lanes_of(dtype))

    @property
    def panel(self) -> int:
        """How many columns a tile has."""
        return self.lanes * self.vectors


def fixed_scratch(tiling: Tiling, dtype: DType) -> int:
    """The bytes of the scratch that come before the packed blocks."""
    return OFFSET_TABLES_BYTES + staging_elements(tiling.panel) * dtype.itemsize


def contraction(dtype: DType) -> Routine:
    return Routine(write_contraction, (dtype,))


def write_contraction(cpu: Cpu, dtype: DType) -> str:
    """The loops over blocks: matrices, rows, depth and columns, from the outside in."""
    tiling = Tiling.of(cpu, dtype)
    f = KernelBuilder([dtype] * 4)
    all_x, all_y, all_out, kept = f.operands
    table, x_image, _, starts = f.records(Table, Image, Image, Axes)
    x_image_words = f.table.at(len(Table._fields))
    y_image_words = x_image_words.at(len(Image._fields))
    axes = Axes._make(map(f.table.at, starts))
    matrix, x_rows, x_depth, y_depth, y_columns, out_rows, out_columns = (
        OffsetTable(f.scratch.of(INT64).at(index * OFFSET_TABLE_WORDS)) for index in range(OFFSET_TABLES)
    )
    staging = f.scratch.at(OFFSET_TABLES_BYTES).of(dtype)
    y_block = f.scratch.at(fixed_scratch(tiling, dtype)).of(dtype)
    x_block = y_block.at(table.x_start)
    fill_offsets = write_fill_offsets(f)
    pack = Packer(f, cpu, dtype, tiling.panel).pack
    multiply = _write_block(f, cpu, dtype)
    is_wide = table.end_column - table.first_column >= MIN_COLUMNS_TO_PACK

    def matrix_of(operand: Pointer, batch: Pointer, index: Value) -> Pointer:
        f.call(fill_offsets, matrix.words, batch, index, 1)
        return operand.at(matrix.offsets[0])

    def block_of_x(x: Pointer) -> tuple[Pointer, Value]:
        """The current block and the pitch of its rows. It is packed unless it can be read as it lies."""
        crowds_the_cache = (x_rows.step * dtype.itemsize % CROWDED_PITCH == 0) & is_wide
        as_it_lies = x_rows.is_regular & x_depth.is_dense & (x_image.is_padded == 0) & ~crowds_the_cache
        with f.when(~as_it_lies & (table.mode != Mode.PACK_ONLY)):
            f.call(pack, x_block, x, x_rows.words, x_depth.words, x_image_words, staging, table.x_pitch, tiling.panel)
        start = _chosen(f, as_it_lies, x.at(x_rows.offsets[0] + x_depth.offsets[0]), x_block)
        return start, select(as_it_lies, x_rows.step, table.x_pitch)

    with f.loop(table.first_matrix, table.end_matrix) as index:
        x = matrix_of(all_x, axes.x_batch, index)
        y = matrix_of(all_y, axes.y_batch, index)
        out = matrix_of(all_out, axes.out_batch, index)
        with f.loop(table.first_row, table.end_row, table.block_rows) as row:
            rows = smaller(table.end_row - row, table.block_rows)
            f.call(fill_offsets, x_rows.words, axes.x_rows, row, rows)
            f.call(fill_offsets, out_rows.words, axes.out_rows, row, rows)
            kept_offset = f.variable(0)
            with f.loop(0, larger(table.depth, 1), table.block_depth) as start:  # with no terms, zeros are stored
                depth = smaller(table.depth - start, table.block_depth)
                f.call(fill_offsets, x_depth.words, axes.x_depth, start, depth)
                f.call(fill_offsets, y_depth.words, axes.y_depth, start, depth)
                left, pitch = block_of_x(x)
                panel_step = ((depth + tiling.lanes - 1) & -tiling.lanes) * tiling.panel + tiling.panel
                adds = ((start > 0) | (table.accumulates != 0)).astype(INT64)
                with f.loop(table.first_column, table.end_column, table.block_columns) as column:
                    columns = smaller(table.end_column - column, table.block_columns)
                    right = _chosen(f, table.mode == Mode.PACK, y_block, kept.at(kept_offset.get()))
                    kept_offset.set(kept_offset.get() + (columns + tiling.panel - 1) / tiling.panel * panel_step)
                    with f.when(table.mode != Mode.PACKED):
                        f.call(fill_offsets, y_columns.words, axes.y_columns, column, columns)
                        offsets = y_depth.words, y_columns.words
                        f.call(pack, right, y, *offsets, y_image_words, staging, tiling.panel, panel_step)
                    with f.when(table.mode != Mode.PACK_ONLY):
                        f.call(fill_offsets, out_columns.words, axes.out_columns, column, columns)
                        offsets = out_rows.words, out_columns.words
                        f.call(multiply, left, right, out, *offsets, pitch, panel_step, depth, adds)
    return f.source()


def _chosen(f: FunctionBuilder, condition: Value, a: Pointer, b: Pointer) -> Pointer:
    return Pointer(f.builder, f.builder.select(condition.raw, a.raw, b.raw), a.dtype)


def _write_block(parent: FunctionBuilder, cpu: Cpu, dtype: DType) -> FunctionBuilder:
    """Every tile of a block. One whose columns are not whole dense vectors in `out` goes by way of the stack."""
    tiling = Tiling.of(cpu, dtype)
    lanes = tiling.lanes
    panel = tiling.panel
    tiles = [
        _write_tile(parent, cpu, dtype, height, width)
        for height in range(1, tiling.rows + 1)
        for width in range(1, tiling.vectors + 1)
    ]
    scatter = _write_scatter(parent, cpu, dtype)
    f = parent.helper("block", [dtype, dtype, dtype, INT64, INT64], 4)
    x, y, out, row_words, column_words = f.pointers
    pitch, panel_step, depth, adds = f.numbers
    rows = OffsetTable(row_words)
    columns = OffsetTable(column_words)
    addresses = f.local(INT64, len(tiles))
    spare = f.local(dtype, tiling.rows * panel)
    spare_rows = f.local(INT64, 8)
    for index, tile in enumerate(tiles):
        addresses[index] = f.address(tile.raw)
    spare_rows.vector(0, 8).store(f.number(range(0, 8 * panel, panel)))
    with f.loop(0, rows.count, tiling.rows) as row:
        height = smaller(rows.count - row, tiling.rows)
        left = x.at(row * pitch)
        offsets = rows.offsets.at(row)
        with f.loop(0, columns.count, panel) as column:
            width = smaller(columns.count - column, panel)
            places = columns.offsets.at(column)
            tile = addresses[(height - 1) * tiling.vectors + (width - 1) / lanes]
            right = y.at(column / panel * panel_step)
            dense = f.variable(columns.is_dense)
            # Each of the first few tiles fetches one of the rows of x that come next.
            later_row = left.at((tiling.rows + smaller(column / panel, tiling.rows - 1)) * pitch)
            with f.when(~dense.get()):
                astray = places.vector(0, panel).load() != f.number(range(panel)) + places[0]
                dense.set(~(astray & f.first_lanes(width, panel)).any())
            with f.either(dense.get() & (width % lanes == 0)) as (directly, indirectly):
                with directly:
                    f.call(tile, left, right, out.at(places[0]), offsets, later_row, pitch, depth, adds)
                with indirectly:
                    f.call(tile, left, right, spare, spare_rows, later_row, pitch, depth, 0)
                    with f.loop(0, width, lanes) as first:
                        count = smaller(width - first, lanes)
                        f.call(
                            scatter, spare.at(first), out, offsets, places.at(first), height, count, columns.step, adds
                        )
    return f.finish()


def _write_scatter(parent: FunctionBuilder, cpu: Cpu, dtype: DType) -> FunctionBuilder:
    """Moves one vector of each row of a tile to its place: whole, or a run of lanes at a time, or lane by lane."""
    f = parent.helper("scatter", [dtype, dtype, INT64, INT64], 4)
    tiling = Tiling.of(cpu, dtype)
    tile, out, rows, places = f.pointers
    height, count, step, adds = f.numbers

    def move(lane: Value | int, offset: Value, lanes: int, mask: Value | None = None) -> None:
        with f.loop(0, height) as row:
            place = out.vector(rows[row] + offset, lanes)
            terms = Variable(tile.vector(row * tiling.panel + lane, lanes).load())
            with f.when(adds != 0):
                terms.set(terms.get() + place.load(mask))
            place.store(terms.get(), mask)

    origins = places.vector(0, tiling.lanes).load() - f.number(range(tiling.lanes))
    with f.when((count == tiling.lanes) & ~(origins != places[0]).any()):
        move(0, places[0], tiling.lanes)
        f.finish()
    if cpu.has_cheap_masks:
        with f.when(step == 1):
            left_over = f.variable(f.first_lanes(count, tiling.lanes))
            with f.as_long_as(lambda: left_over.get().any()):
                origin = places[first := left_over.get().first_true()] - first
                move(0, origin, tiling.lanes, run := left_over.get() & (origins == origin))
                left_over.set(left_over.get() & ~run)
            f.finish()
    with f.loop(0, count) as lane:
        move(lane, places[lane], 1)
    return f.finish()


def _write_tile(parent: FunctionBuilder, cpu: Cpu, dtype: DType, height: int, width: int) -> FunctionBuilder:
    """The micro-kernel. At each step, one number of each row multiplies `width` vectors of the panel."""
    f = parent.helper(f"tile{height}x{width}", [dtype, dtype, dtype, INT64, dtype], 3)
    tiling = Tiling.of(cpu, dtype)
    lanes = tiling.lanes
    x, y, out, offsets, later_row = f.pointers
    pitch, depth, adds = f.numbers
    targets = [out.at(offsets[row]) for row in range(height)]
    for target in targets:
        for line in range(0, tiling.panel, cpu.per_line(dtype)):
            target.at(line).prefetch()
            target.at(line + TILES_AHEAD * tiling.panel).prefetch()
    totals = [[Variable(f.number(0, dtype).spread(lanes)) for _ in range(width)] for _ in range(height)]
    rows = [x.at(pitch * row) for row in range(height)]

    def step(k: Value) -> None:
        vectors = [y.vector(k * tiling.panel + column * lanes, lanes).load() for column in range(width)]
        for row, row_totals in zip(rows, totals, strict=True):
            factor = row[k].spread(lanes)
            for vector, total in zip(vectors, row_totals, strict=True):
                if dtype in FLOATS:
                    total.set(multiply_add(factor, vector, total.get()))
                else:
                    total.set(factor * vector + total.get())

    whole = 0
    if height == tiling.rows:  # the others are at an edge, and are not worth unrolling
        whole = depth & -UNROLLED
        with f.loop(0, whole, UNROLLED) as k:
            later_row.at(k).prefetch(level=2)
            for more in range(UNROLLED):
                step(k + more)
    with f.loop(whole, depth) as k:
        step(k)
    cells = [
        (target.vector(column * lanes, lanes), total)
        for target, row_totals in zip(targets, totals, strict=True)
        for column, total in enumerate(row_totals)
    ]
    with f.when(adds != 0):
        for place, total in cells:
            total.set(total.get() + place.load())
    for place, total in cells:
        place.store(total.get())
    return f.finish()
