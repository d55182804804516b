"""Cuts a product into parts for the threads and blocks for the caches, and writes the table of each part."""

from collections.abc import Hashable
from itertools import chain
from itertools import product as combinations
from math import lcm
from typing import NamedTuple

from ....lowering.analysis.placement import aligned
from ...cpu import Cpu
from ...graph.nodes import Product
from ...graph.views import POSITIONS, Buffer
from ...schedule.epilogues import FusedProduct
from .. import fused
from ..launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from . import epilogue
from .contraction import FIXED_SCRATCH, Axes, Callees, Mode, Table, write_contraction
from .matrices import Matrices, as_matrices, length, merged
from .offsets import MAX_BLOCK_LENGTH
from .tiling import Tiling

L1_SHARE = 1 / 16  # for one row of x; a tile's rows then leave most of that cache to y
L2_SHARE = 1 / 2  # for a block of y
MAX_DEPTH = 512  # words that are summed at a time
TILES_SPEED_UP = 6  # roughly, over vectors

Range = tuple[int, int]


class Parts(NamedTuple):
    """The ranges that threads take. Only one of the three lists has more than one."""

    matrices: list[Range]
    rows: list[Range]
    columns: list[Range]


def routines_of(product: Product, cpu: Cpu) -> list[Routine]:
    """The contraction, and the packing of each operand."""
    tiling = Tiling.of(product, cpu)
    return [Routine(write_contraction, (tiling,)), *(packing.routine for packing in tiling.packings(product))]


