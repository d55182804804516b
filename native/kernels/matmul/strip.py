"""Multiplies a strip, which is a tile's rows of `x`, by each panel of a packed block of `y`."""

from collections.abc import Callable
from typing import NamedTuple

from ....dialects.core.dtypes import BOOL, INT64
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.memory import Variable
from ...codegen.values import Value, select, smaller
from . import amx, vectors
from .lookahead import Stretch
from .offsets import OffsetTable
from .tile_loop import Tiles, panel_step
from .tiling import Tiling


class Factors(NamedTuple):
    x: Pointer  # to bytes
    x_pitch: Value  # in bytes
    y: Pointer
    depth: Value  # in words


class Target(NamedTuple):
    """The result at (i, j) is at `out[rows[i] + columns.offsets[j]]`."""

    out: Pointer
    rows: Pointer
    height: Value
    rows_are_regular: Value
    columns: OffsetTable
    adds: Value  # whether it is added to what is there


class StripWriter:
    """Has a micro-kernel for each size of tile. One that cannot be stored whole in `out` goes by way of the stack."""

    def __init__(self, f: FunctionBuilder, tiling: Tiling):
        self.f = f
        self.tiling = tiling
        write_tile = amx.write_tile if tiling.unit == "tiles" else vectors.write_tile
        tiles = [
            write_tile(f, tiling, height, width)
            for height in range(tiling.row_unit, tiling.rows + 1, tiling.row_unit)
            for width in range(1, tiling.vectors + 1)
        ]
        self.tiles = f.local(INT64, len(tiles))
        for index, tile in enumerate(tiles):
            self.tiles[index] = f.address(tile.raw)
        self.scatter = _write_scatter(f, tiling)
        self.spare = f.local(tiling.dtype, tiling.rows * tiling.panel)
        self.spare_rows = f.local(INT64, tiling.rows)
        self.spare_rows.vector(0, tiling.rows).store(f.number(range(tiling.rows)) * tiling.panel)

    def multiply(
        self, factors: Factors, target: Target, at_once: Value, look_ahead: Callable[[Value, Value], Stretch]
    ) -> None:
        """Where the columns are dense, a micro-kernel does up to `at_once` tiles.

        `look_ahead(first column, tiles)` comes before each call of one, and gives the lines for it to fetch.
        """
        f = self.f
        tiling = self.tiling
        lanes = tiling.lanes
        panel = tiling.panel
        x, pitch, y, depth = factors
        out, rows, height, rows_are_regular, columns, adds = target
        rows_fit = f.number(True, BOOL)
        if tiling.unit == "tiles":  # which are stored whole, with one stride
            rows_fit = rows_are_regular & (height % tiling.row_unit == 0)
        done = f.variable(0)
        with f.as_long_as(lambda: done.get() * panel < columns.count):
            first = done.get()
            column = first * panel
            left = columns.count - column
            count = select(columns.is_dense & rows_fit & (left >= panel), smaller(left / panel, at_once), 1)
            done.set(first + count)
            width = smaller(left, panel)
            places = columns.offsets.at(column)
            kernel = self.tiles[(height - 1) / tiling.row_unit * tiling.vectors + (width - 1) / lanes]
            right = y.at(first * panel_step(tiling, depth))
            stretch = look_ahead(column, count)
            tiles = Tiles(x, right, out.at(places[0]), rows, *stretch, pitch, height, depth, adds, first, first + count)
            dense = f.variable(columns.is_dense)
            with f.when(~dense.get()):
                astray = places.vector(0, panel).load() != f.number(range(panel)) + places[0]
                dense.set(~(astray & f.first_lanes(width, panel)).any())
            with f.either(dense.get() & (width % lanes == 0) & rows_fit) as (directly, indirectly):
                with directly:
                    f.call(kernel, *tiles)
                with indirectly:
                    f.call(kernel, *tiles._replace(out=self.spare, rows=self.spare_rows, adds=f.number(0)))
                    with f.loop(0, width, lanes) as lane:
                        sizes = height, smaller(width - lane, lanes), columns.step
                        f.call(self.scatter, self.spare.at(lane), out, rows, places.at(lane), *sizes, adds)


def _write_scatter(parent: FunctionBuilder, tiling: Tiling) -> FunctionBuilder:
    """Moves one vector of each row of a tile to its place: whole, or a run of lanes at a time, or lane by lane."""
    f = parent.helper("scatter", [tiling.dtype, tiling.dtype, INT64, INT64], 4)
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
    if f.module.cpu.has_cheap_masks:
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
