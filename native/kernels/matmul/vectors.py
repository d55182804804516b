"""The micro-kernel in vector registers. At each step, one word of each row multiplies the vectors of the panel."""

from ....dialects.core.dtypes import FLOATS
from ...codegen.floats import multiply_add
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.memory import Variable
from ...codegen.values import Value, call, pairs_of_bfloat16
from .tile_loop import Tile, each_tile, new_micro_kernel
from .tiling import UNROLLED, Tiling

TILES_AHEAD = 4  # a shallow tile is done before its own place in the result could be fetched
Totals = list[list[Variable]]  # by row, then by vector


def write_tile(parent: FunctionBuilder, tiling: Tiling, height: int, width: int) -> FunctionBuilder:
    f, tiles = new_micro_kernel(parent, tiling, height, width)
    indices = [*range(height - 1), tiles.height - 1]  # with an odd count, the last row is done twice
    # By way of integers, so that LLVM gives each row a register, and does not add up the pitches again at each step.
    rows = [f.pointer(f.address(tiles.x.raw) + tiles.x_pitch * row, tiling.word) for row in indices]
    offsets = [tiles.rows[row] for row in indices]
    with each_tile(f, tiling, tiles) as tile:
        targets = [tile.out.at(offset) for offset in offsets]
        _fetch_targets(f, tiling, targets)
        _store(f, tiling, targets, _multiply(f, tiling, rows, tile, width, tiles.depth), tiles.adds)
    return f.finish()


def _fetch_targets(f: FunctionBuilder, tiling: Tiling, targets: list[Pointer]) -> None:
    for target in targets:
        for line in range(0, tiling.panel, f.module.cpu.per_line(tiling.dtype)):
            target.at(line).prefetch()
            target.at(line + TILES_AHEAD * tiling.panel).prefetch()


def _multiply(f: FunctionBuilder, tiling: Tiling, rows: list[Pointer], tile: Tile, width: int, depth: Value) -> Totals:
    lanes = tiling.lanes
    totals = [[Variable(f.number(0, tiling.dtype).spread(lanes)) for _ in range(width)] for _ in rows]

    def step(k: Value) -> None:
        vectors = [tile.y.vector(k * tiling.panel + column * lanes, lanes).load() for column in range(width)]
        for row, row_totals in zip(rows, totals, strict=True):
            factor = row[k].spread(lanes)
            for vector, total in zip(vectors, row_totals, strict=True):
                total.set(_add_product(tiling, total.get(), factor, vector))

    whole = 0
    if len(rows) == tiling.rows:  # the others are at an edge, and are not worth unrolling
        whole = depth & -UNROLLED
        with f.loop(0, whole, UNROLLED) as k:
            tile.later_rows.of(tiling.word).at(k).prefetch(level=2)
            for line in range(tiling.lines_fetched):
                tile.stretch.fetch((k >> UNROLLED.bit_length() - 1) * tiling.lines_fetched + line)
            for more in range(UNROLLED):
                step(k + more)
    with f.loop(whole, depth) as k:
        step(k)
    return totals


def _store(f: FunctionBuilder, tiling: Tiling, targets: list[Pointer], totals: Totals, adds: Value) -> None:
    cells = [
        (target.vector(column * tiling.lanes, tiling.lanes), total)
        for target, row_totals in zip(targets, totals, strict=True)
        for column, total in enumerate(row_totals)
    ]
    with f.when(adds != 0):
        for place, total in cells:
            total.set(total.get() + place.load())
    for place, total in cells:
        place.store(total.get())


def _add_product(tiling: Tiling, total: Value, a: Value, b: Value) -> Value:
    if tiling.unit == "dots":
        operands = [total.raw, pairs_of_bfloat16(a), pairs_of_bfloat16(b)]
        return total.like(call(total.builder, "llvm.x86.avx512bf16.dpbf16ps.512", total.raw.type, operands))
    if tiling.dtype in FLOATS:
        return multiply_add(a, b, total)
    return a * b + total
