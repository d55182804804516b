"""A run that notes which bodies of branches and loops it enters, and how near it comes to the others."""

from collections.abc import Sequence
from math import inf

import numpy as np
from xdsl.ir import Block, Operation

from ...dialects import pd
from ...dialects.core.control import bodies_of
from ...dialects.core.dtypes import BOOL, FLOATS, Array
from ...dialects.core.handler import ResultType
from ...dialects.core.params import INDICES
from ...dialects.core.schema import Call
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies, MovesData
from ...dialects.errors import Error, need
from ...dialects.ir.bodies import ConditionOp
from ...dialects.ir.replay import BlockBody, replay
from ...dialects.pd.control import IF, WHILE
from ...interp.eager import Eager
from .runner import Runner

MAX_TRIPS = 2000  # of all the `while` loops of a run, since at the values that are tried one might never end
FAR = 1e30  # the margin of a condition that no small change can turn
TIE = 1e-30  # that of one which any change might turn


class Probe(Eager):
    """Runs a program of primitives. Beside each condition it computes a *margin*, which is positive where that holds.

    At `x = 3`, the margin of `x > 10` is -7, and that of `x > 10 or x == 1` is -2. A branch on the latter is then at a
    *distance* of 2 from its true side. Search-based testing calls this the branch distance.
    """

    def __init__(self) -> None:
        super().__init__()
        self.entered: set[Block | None] = set()
        self.distances: dict[Block, float] = {}  # the least for each body, over the times that its op was run
        self.margins: dict[Tensor, Array] = {}
        self.ops_run = 0
        self.trips = 0
        self.is_valid = False  # whether the run came to its end
        self.is_finite = False  # and whether all its results are

    def observe(self, program: Runner, inputs: Sequence[Array]) -> None:
        try:
            arrays = program.checker(inputs, program.parameters)[0]
            with self, np.errstate(all="ignore"):
                results = replay(program.func.body.block, list(map(self.wrap, arrays)))
        except Error:
            return
        finally:
            self.margins.clear()
        self.is_valid = True
        self.is_finite = all(np.isfinite(result.value).all() for result in results)

    def reach(self, operation: Operation) -> None:
        self.entered.add(operation.parent)
        self.ops_run += 1
        self.trips += isinstance(operation, ConditionOp)
        need(self.trips <= MAX_TRIPS, f"its loops take more than {MAX_TRIPS} trips")

    def emit(self, call: Call) -> list[Tensor]:
        if call.op.has(HasBodies):
            bodies = bodies_of(call)
            if call.op is IF:
                self._note(bodies["if_true"], -self.margin(call.args["condition"]))
                self._note(bodies["if_false"], self.margin(call.args["condition"]))
            elif call.op is WHILE:
                (verdict,) = bodies["test"]([*call.args["carried"], *call.args["captured"]])
                self._note(bodies["body"], -self.margin(verdict))
        return super().emit(call)

    def _note(self, body: object, distance: Array) -> None:
        assert isinstance(body, BlockBody)
        block = body.region.block
        self.distances[block] = min(float(distance), self.distances.get(block, inf))

    def margin(self, x: Tensor) -> Array:
        if x in self.margins:
            return self.margins[x]
        return np.where(x.value, FAR, -FAR)

    def primitive(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        results = super().primitive(call, types)
        out = results[0]
        is_condition = out.dtype == BOOL or (out.dtype == "uint8" and any(x in self.margins for x in call.tensors()))
        if is_condition and (gap := self._gap(call)) is not None:
            size = np.clip(np.nan_to_num(np.abs(gap), nan=FAR), TIE, FAR)
            self.margins[out] = np.where(out.value, size, -size)
        return results

    def _gap(self, call: Call) -> Array | None:
        """Compute the margin of a primitive's result, up to its sign."""
        if call.op in _GAPS:
            return _GAPS[call.op](call.args, probe=self)
        takes_indices = any(param.kind is INDICES for param in call.op.params)
        if (call.op.has(MovesData) or call.op is pd.max) and not takes_indices:
            return self.run(call.mapped(lambda x: self.wrap(self.margin(x))))[0].value
        return None


_GAPS = OpTable(OpFunction, extras=["probe"])


@_GAPS.register(pd.less_than, pd.less_equal, pd.equal)
def _comparison(x: Tensor, y: Tensor, probe: Probe) -> Array:
    if x.dtype == BOOL:
        return np.minimum(np.abs(probe.margin(x)), np.abs(probe.margin(y)))
    return x.value.astype(float) - y.value.astype(float)


@_GAPS.register(pd.cast)
def _cast(x: Tensor, probe: Probe) -> Array:
    if x.dtype in FLOATS or (x.dtype != BOOL and x not in probe.margins):
        return x.value.astype(float)
    return probe.margin(x)


@_GAPS.register(pd.where)
def _where(condition: Tensor, x: Tensor, y: Tensor, probe: Probe) -> Array:
    chosen = probe.margin(condition)
    return np.maximum(_both(chosen, probe.margin(x)), _both(-chosen, probe.margin(y)))


def _both(first: Array, second: Array) -> Array:
    """Give the margin of `and`. If both fail their distances add, so that progress on either one shows."""
    return np.where((first < 0) & (second < 0), first + second, np.minimum(first, second))
