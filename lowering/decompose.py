"""Decomposition: a forward op becomes its body, and a grad op its rule, until only primitives are left."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import NameLoc, NoneAttr, StringAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ..dialects import pd
from ..dialects.context import Context
from ..dialects.errors import need, suggest
from ..dialects.grad_op import GradOp
from ..dialects.irdl import PdOperation
from ..dialects.schema import Call, Op
from ..dialects.tensor import Tensor
from .rule import Rule
from .rules import RULES
from .simplify import Simplifier


class Decomposer(Simplifier):
    def __init__(
        self, func: FuncOp, *, keep: Callable[[Op[Any]], bool], rules: Sequence[Rule] = (), no_broadcast: bool = False
    ):
        super().__init__(func, no_broadcast=no_broadcast)
        self.keep = keep
        self.given = {rule.op: rule for rule in rules}
        for rule in rules:
            need(self.given[rule.op] is rule, f"rules holds two rules for {rule.op}: {rule} and {self.given[rule.op]}")
        self.trail: list[list[SSAValue]] = []

    def visit(self, op: PdOperation) -> list[Tensor]:
        # The location tells which op each primitive came from.
        if not op.SCHEMA.primitive:
            self.location = NameLoc(StringAttr(f"{op.name}#{len(self.trail)}"), NoneAttr())
        else:
            self.location = op.location
        results = super().visit(op)
        self.trail.append([result.value for result in results])
        return results

    def emit(self, call: Call) -> list[Tensor]:
        op = call.op
        if op.primitive or self.keep(op):
            return super().emit(call)
        if not isinstance(op, GradOp):
            return Context.emit(self, call)
        primals = op.primals(call)
        in_core_form = op.check(call, primals)
        grads = None
        if in_core_form and op in self.given:
            rule = self.given.pop(op)  # so that inside it, its own grad op means our rule
            grads = rule.apply(call, primals)
            self.given[op] = rule
        if grads is None and in_core_form and op in RULES:
            grads = RULES[op].apply(call, primals)
        return op.derive(call) if grads is None else grads


def decompose(
    func: FuncOp, keep: Sequence[str] = (), rules: Sequence[Rule] = (), *, no_broadcast: bool = False
) -> list[list[SSAValue]]:
    """`keep` names ops to leave whole, with their grad ops. Returns the values that stand for each op's results."""
    present = {op.name for op in func.body.ops}
    known = pd.with_grad_ops(pd.OPS.values()).keys() | present if keep else present
    kept: set[str] = set()
    for name in keep:
        full_name = name if name in known else f"pd.{name.removeprefix('pd_op.')}"
        need(full_name in known, f"keep: there is no op {name!r}; {suggest(full_name, sorted(known))}")
        kept |= {full_name, f"{full_name}_grad"}
    decomposer = Decomposer(func, keep=lambda op: op.name in kept, rules=rules, no_broadcast=no_broadcast)
    decomposer.sweep()
    return decomposer.trail
