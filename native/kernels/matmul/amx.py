"""The micro-kernel in Intel's tile registers, each of which holds 16 rows of 16 words.

Four hold a square of results, two hold rows of `x`, and two hold columns of `y`. One instruction adds the product of
two tiles to a third. It takes subnormal numbers as 0.
"""

from collections.abc import Generator
from contextlib import contextmanager
from itertools import product as combinations

from llvmlite import ir

from ...codegen.function import FunctionBuilder, Index, Pointer
from ...codegen.values import BYTE, Raw, call, larger, smaller
from .tile_loop import Tile, Tiles, each_tile, new_micro_kernel
from .tiling import AMX_SIDE, Tiling

ROW_BYTES = 64
_X = 4  # the first register for x; those before it hold results
_Y = 6


def _instruction(f: FunctionBuilder, name: str, registers: list[int], *operands: Raw) -> None:
    call(f.builder, f"llvm.x86.{name}", ir.VoidType(), [*map(ir.IntType(8), registers), *operands])


def _move(f: FunctionBuilder, name: str, register: int, memory: Pointer, pitch: Index) -> None:
    _instruction(f, name, [register], memory.raw, f.number(pitch).raw)


@contextmanager
def tile_registers(f: FunctionBuilder) -> Generator[None]:
    """Give this thread the eight registers. Letting them go again makes its context switches cheaper."""
    palette = [1] + [0] * 15
    row_bytes = [ROW_BYTES, 0] * 8 + [0] * 16
    rows = [AMX_SIDE] * 8 + [0] * 8
    configuration = f.local(BYTE, 64)
    configuration.vector(0, 64).store(f.number(palette + row_bytes + rows, BYTE))
    _instruction(f, "ldtilecfg", [], configuration.raw)
    yield
    _instruction(f, "tilerelease", [])


def write_tile(parent: FunctionBuilder, tiling: Tiling, height: int, width: int) -> FunctionBuilder:
    f, tiles = new_micro_kernel(parent, tiling, height, width)
    with each_tile(f, tiling, tiles) as tile:
        _multiply(f, tiling, tiles, tile, height, width)
    return f.finish()


def _multiply(f: FunctionBuilder, tiling: Tiling, tiles: Tiles, tile: Tile, height: int, width: int) -> None:
    y, out, later_rows, _ = tile
    x = tiles.x
    pitch = tiles.x_pitch
    offsets = tiles.rows
    depth = tiles.depth
    down = range(height // AMX_SIDE)
    across = range(width)
    out_pitch = (offsets[1] - offsets[0]) * tiling.dtype.itemsize
    results = {2 * i + j: out.at(offsets[i * AMX_SIDE] + j * AMX_SIDE) for i, j in combinations(down, across)}
    with f.either(tiles.adds != 0) as (adding, starting):
        with adding:
            for register, place in results.items():
                _move(f, "tileloadd64", register, place, out_pitch)
        with starting:
            for register in results:
                _instruction(f, "tilezero", [register])

    rows_in_a_step = (height * AMX_SIDE + depth - 1) / larger(depth, 1)
    fetched = f.variable(0)
    with f.loop(0, depth, AMX_SIDE) as k:
        for i in down:
            _move(f, "tileloadd64", _X + i, x.at(pitch * i * AMX_SIDE).of(tiling.word).at(k), pitch)
            for j in across:
                if i == 0:  # the hint keeps y, which passes by once, from pushing x out of the first cache
                    _move(f, "tileloaddt164", _Y + j, y.at(k * tiling.panel + j * AMX_SIDE), tiling.vectors * ROW_BYTES)
                _instruction(f, "tdpbf16ps", [2 * i + j, _X + i, _Y + j])
        for row in range(tiling.rows_fetched):
            later_rows.at(pitch * row).of(tiling.word).at(k).prefetch(level=2)
        # Meanwhile the place of the next tile of results is fetched.
        end = smaller(fetched.get() + rows_in_a_step, height)
        with f.loop(fetched.get(), end) as row:
            for j in across:
                out.at(offsets[row] + tiling.panel + j * AMX_SIDE).prefetch(level=2)
        fetched.set(end)

    for register, place in results.items():
        _move(f, "tilestored64", register, place, out_pitch)
