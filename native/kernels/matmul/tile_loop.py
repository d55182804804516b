"""What the micro-kernels share: their arguments, and a loop over neighbouring tiles of one strip."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import NamedTuple

from ....dialects.core.dtypes import INT32, INT64
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.values import BYTE, Value, smaller
from .lookahead import Stretch
from .tiling import UNROLLED, Tiling


class Tiles(NamedTuple):
    """The arguments of a micro-kernel."""

    x: Pointer  # to bytes
    y: Pointer  # to the first panel
    out: Pointer
    rows: Pointer  # the offset of each in `out`
    corner: Pointer  # these two are the first tile's `Stretch`
    lines: Pointer
    x_pitch: Value  # in bytes
    height: Value
    depth: Value  # in words
    adds: Value  # whether the results are added to what is there
    first: Value  # the number of the first tile within its strip,
    end: Value  # and of the one after the last


class Tile(NamedTuple):
    y: Pointer
    out: Pointer
    later_rows: Pointer  # of x, which it fetches
    stretch: Stretch


def new_micro_kernel(parent: FunctionBuilder, tiling: Tiling, height: int, width: int) -> tuple[FunctionBuilder, Tiles]:
    pointers = [BYTE, tiling.word, tiling.dtype, INT64, BYTE, INT32]
    f = parent.helper(f"tile{height}x{width}", pointers, len(Tiles._fields) - len(pointers))
    return f, Tiles._make([*f.pointers, *f.numbers])


def panel_step(tiling: Tiling, depth: Value) -> Value:
    """The words from one packed panel to the next. The spare row keeps them from sharing sets of the cache."""
    return (((depth + tiling.lanes - 1) & -tiling.lanes) + 1) * tiling.panel


def lines_of_tile(tiling: Tiling, depth: Value) -> Value:
    """How many lines of a `Stretch` one tile fetches."""
    return depth / UNROLLED * tiling.lines_fetched


@contextmanager
def each_tile(f: FunctionBuilder, tiling: Tiling, tiles: Tiles) -> Generator[Tile]:
    with f.loop(tiles.first, tiles.end) as number:
        done = number - tiles.first
        # Each of the first few tiles fetches some of the rows of x that come next.
        fetched = smaller(number * tiling.rows_fetched, tiling.rows - tiling.rows_fetched)
        yield Tile(
            tiles.y.at(done * panel_step(tiling, tiles.depth)),
            tiles.out.at(done * tiling.panel),
            tiles.x.at((tiling.rows + fetched) * tiles.x_pitch),
            Stretch(tiles.corner, tiles.lines.at(done * lines_of_tile(tiling, tiles.depth))),
        )
