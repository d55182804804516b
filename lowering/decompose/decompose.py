"""Decomposition: a forward op becomes its body, and a grad op its rule, until the target takes all that is left."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Signature, has_signature
from ...dialects.shapes.facts import Facts
from ..simplify.simplify import pd_blocks, rewrite_block
from .legalize import Chain, Decomposer, need_legal
from .narrow import narrow
from .target import PRIMITIVE, Target


def decompose(
    op: FuncOp | ModuleOp, target: Target = PRIMITIVE, *, no_broadcast: bool = False
) -> dict[SSAValue, SSAValue]:
    """Rewrite every `pd` op within `op` for a target. Returns the value that stands for each old one."""
    chains: dict[SSAValue, Chain] = {}
    trail = decompose_as_far_as_possible(op, target, chains, no_broadcast=no_broadcast)
    need_legal(op, target, chains)
    functions = [func for func in op.walk() if isinstance(func, FuncOp) and has_signature(func)]
    for func in functions:
        if target.dtypes is not None or target.op_dtypes:
            narrowed = narrow(func, target)
            trail = {old: narrowed.get(new, new) for old, new in trail.items()}
        signature = Signature.read(func)
        if target is not PRIMITIVE or signature.keeps or signature.lacks:
            target.record(signature)
            signature.write(func)
    return trail


def decompose_as_far_as_possible(
    op: FuncOp | ModuleOp, target: Target, chains: dict[SSAValue, Chain], *, no_broadcast: bool = False
) -> dict[SSAValue, SSAValue]:
    """Leaves the dtypes as they are, and the primitives for which the target has no way."""
    trail: dict[SSAValue, SSAValue] = {}
    for block in pd_blocks(op):
        emitter = rewrite_block(
            block, partial(Decomposer, target=target, chains=chains), Facts(no_broadcast=no_broadcast)
        )
        trail |= {old: new.value for old, new in emitter.rewritten.items()}
    return trail


def is_legal(op: FuncOp | ModuleOp, target: Target) -> bool:
    return all(target.allows(inner.SCHEMA) for inner in op.walk() if isinstance(inner, PdOperation))
