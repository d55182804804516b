"""The kernel that can do any product, on any CPU.

`matrices.py` sees the operands as batches of matrices, and `blocking.py` cuts those into blocks for the caches and the
threads. `contraction.py` writes the code that multiplies the blocks, and `packing.py` the code that copies them.
"""

from collections.abc import Collection

from ...graph.nodes import Product
from ...graph.views import Buffer
from ..candidate import Candidate, LoopLaunches
from ..launch import Launch, LaunchContext, Routine
from .blocking import Blocking
from .contraction import Mode, contraction


class PackedProduct(Candidate[Product]):
    def cost(self, stage: Product, context: LaunchContext) -> int:
        return Blocking(stage, context).work

    def routines(self, stage: Product) -> list[Routine]:
        return [contraction(stage.dtype)]

    def launches(self, stage: Product, context: LaunchContext) -> list[Launch]:
        return Blocking(stage, context).launches(Mode.PACK)

    def launches_in_loop(self, stage: Product, context: LaunchContext, fixed: Collection[Buffer]) -> LoopLaunches:
        """A `y` that is one fixed matrix, as a recurrent layer's weight is, is packed before the loop."""
        blocking = Blocking(stage, context)
        if stage.y.view.buffer not in fixed or blocking.is_turned or blocking.matrices != 1:
            return LoopLaunches([], blocking.launches(Mode.PACK))
        return LoopLaunches(blocking.launches(Mode.PACK_ONLY), blocking.launches(Mode.PACKED))
