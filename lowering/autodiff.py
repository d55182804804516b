"""Reverse-mode differentiation: one walk back over the function, which adds a grad op for each op on the way."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from xdsl.dialects.func import FuncOp

from ..dialects import pd
from ..dialects.builder import Builder
from ..dialects.dtypes import FLOATS
from ..dialects.errors import Error, need, suggest
from ..dialects.facts import depends_on_data
from ..dialects.grad_op import GradOp
from ..dialects.irdl import PdOperation
from ..dialects.signature import Argument, unique, unnamed_dim
from ..dialects.tape import pull_back
from ..dialects.tensor import Tensor
from .decompose import Decomposer
from .rule import Rule


def differentiate(
    func: FuncOp, wrt: Sequence[str] | None = None, rules: Sequence[Rule] = (), *, scalar_loss: bool = False
) -> None:
    """Turn `(*inputs) -> (*outputs)` into `(*inputs, *cotangents) -> (*outputs, *gradients)`.

    A scalar loss takes no cotangent: it is 1.
    """
    if any(isinstance(op, PdOperation) and isinstance(op.SCHEMA, GradOp) for op in func.body.ops):
        # Grad ops have no grad ops of their own. The ops that their rules give do.
        Decomposer(func, rules=rules, keep=lambda op: not isinstance(op, GradOp)).sweep()
    builder = Builder(func)
    steps = builder.analyse()
    primals = dict(zip((argument.name for argument in builder.signature.arguments), builder.inputs, strict=True))
    signature, outputs = builder.signature, builder.outputs
    names = targets_of(signature.arguments, wrt)
    # What an earlier differentiation added is an input or an output like any other.
    signature.arguments = [replace(a, role="input") if a.role == "cotangent" else a for a in signature.arguments]
    signature.gradients, signature.saved = dict(enumerate(names, len(outputs))), ()
    losses = {i: out for i, out in enumerate(outputs) if out.dtype in FLOATS and i not in signature.updates}
    with builder:
        if scalar_loss:
            need(len(losses) == 1, f"a loss is the one floating-point output, and there are {len(losses)}; use vjp")
            (loss,) = losses.values()
            need(loss.size == 1, f"a loss must be a scalar, not {loss}; use vjp")
            seeds = [(loss, pd.full(loss.shape, 1, loss.dtype))]
        else:
            seeds = [(out, _add_cotangent(builder, f"out{index}_grad", out)) for index, out in losses.items()]
        builder.finish([*outputs, *pull_back(steps, seeds, [primals[name] for name in names])])


def targets_of(arguments: Sequence[Argument], wrt: Sequence[str] | None) -> list[str]:
    floating = {argument.name: argument for argument in arguments if argument.dtype in FLOATS}
    if wrt is None:
        wrt = [name for name, argument in floating.items() if argument.role != "buffer"]
    for name in wrt:
        if not isinstance(name, str) or name not in floating:
            match = [argument for argument in arguments if argument.name == name]
            why = f"{match[0]} is not floating point" if match else f"there is no input or parameter named {name!r}"
            raise Error(f"wrt: {why}; {suggest(name, floating)}")
    for first, second in pairwise(sorted(wrt)):
        need(first != second, f"wrt names {first!r} twice")
    need(wrt, "there is nothing to differentiate with respect to: it takes a floating-point input or parameter")
    return list(wrt)


def _add_cotangent(builder: Builder, name: str, primal: Tensor) -> Tensor:
    """A cotangent has the dims of its primal. The call checks that, and ops check the dims that depend on data."""
    name = unique(name, (argument.name for argument in builder.signature.arguments))
    shape = tuple(unnamed_dim(name, axis) if depends_on_data(dim) else dim for axis, dim in enumerate(primal.shape))
    index = len(builder.signature.inputs)
    cotangent = builder.add_argument(index, Argument(name, shape, primal.dtype, "cotangent"))
    return cotangent if shape == primal.shape else pd.reshape(cotangent, primal.shape)
