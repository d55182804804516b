"""Cuts a product into parts for the threads and blocks for the caches, and writes the table of each part."""

from itertools import chain
from itertools import product as combinations
from typing import NamedTuple

from ...graph.nodes import Product
from ...graph.views import Buffer
from ..launch import KernelArgs, Launch, LaunchContext, place, rounded_up
from .contraction import Axes, Mode, Table, Tiling, contraction, fixed_scratch
from .matrices import Matrices, as_matrices, length, merged
from .packing import MAX_BLOCK_LENGTH

L1_SHARE = 1 / 16  # for one row of x; a tile's rows then leave most of that cache to y
L2_SHARE = 3 / 8  # for a block of y
MAX_DEPTH = 512  # terms that are summed at a time

Range = tuple[int, int]


class Parts(NamedTuple):
    """The ranges that threads take. Only one of the three lists has more than one."""

    matrices: list[Range]
    rows: list[Range]
    columns: list[Range]


class Blocking:
    def __init__(self, product: Product, context: LaunchContext):
        self.product = product
        self.context = context
        self.tiling = Tiling.of(context.cpu, product.dtype)
        x, y, out = as_matrices(product, context)
        self.is_turned = _turning_pays(out)
        if self.is_turned:
            x, y = y.mT, x.mT
            out = out.mT
        self.x = x
        self.y = y
        self.out = out
        self.matrices = length(out.batch)
        self.rows = length(out.rows)
        self.columns = length(out.columns)
        self.depth = length(x.columns)
        self.work = self.matrices * (self.rows + 8) * (self.columns + 8) * (self.depth + 8) // (2 * self.tiling.lanes)
        self._packed_y: dict[int, Buffer] = {}  # the copies that outlive a launch, by their first column

    def launches(self, mode: Mode) -> list[Launch]:
        if 0 in (self.matrices, self.rows, self.columns):
            return []
        cpu = self.context.cpu
        tiling = self.tiling
        dtype = self.product.dtype
        parts = self._parts(mode)

        deepest = min(int(cpu.l1_bytes * L1_SHARE) // dtype.itemsize, MAX_DEPTH)
        block_depth = _even_block(self.depth, deepest, tiling.lanes)
        widest = min(int(cpu.l2_bytes * L2_SHARE) // dtype.itemsize // block_depth, MAX_BLOCK_LENGTH - tiling.panel)
        block_columns = _even_block(_longest(parts.columns), widest, tiling.panel)
        block_rows = _even_block(_longest(parts.rows), MAX_BLOCK_LENGTH, tiling.rows)

        line = cpu.per_line(dtype)
        x_pitch = rounded_up(block_depth, 2 * line) + line  # an odd number of cache lines
        x_start = block_columns * (block_depth + 1)
        packed_elements = x_start + rounded_up(block_rows, tiling.lanes) * x_pitch

        description = self._description()
        tables: list[KernelArgs] = []
        for matrices, rows, columns in combinations(*parts):
            table = Table(
                *matrices,
                *rows,
                *columns,
                depth=self.depth,
                block_rows=block_rows,
                block_columns=block_columns,
                block_depth=block_depth,
                x_pitch=x_pitch,
                x_start=x_start,
                accumulates=self.product.accumulates,
                mode=mode,
            )
            if mode == Mode.PACK:
                operands = [self.x.place, self.y.place, self.out.place, self.y.place]  # the last is not used
            elif mode == Mode.PACK_ONLY:
                packed = place(self._packed(table))
                operands = [packed, self.y.place, packed, packed]  # x and out have no address before the loop
            else:
                operands = [self.x.place, self.y.place, self.out.place, place(self._packed(table))]
            tables.append(KernelArgs(operands, [*table, *description]))
        scratch = fixed_scratch(tiling, dtype) + packed_elements * dtype.itemsize
        return [Launch(contraction(dtype), tables, self.work, scratch)]

    def _parts(self, mode: Mode) -> Parts:
        """Threads take whole matrices if those go round. Otherwise each packs all of the operand that is not cut."""
        context = self.context
        whole = Parts([(0, self.matrices)], [(0, self.rows)], [(0, self.columns)])
        threads = context.shares(self.work)
        if self.matrices % threads == 0 or self.matrices >= 4 * threads:
            return whole._replace(matrices=context.ranges(self.matrices, self.work))
        if self.rows > self.columns and mode == Mode.PACK:
            return whole._replace(rows=context.ranges(self.rows, self.work, self.tiling.rows))
        return whole._replace(columns=context.ranges(self.columns, self.work, self.tiling.panel))

    def _packed(self, table: Table[int]) -> Buffer:
        """The buffer that holds one part's columns of `y`, packed."""
        columns = rounded_up(table.end_column - table.first_column, self.tiling.panel)
        size = columns * (table.block_depth + 1) * (table.depth // table.block_depth + 1)
        return self._packed_y.setdefault(table.first_column, Buffer(self.product.dtype, size))

    def _description(self) -> list[int]:
        """The words that follow a `Table`: two images, where each axis starts, and the axes."""
        words = [*self.x.image, *self.y.image]
        first = len(Table._fields) + len(words) + len(Axes._fields)
        axes: list[int] = []
        for matrices in (self.x, self.y, self.out):
            for loops in map(merged, (matrices.batch, matrices.rows, matrices.columns)):
                words.append(first + len(axes))
                axes += chain([len(loops)], *loops)
        return words + axes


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
