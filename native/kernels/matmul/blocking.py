"""Cuts a product into parts for the threads and blocks for the caches."""

from math import lcm
from typing import NamedTuple

from ...graph.nodes import Product
from ...schedule.fused_products import FusedProduct
from ..fused import Fused
from ..launch import LaunchContext, rounded_up
from .contraction import Mode
from .matrices import Matrices, as_matrices, length, merged
from .offsets import MAX_BLOCK_LENGTH
from .tiling import Tiling

L1_SHARE = 1 / 16  # for one row of x; a tile's rows then leave most of that cache to y
L2_SHARE = 1 / 2  # for a block of y
FEW_ROWS = 128  # for which packing y weighs more than reading x again for each of its blocks
MAX_DEPTH = 512  # words that are summed at a time
TILES_SPEED_UP = 6  # roughly, over vectors

Range = tuple[int, int]


class Parts(NamedTuple):
    """The ranges that threads take. Only one of the three lists has more than one."""

    matrices: list[Range]
    rows: list[Range]
    columns: list[Range]


class Block(NamedTuple):
    rows: int
    depth: int
    columns: int


class Blocking:
    def __init__(self, stage: Product | FusedProduct, context: LaunchContext):
        fused = FusedProduct.of(stage)
        self.context = context
        self.tiling = tiling = Tiling.of(fused.product, context.cpu)
        x, y, out = as_matrices(fused.product, context)
        if not fused.epilogue and _turning_pays(out):
            x, y = y.mT, x.mT
            out = out.mT
            fused = fused.mT
        self.fused = fused
        self.product = fused.product
        self.x = x
        self.y = y
        self.out = out
        self.matrices = length(out.batch)
        self.rows = length(out.rows)
        self.columns = length(out.columns)
        self.depth = length(x.columns)
        self.column_unit = tiling.lanes  # at multiples of which the columns may be cut
        self.work = self.matrices * (self.rows + 8) * (self.columns + 8) * (self.depth + 8) // (2 * tiling.lanes)
        if tiling.unit == "tiles":
            self.work //= TILES_SPEED_UP
        if fused.epilogue:
            self.column_unit = lcm(tiling.lanes, fused.epilogue.kernel.lanes)
        self.work += sum(Fused().cost(kernel, context) for kernel in fused.kernels)

    @property
    def can_keep_y(self) -> bool:
        """Whether `y` can be packed beforehand. Threads then share out its columns, which suits no tall product."""
        is_tall = self.rows > self.columns and self.context.shares(self.work) > 1
        return self.matrices == 1 and self.rows > 0 and self.columns > 0 and not is_tall and not self.fused.y

    def parts(self, mode: Mode) -> Parts:
        """Threads take whole matrices if those go round. Otherwise each packs all of the operand that is not cut."""
        context = self.context
        whole = Parts([(0, self.matrices)], [(0, self.rows)], [(0, self.columns)])
        threads = context.shares(self.work)
        if self.matrices % threads == 0 or self.matrices >= 4 * threads:
            return whole._replace(matrices=context.ranges(self.matrices, self.work))
        if self.rows > self.columns and mode == Mode.PACK:
            return whole._replace(rows=context.ranges(self.rows, self.work, self.tiling.rows))
        return whole._replace(columns=context.ranges(self.columns, self.work, self.column_unit))

    def block(self, parts: Parts, mode: Mode) -> Block:
        cpu = self.context.cpu
        tiling = self.tiling
        x, y = self.fused.x, self.fused.y
        deepest = min(int(cpu.l1_bytes * L1_SHARE) // tiling.word.itemsize, MAX_DEPTH)
        if (x and x.is_transposed) or (y and not y.is_transposed):  # a prologue then gets longer rows
            deepest //= 2
        words = _even_block(-(-self.depth // tiling.per_word), deepest, tiling.lanes)
        widest = min(int(cpu.l2_bytes * L2_SHARE) // tiling.word.itemsize // words, MAX_BLOCK_LENGTH)
        tallest = MAX_BLOCK_LENGTH
        if x:  # its block stays in the cache, unless packing y for each would cost more
            tallest = min(max(widest // 2, 2 * self.columns), tallest)
        if y or (self.looks_ahead(mode) and self.rows <= FEW_ROWS):  # it is in the cache twice, packed and not
            widest //= 2
        columns = _even_block(_longest(parts.columns), widest, lcm(tiling.panel, self.column_unit))
        return Block(_even_block(_longest(parts.rows), tallest, tiling.rows), words * tiling.per_word, columns)

    def looks_ahead(self, mode: Mode) -> bool:
        """Whether the next block of `y` is fetched. Windows overlap, so those are mostly in the cache already."""
        y = self.product.y
        is_large = self.depth * self.columns * y.view.buffer.dtype.itemsize > self.context.cpu.l2_bytes * L2_SHARE
        return is_large and mode == Mode.PACK and self.tiling.lines_fetched > 0 and not (self.fused.y or y.guards)


def _turning_pays(out: Matrices) -> bool:
    """Whether to compute the transpose, so that a tile's vectors lie along the dense axis of the result."""
    down = merged(out.rows)[0]
    across = merged(out.columns)[0]
    return down.stride == 1 and down.size > 1 and (across.stride != 1 or across.size == 1)


def _longest(ranges: list[Range]) -> int:
    return max(end - first for first, end in ranges)


def _even_block(count: int, most: int, unit: int) -> int:
    """The size of the fewest equal blocks that hold `count`. For 600 in blocks of at most 512, by 8s, it is 304."""
    blocks = max(1, -(-count // (max(most // unit, 1) * unit)))
    return rounded_up(max(1, -(-count // blocks)), unit)
