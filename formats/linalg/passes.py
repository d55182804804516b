"""The conversion as a pass of `xdsl-opt`."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.errors import diagnostics


@dataclass(frozen=True)
class ConvertToLinalgPass(ModulePass):
    """Rewrites every `pd` op into the linalg, tensor, arith, math and scf dialects."""

    name = "convert-pd-to-linalg"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        from .module import convert_to_linalg  # those dialects are slow to import

        with diagnostics():
            convert_to_linalg(op)
