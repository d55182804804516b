"""Mixed precision: products and convolutions take operands that are rounded to bfloat16, and still sum in float32.

    matmul(x, w)    becomes    matmul(cast(cast(x, bfloat16), float32), cast(cast(w, bfloat16), float32))

That means the same on every back end, and one with bfloat16 hardware can leave out the second cast. Equal casts are one
op, so the backward pass reads the forward pass's bfloat16 values, and `split` saves those.
"""

from typing import Literal, get_args

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT32
from ...dialects.core.grad_op import GradOp
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import KeepsPrecision, MovesData, Multiplies
from ...dialects.errors import need
from ...dialects.ir.emitter import Emitter
from ...dialects.ir.locations import source_name
from ...dialects.shapes.facts import Facts
from ..simplify.folds import made_by
from ..simplify.simplify import pd_blocks, rewrite_block

Precision = Literal["float32", "bfloat16"]


def need_precision(precision: object) -> None:
    need(precision in get_args(Precision), f'precision must be "float32" or "bfloat16", not {precision!r:.40}')


def round_products(op: FuncOp | ModuleOp) -> None:
    """Round the float32 operands of each product within `op`, which has been decomposed."""
    for block in pd_blocks(op):
        rewrite_block(block, _Rounder, Facts())


class _Rounder(Emitter):
    keeps_precision = False  # whether the op that is being replayed came from one that does

    def reach(self, operation: Operation) -> None:
        super().reach(operation)
        source = pd.OPS.get(source_name(operation).removesuffix("_grad"))
        self.keeps_precision = source is not None and source.has(KeepsPrecision)

    def emit(self, call: Call) -> list[Tensor]:
        forward = call.op.forward if isinstance(call.op, GradOp) else call.op
        if forward.has(Multiplies) and not self.keeps_precision:
            call = call.mapped(self._rounded)
        return super().emit(call)

    def _rounded(self, x: Tensor) -> Tensor:
        """A value is rounded before it is reshaped or cut into windows, so that all its views share one copy."""
        cast = made_by(pd.cast, x)
        if x.dtype != FLOAT32 or (cast and cast["x"].dtype == BFLOAT16):
            return x
        move = x.source
        if move and move.op.primitive and move.op.has(MovesData) and len(list(move.tensors())) == 1:
            return self.run(move.mapped(self._rounded))[0]
        return x.astype(BFLOAT16).astype(FLOAT32)
