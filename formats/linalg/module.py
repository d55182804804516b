"""Primitives to MLIR's `linalg`, `tensor`, `arith`, `math` and `scf` dialects."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator

from ...dialects.errors import Error, need
from ...dialects.ir.attributes import decode
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import need_version
from ...lowering.decompose.legalize import WITHOUT_LIBRARY
from .function import LINALG, converted


def convert_to_linalg(module: ModuleOp) -> None:
    """Convert every function, in place. After an error the module is as it was."""
    if "pd.version" in module.attributes:
        need_version(decode(module.attributes["pd.version"]))
    functions = [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]
    for op in module.walk():
        is_placed = op.parent_op() in functions or isinstance(op.parent_op(), PdOperation)
        need(is_placed or not isinstance(op, PdOperation), f"{op.name} must be directly in a function")
    for func in functions:
        _need_primitives(func)
    for func, replacement in [(func, converted(func)) for func in functions]:
        Rewriter.replace_op(func, replacement)
    module.attributes.pop("pd.version", None)


def _need_primitives(func: FuncOp) -> None:
    name = f"@{func.sym_name.data}"
    need(len(func.body.blocks) == 1 and func.get_return_op(), f"{name} must be one block that ends in a return")
    for op in func.body.walk():
        if not isinstance(op, PdOperation) and not op.has_trait(IsTerminator):
            raise Error(f"{op.name} in {name} is not a pd op, so it cannot be converted")
        if isinstance(op, PdOperation) and not LINALG.allows(op.SCHEMA):
            need(op.SCHEMA.primitive, f"{op.name} in {name} is not a primitive; run pd-decompose first")
            raise Error(f"{op.name} in {name} is a library op that linalg lacks; {WITHOUT_LIBRARY}")
