"""Writes the table of each part of a product, and lays out the scratch that it works in."""

from collections.abc import Hashable, Sequence
from itertools import accumulate, chain
from itertools import product as combinations

from ....lowering.analysis.placement import aligned
from ...cpu import Cpu
from ...graph.nodes import Product
from ...graph.views import POSITIONS, Buffer
from ...schedule.fused_products import FusedProduct
from ..launch import BufferOffset, KernelArgs, Launch, Routine, place, rounded_up
from .block_kernels import ComputedBlock, PlannedKernel, plan_epilogue, plan_prologue
from .blocking import Blocking
from .contraction import FIXED_SCRATCH, Axes, Callees, Mode, Table, write_contraction
from .lookahead import Runs, runs_of_block
from .matrices import merged
from .tiling import Tiling


def routines_of(product: Product, cpu: Cpu) -> list[Routine]:
    """The contraction, and the packing of each operand."""
    tiling = Tiling.of(product, cpu)
    return [Routine(write_contraction, (tiling,)), *(packing.routine for packing in tiling.packings(product))]


class ProductTables:
    """For one launch. `copies` holds the packed operands that outlive a launch."""

    def __init__(self, blocking: Blocking, mode: Mode, copies: dict[Hashable, Buffer]):
        self.blocking = blocking
        self.mode = mode
        self.copies = copies
        self.fused = FusedProduct(blocking.product) if mode == Mode.PACK_ONLY else blocking.fused
        self.parts = blocking.parts(mode)
        self.block = block = blocking.block(self.parts, mode)
        self.x_block = ComputedBlock.of(self.fused.x, block.rows, block.depth, blocking.context.cpu)
        self.y_block = ComputedBlock.of(self.fused.y, block.depth, block.columns, blocking.context.cpu)
        self.x = self.x_block.in_place_of(blocking.x)
        self.y = self.y_block.in_place_of(blocking.y)
        self.common = self._common_table()
        ends = (dict(zip(Table._fields, chain(*ranges), strict=False)) for ranges in combinations(*self.parts))
        self.tables = [self.common._replace(**own) for own in ends]

    @property
    def is_y_packed(self) -> bool:
        """Whether an earlier product has left the copies that this one needs."""
        return all(self._packing_key(table) in self.copies for table in self.tables)

    def launches(self) -> list[Launch]:
        blocking = self.blocking
        context = blocking.context
        fused = self.fused
        common = self.common
        if not fused.epilogue and 0 in (blocking.matrices, blocking.rows, blocking.columns):
            return []
        count = len(self.tables)
        epilogue = plan_epilogue(fused, common.strip_pitch, count, context, shares_rows=len(self.parts.rows) > 1)
        kernels = [
            plan_prologue(fused.x, self.x_block.pitch, count, context),
            plan_prologue(fused.y, self.y_block.pitch, count, context),
            epilogue,
        ]
        description = self._description(kernels)
        args = [
            KernelArgs(self._operands(table), [*table, *description], [kernel.parts[part] for kernel in kernels])
            for part, table in enumerate(self.tables)
        ]
        contraction, pack_x, pack_y = routines_of(blocking.product, context.cpu)
        callees = Callees(pack_x, pack_y, *(kernel.name or contraction for kernel in kernels))
        scratch = common.strip_start + blocking.tiling.rows * common.strip_pitch * blocking.tiling.dtype.itemsize
        launch = Launch(contraction, args, blocking.work, scratch, epilogue.overwrites, callees)
        return [*epilogue.before, launch, *epilogue.after]

    def _common_table(self) -> Table[int]:
        """All but a part's own ranges: the sizes of the blocks, and their places in the scratch."""
        blocking = self.blocking
        cpu = blocking.context.cpu
        tiling = blocking.tiling
        product = blocking.product
        block = self.block
        words = block.depth // tiling.per_word
        x_pitch = cpu.spread_pitch(words, tiling.word)
        x_start = aligned(FIXED_SCRATCH + block.columns * (words + 1) * tiling.word.itemsize)
        x_computed_start = aligned(x_start + rounded_up(block.rows, tiling.lanes) * x_pitch * tiling.word.itemsize)
        y_computed_start = aligned(x_computed_start + self.x_block.bytes)
        strip_pitch = 0
        if self.fused.epilogue and self.fused.epilogue.needs_only_strips and blocking.depth <= block.depth:
            strip_pitch = cpu.spread_pitch(block.columns, tiling.dtype)
        return Table(
            *(0,) * 6,
            depth=blocking.depth,
            block_rows=block.rows,
            block_columns=block.columns,
            block_depth=block.depth,
            x_itemsize=product.x.view.buffer.dtype.itemsize,
            y_itemsize=product.y.view.buffer.dtype.itemsize,
            x_may_lie=tiling.reads_unpacked(product, blocking.rows, blocking.depth),
            x_pitch=x_pitch,
            x_start=x_start,
            x_computed_start=x_computed_start,
            y_computed_start=y_computed_start,
            strip_start=aligned(y_computed_start + self.y_block.bytes),
            strip_pitch=strip_pitch,
            accumulates=product.accumulates,
            mode=self.mode,
        )

    def _description(self, kernels: Sequence[PlannedKernel]) -> list[int]:
        """The words that follow a `Table`: images, runs, where each axis and each fused kernel starts, and the axes."""
        blocking = self.blocking
        runs = Runs(0, 0, 0)
        if blocking.looks_ahead(self.mode):
            runs = runs_of_block(
                self.y, self.block.depth, self.block.columns, self.common.y_itemsize, blocking.context.cpu
            )
        words = [*self.x.image, *self.y.image, *runs]
        first = len(Callees._fields) + len(Table._fields) + len(words) + len(Axes._fields)
        axes: list[int] = []
        for matrices in (self.x, self.y, blocking.out):
            for loops in map(merged, (matrices.batch, matrices.rows, matrices.columns)):
                words.append(first + len(axes))
                axes += chain([len(loops)], *loops)
        starts = accumulate((kernel.parts[0].words for kernel in kernels[:-1]), initial=first + len(axes))
        return [*words, *starts, *axes]

    def _operands(self, table: Table[int]) -> list[BufferOffset]:
        """`x`, `y`, `out`, and `y` packed."""
        unused = place(POSITIONS)
        out = unused if table.strip_pitch else self.blocking.out.place
        if self.mode == Mode.PACK:
            return [self.x.place, self.y.place, out, unused]
        if self.mode == Mode.PACK_ONLY:  # x and out have no address before the loop
            return [unused, self.y.place, unused, place(self._packed(table))]
        return [self.x.place, self.y.place, out, place(self._packed(table))]

    def _packed(self, table: Table[int]) -> Buffer:
        """The buffer that holds one part's columns of `y`, packed."""
        tiling = self.blocking.tiling
        columns = rounded_up(table.end_column - table.first_column, tiling.panel)
        words = table.block_depth // tiling.per_word
        size = columns * (words + 1) * (table.depth // table.block_depth + 1)
        return self.copies.setdefault(self._packing_key(table), Buffer(tiling.word, size))

    def _packing_key(self, table: Table[int]) -> Hashable:
        """All that decides what a packed copy holds."""
        product = self.blocking.product
        blocks = table.first_column, table.end_column, table.block_columns, table.block_depth
        return product.y, product.in_bfloat16, tuple(self.y.rows), tuple(self.y.columns), self.blocking.tiling, blocks
