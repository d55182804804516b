"""Names the weights whose gradients are zero only because the program detaches them."""

from collections.abc import Sequence
from warnings import warn

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, read_type
from ...dialects.errors import printable
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Signature, returned
from ..analysis.dependence import Passes, dependence

MAX_NAMED = 8
USER_FRAME = 8  # counted from here, through `pdx.vjp` and its kin
_CAUSE = "passes through a detach or a stop_gradient (pd.share_data)"


def warn_if_cut_off(func: FuncOp, signature: Signature, wrt: Sequence[str]) -> None:
    """Warn of each weight in `wrt` that the outputs depend on only through `share_data`, or of all if none is left."""
    if not any(op.name == pd.share_data.name for op in func.walk()):
        return
    moving = _reaching_outputs(func, signature, wrt, _passes_value)
    trained = _reaching_outputs(func, signature, wrt, _passes_gradient)
    cut_off = [weight.name for weight in signature.weights if weight.name in moving - trained]
    listing = ", ".join(map(printable, cut_off[:MAX_NAMED]))
    if len(cut_off) > MAX_NAMED:
        listing += f" and {len(cut_off) - MAX_NAMED} more"
    if moving and not trained:
        message = f"every gradient is zero: each path from {listing or 'wrt'} to the outputs {_CAUSE}"
        warn(f"{message}, as in a program that was saved under paddle.no_grad()", stacklevel=USER_FRAME)
    elif cut_off:
        message = f"the gradient of {listing} is zero: each path to the outputs {_CAUSE}"
        warn(f"{message}; if that is meant, leave it out of wrt", stacklevel=USER_FRAME)


def _reaching_outputs(func: FuncOp, signature: Signature, wrt: Sequence[str], passes: Passes) -> set[str]:
    values = {argument.name: value for argument, value in zip(signature.arguments, func.args, strict=True)}
    bits = dependence(func.body.block, {values[name]: 1 << place for place, name in enumerate(wrt)}, passes)
    reached = 0
    for position, output in enumerate(returned(func).operands):
        if position not in signature.updates:
            reached |= bits[output]
    return {name for place, name in enumerate(wrt) if reached >> place & 1}


def _passes_gradient(op: Operation, result: SSAValue) -> bool:
    return not isinstance(op, PdOperation) or (op.SCHEMA.differentiable and read_type(result.type)[1] in FLOATS)


def _passes_value(op: Operation, result: SSAValue) -> bool:
    return op.name == pd.share_data.name or _passes_gradient(op, result)
