"""The kernel that can do any product, on any CPU.

`matrices.py` sees the operands as batches of matrices, `blocking.py` cuts those for the caches and the threads, and
`tables.py` makes launches of that. The rest write code:

    contraction.py         the loops over blocks
    offsets.py             where the elements of a block lie
    packing.py, runs.py    copy a block of an operand, and cast it
    lookahead.py           fetch the next block meanwhile
    tiling.py, strip.py    the shape of a tile, and a row of tiles
    vectors.py, amx.py     the micro-kernels, which compute tiles
    tile_loop.py           what those share
    block_kernels.py       the prologues, which compute a block of an operand, and the epilogue
"""

from ...cpu import Cpu
from ...graph.nodes import Product
from ...schedule.fused_products import FusedProduct
from ..candidate import Candidate, Invariants, SplitLaunches
from ..fused import Fused
from ..launch import Launch, LaunchContext, Routine
from .blocking import Blocking
from .contraction import Mode
from .tables import ProductTables, routines_of


class PackedProduct(Candidate[Product | FusedProduct]):
    def cost(self, stage: Product | FusedProduct, context: LaunchContext) -> int:
        return Blocking(stage, context).work

    def routines(self, stage: Product | FusedProduct, cpu: Cpu) -> list[Routine]:
        fused = FusedProduct.of(stage)
        if fused.epilogue:
            return [*routines_of(fused.product, cpu), *Fused().routines(fused.epilogue.kernel, cpu)]
        return [*routines_of(fused.product, cpu), *routines_of(fused.product.mT, cpu)]

    def launches(self, stage: Product | FusedProduct, context: LaunchContext) -> list[Launch]:
        return ProductTables(Blocking(stage, context), Mode.PACK, {}).launches()

    def split_launches(
        self, stage: Product | FusedProduct, context: LaunchContext, invariants: Invariants
    ) -> SplitLaunches:
        """A `y` that is one invariant matrix, as a recurrent layer's weight is, is packed once."""
        blocking = Blocking(stage, context)
        if blocking.product.y.view.buffer not in invariants.buffers or not blocking.can_keep_y:
            return SplitLaunches([], ProductTables(blocking, Mode.PACK, {}).launches())
        packed = ProductTables(blocking, Mode.PACKED, invariants.copies)
        once = [] if packed.is_y_packed else ProductTables(blocking, Mode.PACK_ONLY, invariants.copies).launches()
        return SplitLaunches(once, packed.launches())
