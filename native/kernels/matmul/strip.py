"""Multiplies a strip, which is a tile's rows of `x`, by each panel of a packed block of `y`."""

from collections.abc import Callable
from typing import NamedTuple

from ....dialects.core.dtypes import BOOL, INT64
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.memory import Variable
from ...codegen.values import Value, smaller
from . import amx, vectors
from .offsets import OffsetTable
from .tiling import Tiling


class Factors(NamedTuple):
    x: Pointer  # to bytes
    x_pitch: Value  # in bytes
    y: Pointer
    panel_step: Value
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

    def multiply(self, factors: Factors, target: Target, before_tile: Callable[[Value], None]) -> None:
        f = self.f
        tiling = self.tiling
        lanes = tiling.lanes
        panel = tiling.panel
        x, pitch, y, panel_step, depth = factors
        out, rows, height, rows_are_regular, columns, adds = target
        rows_fit = f.number(True, BOOL)
        if tiling.unit == "tiles":  # which are stored whole, with one stride
            rows_fit = rows_are_regular & (height % tiling.row_unit == 0)
        with f.loop(0, columns.count, panel) as column:
            before_tile(column)
            width = smaller(columns.count - column, panel)
            places = columns.offsets.at(column)
            tile = self.tiles[(height - 1) / tiling.row_unit * tiling.vectors + (width - 1) / lanes]
            right = y.at(column / panel * panel_step)
            # Each of the first few tiles fetches some of the rows of x that come next.
            fetched = smaller(column / panel * tiling.rows_fetched, tiling.rows - tiling.rows_fetched)
            later_rows = x.at((tiling.rows + fetched) * pitch)
            dense = f.variable(columns.is_dense)
            with f.when(~dense.get()):
                astray = places.vector(0, panel).load() != f.number(range(panel)) + places[0]
                dense.set(~(astray & f.first_lanes(width, panel)).any())
            with f.either(dense.get() & (width % lanes == 0) & rows_fit) as (directly, indirectly):
                with directly:
                    f.call(tile, x, right, out.at(places[0]), rows, later_rows, pitch, height, depth, adds)
                with indirectly:
                    f.call(tile, x, right, self.spare, self.spare_rows, later_rows, pitch, height, depth, 0)
                    with f.loop(0, width, lanes) as first:
                        sizes = height, smaller(width - first, lanes), columns.step
                        f.call(self.scatter, self.spare.at(first), out, rows, places.at(first), *sizes, adds)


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
