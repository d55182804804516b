"""Chooses the rule for a call: one that was given, or else ours, or else the derivative of the forward body."""

from collections.abc import Iterable

from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.tensor import Tensor
from ...dialects.errors import need
from .gradients import RULES
from .rule import Rule


class Rulebook:
    def __init__(self, rules: Iterable[Rule] = ()):
        listed = list(rules)
        self.given = {rule.op: rule for rule in listed}
        self.running: set[Schema] = set()
        for rule in listed:
            need(self.given[rule.op] is rule, f"rules holds two rules for {rule.op}: {rule} and {self.given[rule.op]}")

    def apply_given(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        """While a rule runs it is out of the book, so that inside it, its own op means what it would without it."""
        if (rule := self.given.pop(call.op, None)) is None:
            return None
        self.running.add(call.op)
        try:
            return rule.apply(call, types)
        finally:
            self.running.remove(call.op)
            self.given[call.op] = rule

    def gradients(self, op: GradOp, call: Call) -> list[Tensor]:
        """The results of a grad op, in terms of other ops. Rules are for the core form of the forward op."""
        primals = op.primals(call)
        if op.check(call, primals):
            if (grads := self.apply_given(call, [])) is not None:
                return grads
            if op in RULES and (grads := RULES[op].gradients(call, primals)) is not None:
                return grads
        return op.derive(call)
