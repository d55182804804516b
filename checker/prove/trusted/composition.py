"""A large program's gradient, as one small claim for each distinct grad op in it.

That the reverse walk joins the grad ops by the chain rule, and that the folds keep their meaning, is then trusted.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOATS, INT64
from ....dialects.core.grad_op import GradOp
from ....dialects.core.handler import Expansion, ResultType, current, is_core_form
from ....dialects.core.schema import Call, Schema, Step, flatten
from ....dialects.core.tensor import Tensor
from ....dialects.core.traits import Constant, Generates, MovesData, Random, ReadsShapeOnly
from ....dialects.ir.analysis import Analysis
from ....dialects.ir.functions import Tracer
from ....dialects.ir.operation import PdOperation
from ....dialects.ir.signature import Argument, Signature, unique
from ....dialects.shapes.dims import (
    Dim,
    Expr,
    atoms_within,
    depends_on_data,
    holds_any_integer,
    is_static,
    substitute,
    symbol,
    symbols,
)
from ....dialects.shapes.facts import Facts, Requirement
from ....lowering.rules.rule import Rule
from .terms import Undecided


class Part(NamedTuple):
    """One op as a program. If it has `wrt`, the claim is about its gradient, and otherwise about its decomposition."""

    op: str
    module: ModuleOp
    wrt: Sequence[str]
    opened: Callable[[], ModuleOp | None]  # the same program, with the op's body in its place; None if it has none

    @property
    def name(self) -> str:
        if self.wrt:
            return f"{self.op}_grad"
        return self.op


class Composition(NamedTuple):
    parts: list[Part]
    comparing: list[str]  # the ops that turn reals into conditions or indices, and so have kinks but no gradient


def decomposed_into_parts(gradient: FuncOp, *, forward_too: bool) -> Composition:
    """Make a part of each distinct grad op that the reverse walk put in `gradient`, or with `forward_too`, each op."""
    for operation in list(gradient.body.ops)[:-1]:
        if not isinstance(operation, PdOperation) or operation.regions:
            raise Undecided(f"{operation.name} has no meaning in the prover")
    analysis = Analysis(gradient)
    _need_no_arithmetic_on_infinities(analysis.steps)
    parts: dict[tuple[str, ...], Part] = {}
    comparing: dict[str, None] = {}
    for call, results in analysis.steps:
        op = call.op
        if isinstance(op, GradOp):
            with analysis:
                primals = op.primals(call)
            used = [call.args[name] is not None for name in op.cotangents]
            part = _alone(Call(op.forward, primals), op.wanted(call, primals), used, analysis.facts)
        else:
            if _compares(call, results):
                comparing[op.name] = None
            if not forward_too:
                continue
            part = _alone(call, [], [True], analysis.facts)
        parts.setdefault((str(part.module), *part.wrt), part)
    return Composition(list(parts.values()), list(comparing))


def same_gradients(body: FuncOp, op: FuncOp) -> bool:
    """Whether they come from the arguments by the very same ops, in any order, and `op` refuses no further sizes."""
    numbers: dict[Hashable, int] = {}

    def numbered(analysis: Analysis) -> list[int]:
        number = {x.value: numbers.setdefault(place, len(numbers)) for place, x in enumerate(analysis.inputs)}
        # Dims are exact, and so differ from the program's own arithmetic where that is narrow enough to wrap around.
        is_exact = all(x.dtype in (INT64, BOOL) for x in analysis.tensors.values() if x.elements is not None)
        for each in analysis.operations:
            recipe = (each.name, *sorted(each.properties.items()), *each.regions, *(number[x] for x in each.operands))
            for result in each.results:
                origin = (recipe, result.index)
                sizes = analysis.tensors[result].elements
                if is_exact and sizes is not None and not depends_on_data(*sizes.flat):  # however they were worked out
                    origin = tuple(sizes.flat)
                number[result] = numbers.setdefault((origin, result.type), len(numbers))
        return [number[analysis.outputs[place].value] for place in analysis.signature.gradients]

    first = Analysis(body)
    second = Analysis(op)
    refuses_no_more = second.signature.requirements.keys() <= first.facts.requirements.keys()
    return refuses_no_more and numbered(first) == numbered(second)


def stops_gradients(call: Call, results: Sequence[Tensor]) -> bool:
    """Tell whether a call computes reals from reals, and yet has no gradient."""
    computes = not call.op.has(Generates) and not call.op.has(Random) and not call.op.differentiable
    return computes and all(any(x.dtype in FLOATS for x in side) for side in (call.tensors(), results))


class Detaching(Rule):
    """Keeps a composite that has no gradient from gaining one, that of its body, when it is decomposed."""

    def __init__(self, op: Schema):
        super().__init__(op, pd.share_data)

    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        results = current().run(call)
        if stops_gradients(call, results):
            return [pd.share_data(result) for result in results]
        return results


def _compares(call: Call, results: Sequence[Tensor]) -> bool:
    reads_reals = not call.op.has(Generates) and any(x.dtype in FLOATS for x in call.tensors())
    return reads_reals and not any(x.dtype in FLOATS for x in results)


def _need_no_arithmetic_on_infinities(steps: Sequence[Step]) -> None:
    """The parts are proved for reals. An infinite constant or a NaN may still be moved about and compared with.

    Max pooling pads with `-inf`, finds the largest of each window, and gathers it. What is picked so, by indices that
    come from comparing the values, is taken to be finite. The proof lists that among its conditions.
    """
    not_finite: set[Tensor] = set()
    verdicts: set[Tensor] = set()  # conditions and indices that follow from values that may not be finite
    for call, results in steps:
        op = call.op
        takes_one = any(x in not_finite for x in call.tensors())
        numbers = [item for value in call.args.values() for item in _items(value) if isinstance(item, float)]
        takes_a_verdict = any(x in verdicts for x in call.tensors())
        if op.has(ReadsShapeOnly):
            continue
        if not any(x.dtype in FLOATS for x in results):
            if takes_one or takes_a_verdict:
                verdicts.update(results)
        elif op is pd.take_along_axis and takes_a_verdict:
            continue
        elif op.has(Constant) or op.has(MovesData) or op is pd.where:
            if takes_one or not np.isfinite(numbers).all():
                not_finite.update(results)
        elif takes_one:
            raise Undecided(f"{op.name} takes a value that is not finite, and is proved for reals only")


def _is_constant(x: Tensor) -> bool:
    return x.source is not None and x.source.op.has(Constant) and is_static(x.shape)


def _alone(call: Call, wanted: Sequence[str], used: Sequence[bool], facts: Facts) -> Part:
    """The call on new arguments, which have its operands' dims and what is known of those. Constants stay so.

    `used` says which results have a cotangent; one entry stands for all.
    """
    sizes = [dim for value in call.args.values() for dim in _items(value) if isinstance(dim, Expr)]
    dims = [facts.resolve(dim) for dim in (*sizes, *(dim for x in call.tensors() for dim in x.shape))]
    if holds_any_integer(*dims):
        raise Undecided(f"{call.op.name} takes sizes that depend on data")
    # A size that depends on data is, to this op, any size.
    data = sorted(atom.text for atom in atoms_within(*dims) if atom.from_data)
    renaming: dict[str, Dim] = {name: symbol(unique(f"count{n}", symbols(*dims))) for n, name in enumerate(data)}

    def plain(dim: Dim) -> Dim:
        return substitute(facts.resolve(dim), renaming)

    # Operands that are one tensor stay so, since a rule can tell.
    arguments: dict[Tensor, Argument] = {}
    wrt = dict.fromkeys(flatten(call.args[name] for name in wanted))
    for name, value in call.args.items():
        for place, x in enumerate(flatten([value])):
            if type(x) is Tensor and (x in wrt or not _is_constant(x)):
                label = f"{name}{place}" if type(value) is list else name
                arguments.setdefault(x, Argument(label, tuple(map(plain, x.shape)), x.dtype))
    known = symbols(*map(plain, dims))
    requirements = {
        Requirement(plain(a), relation, plain(b)): why for (a, relation, b), why in facts.requirements.items()
    }
    requirements = {r: why for r, why in requirements.items() if not r.proven and symbols(r.left, r.right) <= known}
    hidden = sorted(known - {str(dim) for argument in arguments.values() for dim in argument.shape})
    carrier: list[Argument] = []  # shows the sizes that no operand does
    if hidden:
        carrier.append(Argument("other_sizes", tuple(map(symbol, hidden)), BOOL))

    def rebuilt(value: object, inputs: Mapping[Tensor, Tensor]) -> object:
        if isinstance(value, list | tuple):
            return type(value)(rebuilt(item, inputs) for item in value)
        if type(value) is Tensor and value not in inputs and value.source:
            return current().run(value.source)[0]
        if type(value) is Tensor:
            return inputs[value]
        if not isinstance(value, Expr):
            return value
        return plain(value)

    def program(run: Callable[[Call], Expansion]) -> ModuleOp | None:
        with Tracer(Signature([*arguments.values(), *carrier], dict(requirements))) as tracer:
            inputs = dict(zip(arguments, tracer.inputs, strict=False))
            results = run(Call(call.op, {name: rebuilt(value, inputs) for name, value in call.args.items()}))
            if is_core_form(results):
                return None
            tracer.finish([out for place, out in enumerate(cast(list[Tensor], results)) if used[place % len(used)]])
        return tracer.module

    module = program(lambda call: current().run(call))
    assert module is not None
    return Part(call.op.name, module, [arguments[x].name for x in wrt], lambda: program(call.op.expand))


def _items(value: object) -> Sequence[object]:
    if type(value) is tuple:
        return value
    return [value]