class Blocking:
    def __init__(
        self, stage: Product | FusedProduct, context: LaunchContext, copies: dict[Hashable, Buffer] | None = None
    ):
        self.fused = stage if isinstance(stage, FusedProduct) else None
        product = stage.product if isinstance(stage, FusedProduct) else stage
        self.context = context
        self.tiling = tiling = Tiling.of(product, context.cpu)
        x, y, out = as_matrices(product, context)
        if not self.fused and _turning_pays(out):
            x, y = y.mT, x.mT
            out = out.mT
            product = product.mT
        self.product = product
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
        if self.fused:
            self.column_unit = lcm(tiling.lanes, self.fused.kernel.lanes)
            self.work += fused.Fused().cost(self.fused.kernel, context)
        self._packed_y = {} if copies is None else copies  # those that outlive a launch

    @property
    def can_keep_y(self) -> bool:
        """Whether `y` can be packed beforehand. Threads then share out its columns, which suits no tall product."""
        is_tall = self.rows > self.columns and self.context.shares(self.work) > 1
        return self.matrices == 1 and self.rows > 0 and self.columns > 0 and not is_tall

    @property
    def is_y_packed(self) -> bool:
        """Whether an earlier product has left the copies that this one needs."""
        tables, _ = self._tables(self._parts(Mode.PACKED), Mode.PACKED)
        return all(self._packing_key(table) in self._packed_y for table in tables)

    def launches(self, mode: Mode) -> list[Launch]:
        parts = self._parts(mode)
        tables, scratch = self._tables(parts, mode)
        description = self._description()
        contraction, pack_x, pack_y = routines_of(self.product, self.context.cpu)
        if not self.fused or mode == Mode.PACK_ONLY:
            if 0 in (self.matrices, self.rows, self.columns):
                return []
            args = [KernelArgs(self._operands(table), [*table, *description, 0]) for table in tables]
            return [Launch(contraction, args, self.work, scratch, callees=Callees(pack_x, pack_y, contraction))]

        cut = epilogue.ROWS if len(parts.rows) > 1 else epilogue.COLUMNS
        steps, inner = epilogue.plan_epilogue(self.fused, self.context, cut, len(tables), tables[0].strip_pitch)
        args = [
            KernelArgs(self._operands(table), [*table, *description, *steps], inner_args)
            for table, inner_args in zip(tables, inner.parts, strict=True)
        ]
        callees = Callees(pack_x, pack_y, self.fused.kernel.name)
        launch = Launch(contraction, args, self.work, scratch, epilogue.overwrites(self.fused), callees)
        return [*inner.before, launch, *inner.after]

    def _tables(self, parts: Parts, mode: Mode) -> tuple[list[Table[int]], int]:
        """Each part's table, with the sizes of the blocks and their places in the scratch, and the bytes of that."""
        cpu = self.context.cpu
        tiling = self.tiling
        word = tiling.word.itemsize
        deepest = min(int(cpu.l1_bytes * L1_SHARE) // word, MAX_DEPTH)
        words = _even_block(-(-self.depth // tiling.per_word), deepest, tiling.lanes)
        widest = min(int(cpu.l2_bytes * L2_SHARE) // word // words, MAX_BLOCK_LENGTH)
        block_columns = _even_block(_longest(parts.columns), widest, lcm(tiling.panel, self.column_unit))
        block_rows = _even_block(_longest(parts.rows), MAX_BLOCK_LENGTH, tiling.rows)
        block_depth = words * tiling.per_word

        line = cpu.per_line(tiling.word)
        x_pitch = rounded_up(words, 2 * line) + line  # an odd number of cache lines
        x_start = aligned(FIXED_SCRATCH + block_columns * (words + 1) * word)
        strip_start = aligned(x_start + rounded_up(block_rows, tiling.lanes) * x_pitch * word)
        strip_pitch = 0
        if self.fused and self.fused.needs_only_strips and self.depth <= block_depth:
            strip_pitch = block_columns + line
        table = Table(
            *(0,) * 6,
            depth=self.depth,
            block_rows=block_rows,
            block_columns=block_columns,
            block_depth=block_depth,
            x_itemsize=self.product.x.view.buffer.dtype.itemsize,
            y_itemsize=self.product.y.view.buffer.dtype.itemsize,
            x_may_lie=tiling.reads_unpacked(self.product, self.rows, self.depth),
            x_pitch=x_pitch,
            x_start=x_start,
            strip_start=strip_start,
            strip_pitch=strip_pitch,
            accumulates=self.product.accumulates,
            mode=mode,
        )
        ends = (dict(zip(Table._fields, chain(*ranges), strict=False)) for ranges in combinations(*parts))
        return [table._replace(**own) for own in ends], strip_start + tiling.rows * strip_pitch * tiling.dtype.itemsize

    def _operands(self, table: Table[int]) -> list[tuple[Buffer, int]]:
        """`x`, `y`, `out`, and `y` packed."""
        unused = place(POSITIONS)
        out = unused if table.strip_pitch else self.out.place
        if table.mode == Mode.PACK:
            return [self.x.place, self.y.place, out, unused]
        if table.mode == Mode.PACK_ONLY:  # x and out have no address before the loop
            return [unused, self.y.place, unused, place(self._packed(table))]
        return [self.x.place, self.y.place, out, place(self._packed(table))]

    def _parts(self, mode: Mode) -> Parts:
        """Threads take whole matrices if those go round. Otherwise each packs all of the operand that is not cut."""
        context = self.context
        whole = Parts([(0, self.matrices)], [(0, self.rows)], [(0, self.columns)])
        threads = context.shares(self.work)
        if self.matrices % threads == 0 or self.matrices >= 4 * threads:
            return whole._replace(matrices=context.ranges(self.matrices, self.work))
        if self.rows > self.columns and mode == Mode.PACK:
            return whole._replace(rows=context.ranges(self.rows, self.work, self.tiling.rows))
        return whole._replace(columns=context.ranges(self.columns, self.work, self.column_unit))

    def _packed(self, table: Table[int]) -> Buffer:
        """The buffer that holds one part's columns of `y`, packed."""
        columns = rounded_up(table.end_column - table.first_column, self.tiling.panel)
        words = table.block_depth // self.tiling.per_word
        size = columns * (words + 1) * (table.depth // table.block_depth + 1)
        return self._packed_y.setdefault(self._packing_key(table), Buffer(self.tiling.word, size))

    def _packing_key(self, table: Table[int]) -> Hashable:
        """All that decides what a packed copy holds."""
        blocks = table.first_column, table.end_column, table.block_columns, table.block_depth
        return self.product.y, self.product.in_bfloat16, tuple(self.y.rows), tuple(self.y.columns), self.tiling, blocks

    def _description(self) -> list[int]:
        """The words that follow a `Table`: two images, where each axis starts, and the axes."""
        words = [*self.x.image, *self.y.image]
        first = len(Callees._fields) + len(Table._fields) + len(words) + len(Axes._fields)
        axes: list[int] = []
        for matrices in (self.x, self.y, self.out):
            for loops in map(merged, (matrices.batch, matrices.rows, matrices.columns)):
                words.append(first + len(axes))
                axes += chain([len(loops)], *loops)
        return [*words, first + len(axes), *axes]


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
