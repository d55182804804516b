"""How an expansion is declared, and how it asks what the target has."""

from collections.abc import Callable
from typing import Protocol, cast

from ....dialects.core.dtypes import FLOAT64, FLOATS, widened
from ....dialects.core.handler import ResultType, current
from ....dialects.core.schema import Call, Schema, widen
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.core.traits import Generates, KeepsHalves
from ...rules.rule import ForwardRule
from ..target import Target


class ExpansionRule(ForwardRule):
    """As in the op itself, halves are computed in float32 and rounded once.

    One that is declared with `keeps_slopes=False` has the op's values, but not its derivatives everywhere.
    """

    def __init__(self, op: Schema, function: Callable[..., object], keeps_slopes: bool = True):
        super().__init__(op, function)
        self.keeps_slopes = keeps_slopes

    def apply(self, call: Call, types: list[ResultType]) -> list[Tensor] | None:
        if self.op.has(KeepsHalves) or self.op.has(Generates):
            return super().apply(call, types)
        results = super().apply(call.mapped(widen), [typed._replace(dtype=widened(typed.dtype)) for typed in types])
        return results and [result.astype(typed.dtype) for result, typed in zip(results, types, strict=True)]


EXPANSIONS = OpTable(ExpansionRule)
expands = EXPANSIONS.register


class _Targeted(Protocol):
    target: Target


def current_target() -> Target:
    return cast(_Targeted, current()).target


def offered(*ops: Schema) -> bool:
    """Whether the target has one of these itself. Two ops that can stand for each other ask before they try."""
    return any(map(current_target().allows, ops))


def precisely(x: Tensor) -> Tensor:
    """Floats in float64, where the target has it."""
    if x.dtype in FLOATS and current_target().has(FLOAT64):
        return x.astype(FLOAT64)
    return x
