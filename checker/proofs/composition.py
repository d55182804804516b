"""A large program's gradient, as one small claim for each distinct grad op in it.

That the reverse walk joins the grad ops by the chain rule, and that the folds keep their meaning, is then trusted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ...dialects.core.context import current
from ...dialects.core.dtypes import BOOL, FLOATS
from ...dialects.core.grad_op import GradOp
from ...dialects.core.schema import Call, flatten
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Constant, Generates, Random
from ...dialects.ir.analysis import Analysis
from ...dialects.ir.functions import Tracer
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import Argument, Signature, unique
from ...dialects.shapes.dims import Dim, Expr, atoms_within, holds_any_integer, is_static, substitute, symbol, symbols
from ...dialects.shapes.facts import Facts, Requirement
from .terms import Undecided


class Part(NamedTuple):
    """One op as a program. If it has `wrt`, the claim is about its gradient, and otherwise about its decomposition."""

    op: str
    module: ModuleOp
    wrt: Sequence[str]


class Composition(NamedTuple):
    parts: list[Part]
    held: list[str]  # the ops that stop a gradient


def decomposed_into_parts(gradient: FuncOp, *, forward_too: bool) -> Composition:
    """`gradient` is what the reverse walk made. With `forward_too`, the ops that are not grad ops are parts as well."""
    for operation in list(gradient.body.ops)[:-1]:
        if not isinstance(operation, PdOperation) or operation.regions:
            raise Undecided(f"{operation.name} has no meaning in the prover")
    analysis = Analysis(gradient)
    parts: dict[tuple[str, ...], Part] = {}
    held: dict[str, None] = {}
    for call, results in analysis.steps:
        op = call.op
        if op.has(Constant) and not np.isfinite(call.args.get("values", call.args.get("value", 0))).all():
            raise Undecided(f"{op.name} makes a value that is not finite, and the ops after it are proved for reals")
        if isinstance(op, GradOp):
            with analysis:
                primals = op.primals(call)
            used = [call.args[name] is not None for name in op.cotangents]
            part = _alone(Call(op.forward, primals), op.wanted(call, primals), used, analysis.facts)
        else:
            if _stops_gradients(call, results):
                held[op.name] = None
            if not forward_too:
                continue
            part = _alone(call, [], [True], analysis.facts)
        parts.setdefault((str(part.module), *part.wrt), part)
    return Composition(list(parts.values()), list(held))


def _stops_gradients(call: Call, results: Sequence[Tensor]) -> bool:
    computes = not call.op.has(Generates) and not call.op.has(Random) and not call.op.differentiable
    return computes and all(any(x.dtype in FLOATS for x in side) for side in (call.tensors(), results))


def _is_constant(x: Tensor) -> bool:
    return x.source is not None and x.source.op.has(Constant) and is_static(x.shape)


def _alone(call: Call, wanted: Sequence[str], used: Sequence[bool], facts: Facts) -> Part:
    """The call on new arguments, which have its operands' dims and what is known of those. Constants stay so.

    `used` says which results have a cotangent; one entry stands for all.
    """
    sizes = [dim for value in call.args.values() for dim in _dims_in(value)]
    dims = [facts.resolve(dim) for dim in (*sizes, *(dim for x in call.tensors() for dim in x.shape))]
    if holds_any_integer(*dims):
        raise Undecided(f"{call.op.name} takes sizes that depend on data")
    # A size that depends on data is, to this op, any size.
    data = sorted(atom.text for atom in atoms_within(*dims) if atom.from_data)
    renaming: dict[str, Dim] = {name: symbol(unique(f"count{n}", symbols(*dims))) for n, name in enumerate(data)}

    def plain(dim: Dim) -> Dim:
        return substitute(facts.resolve(dim), renaming)

    arguments: dict[tuple[str, int], Argument] = {}
    for name, value in call.args.items():
        for place, x in enumerate(flatten([value])):
            if type(x) is Tensor and (name in wanted or not _is_constant(x)):
                label = f"{name}{place}" if type(value) is list else name
                arguments[name, place] = Argument(label, tuple(map(plain, x.shape)), x.dtype)
    known = symbols(*map(plain, dims))
    requirements = {
        Requirement(plain(a), relation, plain(b)): why for (a, relation, b), why in facts.requirements.items()
    }
    requirements = {r: why for r, why in requirements.items() if not r.proven and symbols(r.left, r.right) <= known}
    hidden = sorted(known - {str(dim) for argument in arguments.values() for dim in argument.shape})
    carrier = [Argument("other_sizes", tuple(map(symbol, hidden)), BOOL)] if hidden else []

    with Tracer(Signature([*arguments.values(), *carrier], requirements)) as tracer:
        inputs = dict(zip(arguments, tracer.inputs, strict=False))

        def rebuilt(name: str, place: int, value: object) -> object:
            if type(value) is list:
                return [rebuilt(name, at, item) for at, item in enumerate(value)]
            if type(value) is tuple:
                return tuple(rebuilt(name, place, item) for item in value)
            if type(value) is Tensor and (name, place) not in inputs and value.source:
                return current().run(value.source)[0]
            if type(value) is Tensor:
                return inputs[name, place]
            return plain(value) if isinstance(value, Expr) else value

        results = current().run(Call(call.op, {name: rebuilt(name, 0, value) for name, value in call.args.items()}))
        tracer.finish([out for place, out in enumerate(results) if used[place % len(used)]])
    return Part(call.op.name, tracer.module, [a.name for (name, _), a in arguments.items() if name in wanted])


def _dims_in(value: object) -> list[Expr]:
    return [item for item in (value if type(value) is tuple else [value]) if isinstance(item, Expr)]
