"""Cuts a product into parts for the threads and blocks for the caches, and writes the table of each part."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, chain
from itertools import product as combinations
from math import lcm
from typing import NamedTuple

from ....lowering.analysis.placement import aligned
from ...cpu import Cpu
from ...graph.nodes import Product
from ...graph.views import POSITIONS, Buffer
from ...schedule.fused_products import FusedProduct
from ..fused import Fused
from ..launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from .block_kernels import ComputedBlock, Planned, plan_epilogue, plan_prologue
from .contraction import FIXED_SCRATCH, Axes, Callees, Mode, Table, write_contraction
from .lookahead import Runs, runs_of_block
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


def routines_of(product: Product, cpu: Cpu) -> list[Routine]:
    """The contraction, and the packing of each operand."""
    tiling = Tiling.of(product, cpu)
    return [Routine(write_contraction, (tiling,)), *(packing.routine for packing in tiling.packings(product))]


class Blocking:
    def __init__(
        self, stage: Product | FusedProduct, context: LaunchContext, copies: dict[Hashable, Buffer] | None = None
    ):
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
        self._packed_y = {} if copies is None else copies  # those that outlive a launch

    @property
    def can_keep_y(self) -> bool:
        """Whether `y` can be packed beforehand. Threads then share out its columns, which suits no tall product."""
        is_tall = self.rows > self.columns and self.context.shares(self.work) > 1
        return self.matrices == 1 and self.rows > 0 and self.columns > 0 and not is_tall and not self.fused.y

    @property
    def is_y_packed(self) -> bool:
        """Whether an earlier product has left the copies that this one needs."""
        tables, _ = self._tables(self._parts(Mode.PACKED), Mode.PACKED)
        return all(self._packing_key(table) in self._packed_y for table in tables)

    def launches(self, mode: Mode) -> list[Launch]:
        fused = FusedProduct(self.product) if mode == Mode.PACK_ONLY else self.fused
        if not fused.epilogue and 0 in (self.matrices, self.rows, self.columns):
            return []
        context = self.context
        parts = self._parts(mode)
        tables, scratch = self._tables(parts, mode)
        x_block, y_block = self._computed_blocks(tables[0].block_rows, tables[0].block_depth, tables[0].block_columns)
        kernels = [
            plan_prologue(fused.x, x_block.pitch, len(tables), context),
            plan_prologue(fused.y, y_block.pitch, len(tables), context),
            plan_epilogue(fused, tables[0].strip_pitch, len(tables), context, shares_rows=len(parts.rows) > 1),
        ]
        x = x_block.in_place_of(self.x)
        y = y_block.in_place_of(self.y)
        description = _description(x, y, self.out, self._runs(tables[0]), kernels)
        args = [
            KernelArgs(self._operands(table, x, y), [*table, *description], [kernel.parts[part] for kernel in kernels])
            for part, table in enumerate(tables)
        ]
        contraction, pack_x, pack_y = routines_of(self.product, context.cpu)
        callees = Callees(pack_x, pack_y, *(kernel.name or contraction for kernel in kernels))
        epilogue = kernels[-1]
        launch = Launch(contraction, args, self.work, scratch, epilogue.overwrites, callees)
        return [*epilogue.before, launch, *epilogue.after]

    def _tables(self, parts: Parts, mode: Mode) -> tuple[list[Table[int]], int]:
        """Each part's table, with the sizes of the blocks and their places in the scratch, and the bytes of that."""
        cpu = self.context.cpu
        tiling = self.tiling
        word = tiling.word.itemsize
        block_rows, words, block_columns = self._block(parts, mode)
        block_depth = words * tiling.per_word
        x_pitch = cpu.spread_pitch(words, tiling.word)
        x_start = aligned(FIXED_SCRATCH + block_columns * (words + 1) * word)
        x_block, y_block = self._computed_blocks(block_rows, block_depth, block_columns)
        x_computed_start = aligned(x_start + rounded_up(block_rows, tiling.lanes) * x_pitch * word)
        y_computed_start = aligned(x_computed_start + x_block.bytes)
        strip_start = aligned(y_computed_start + y_block.bytes)
        strip_pitch = 0
        if self.fused.epilogue and self.fused.epilogue.needs_only_strips and self.depth <= block_depth:
            strip_pitch = cpu.spread_pitch(block_columns, tiling.dtype)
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
            x_computed_start=x_computed_start,
            y_computed_start=y_computed_start,
            strip_start=strip_start,
            strip_pitch=strip_pitch,
            accumulates=self.product.accumulates,
            mode=mode,
        )
        ends = (dict(zip(Table._fields, chain(*ranges), strict=False)) for ranges in combinations(*parts))
        return [table._replace(**own) for own in ends], strip_start + tiling.rows * strip_pitch * tiling.dtype.itemsize

    def _block(self, parts: Parts, mode: Mode) -> tuple[int, int, int]:
        """The rows, the depth in words, and the columns of a block."""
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
        if y or (self._looks_ahead(mode) and self.rows <= FEW_ROWS):  # it is in the cache twice, packed and not
            widest //= 2
        columns = _even_block(_longest(parts.columns), widest, lcm(tiling.panel, self.column_unit))
        return _even_block(_longest(parts.rows), tallest, tiling.rows), words, columns

    def _looks_ahead(self, mode: Mode) -> bool:
        """Whether the next block of `y` is fetched. Windows overlap, so those are mostly in the cache already."""
        y = self.product.y
        is_large = self.depth * self.columns * y.view.buffer.dtype.itemsize > self.context.cpu.l2_bytes * L2_SHARE
        return is_large and mode == Mode.PACK and self.tiling.lines_fetched > 0 and not (self.fused.y or y.guards)

    def _runs(self, table: Table[int]) -> Runs[int]:
        if not self._looks_ahead(Mode(table.mode)):
            return Runs(0, 0, 0)
        return runs_of_block(self.y, table.block_depth, table.block_columns, table.y_itemsize, self.context.cpu)

    def _computed_blocks(self, rows: int, depth: int, columns: int) -> tuple[ComputedBlock, ComputedBlock]:
        cpu = self.context.cpu
        return ComputedBlock.of(self.fused.x, rows, depth, cpu), ComputedBlock.of(self.fused.y, depth, columns, cpu)

    def _operands(self, table: Table[int], x: Matrices, y: Matrices) -> list[tuple[Buffer, int]]:
        """`x`, `y`, `out`, and `y` packed."""
        unused = place(POSITIONS)
        out = unused if table.strip_pitch else self.out.place
        if table.mode == Mode.PACK:
            return [x.place, y.place, out, unused]
        if table.mode == Mode.PACK_ONLY:  # x and out have no address before the loop
            return [unused, y.place, unused, place(self._packed(table))]
        return [x.place, y.place, out, place(self._packed(table))]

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


def _description(x: Matrices, y: Matrices, out: Matrices, runs: Runs[int], kernels: Sequence[Planned]) -> list[int]:
    """The words that follow a `Table`: images, runs, where each axis and each fused kernel starts, and the axes."""
    words = [*x.image, *y.image, *runs]
    first = len(Callees._fields) + len(Table._fields) + len(words) + len(Axes._fields)
    axes: list[int] = []
    for matrices in (x, y, out):
        for loops in map(merged, (matrices.batch, matrices.rows, matrices.columns)):
            words.append(first + len(axes))
            axes += chain([len(loops)], *loops)
    starts = accumulate((kernel.parts[0].words for kernel in kernels[:-1]), initial=first + len(axes))
    return [*words, *starts, *axes]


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
