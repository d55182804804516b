"""Pairs of ops that are better as one composite, for a target that keeps that composite whole."""

from collections.abc import Callable

from ...dialects import pd
from ...dialects.core.schema import Call, Schema
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor

# `made_by(op, x)` is the call of the composite `op` that gave `x`, or None. `may_emit(op)` asks the target.
RECOMBINATIONS = OpTable(OpFunction, extras=["made_by", "may_emit"])


@RECOMBINATIONS.register(pd.exp)
def _exp(x: Tensor, made_by: Callable[[Schema, Tensor], Call | None], may_emit: Callable[[Schema], bool]) -> Tensor:
    """A cross-entropy and its gradient write `softmax` as `exp(log_softmax(x))`, to be stable."""
    source = made_by(pd.log_softmax, x)
    if source is None or not may_emit(pd.softmax):
        return NotImplemented
    return pd.softmax(**source.args)
