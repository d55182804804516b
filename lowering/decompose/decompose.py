"""Decomposition: a forward op becomes its body, and a grad op its rule, until the target takes all that is left."""

from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, read_type
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Signature, has_signature
from ...dialects.shapes.facts import Facts
from ..simplify.simplify import pd_blocks, rewrite_block
from .expansions import EXPANSIONS
from .legalize import Chain, Decomposer, need_legal
from .narrow import narrow
from .target import PRIMITIVE, Target


def decompose(
    op: FuncOp | ModuleOp, target: Target = PRIMITIVE, *, no_broadcast: bool = False
) -> dict[SSAValue, SSAValue]:
    """Rewrite every `pd` op within `op` for a target. Returns the value that stands for each old one."""
    chains: dict[SSAValue, Chain] = {}
    detaches = any(inner.name == pd.share_data.name for inner in op.walk())
    trail = decompose_as_far_as_possible(op, target, chains, no_broadcast=no_broadcast)
    need_legal(op, target, chains)
    inexact = _inexact_expansions(target, chains)
    if not target.allows(pd.share_data) and detaches:
        inexact.add(pd.share_data.name)  # whose expansion leaves no value behind
    functions = [func for func in op.walk() if isinstance(func, FuncOp) and has_signature(func)]
    for func in functions:
        if target.dtypes is not None or target.op_dtypes:
            narrowed = narrow(func, target)
            trail = {old: narrowed.get(new, new) for old, new in trail.items()}
        signature = Signature.read(func)
        signature.inexact = sorted({*signature.inexact, *inexact})
        if target is not PRIMITIVE or signature.keeps or signature.lacks:
            target.record(signature)
            signature.write(func)
    return trail


def _inexact_expansions(target: Target, chains: dict[SSAValue, Chain]) -> set[str]:
    """Return the primitives whose expansions gave floats, and do not have their slopes."""
    names: set[str] = set()
    for value, chain in chains.items():
        for op in chain[:-1]:
            is_inexact = op in EXPANSIONS and not EXPANSIONS[op].keeps_slopes and not target.allows(op)
            if is_inexact and read_type(value.type)[1] in FLOATS:
                names.add(op.name)
    return names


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
