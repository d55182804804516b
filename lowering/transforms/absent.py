"""A gradient program for calls in which some cotangents are absent.

An absent cotangent is not a zero, since `0 * inf` is NaN. In `dx = g0 * cos(x) + g1 / (2 * sqrt(x))` without `g1`, the
second term depends on no other cotangent. A gradient is linear in its cotangents, so that whole term is replaced by
zeros, and is never computed. This holds before and after decomposition alike.
"""

from collections.abc import Callable, Collection

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects.core.control import ControlGradOp, ControlOp
from ...dialects.core.dtypes import FLOATS, read_type
from ...dialects.core.grad_op import GradOp
from ...dialects.core.handler import ForwardingHandler, Handler, current
from ...dialects.core.schema import Arguments, Call
from ...dialects.core.tape import zeros_like
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import ReadsShapeOnly
from ...dialects.ir.emitter import map_bodies
from ...dialects.ir.functions import FunctionEditor
from ...dialects.ir.operation import PdOperation
from ..analysis.dependence import dependence

_ABSENT = 0b01
_PRESENT = 0b10


def drop_absent(func: FuncOp, absent: Collection[int]) -> None:
    """Remove what only the cotangents at these positions reach. The arguments stay, and are then given zeros."""
    with FunctionEditor(func) as editor:
        sources: dict[SSAValue, int] = {}
        for position, argument in enumerate(editor.signature.arguments):
            if argument.role == "cotangent":
                sources[func.args[position]] = _ABSENT if position in absent else _PRESENT
        bits = dependence(func.body.block, sources, lambda op, _: not op.has_trait(ReadsShapeOnly))
        unreached = {value for value, reach in bits.items() if reach == _ABSENT and read_type(value.type)[1] in FLOATS}
        last = {value for value in unreached if any(_is_kept(use.operation, bits) for use in value.uses)}
        # Zeros may take their shape from the value that they replace, so that must not be the old operation's.
        editor.emitter.keeps_unchanged = False
        with _Zeroing(editor.emitter, last):
            outputs = editor.emitter.rewrite(editor.inputs)
        editor.finish(outputs)


def _is_kept(user: Operation, bits: dict[SSAValue, int]) -> bool:
    """Whether an op is a terminator, or has a result that a present cotangent reaches."""
    return not user.results or any(bits.get(result, 0) & _PRESENT for result in user.results)


class _Zeroing(ForwardingHandler):
    """Replaces the values in `zeros` as they are made, and leaves them out of the grad ops that can do without."""

    def __init__(self, inner: Handler, zeros: Collection[SSAValue]):
        super().__init__(inner)
        self.zeros = zeros
        self.operation: Operation | None = None

    def reach(self, operation: Operation) -> None:
        self.operation = operation
        super().reach(operation)

    def run(self, call: Call, how: Callable[[Call], list[Tensor]] | None = None) -> list[Tensor]:
        operation = self.operation
        assert isinstance(operation, PdOperation)
        with self.inner:
            if isinstance(call.op, ControlOp):
                call = map_bodies(call, lambda: _Zeroing(current(), self.zeros))
            elif isinstance(call.op, GradOp):
                call = self._without_zeros(call.op, call, operation.arguments())
            results = self.inner.run(call)
            return [
                zeros_like(x) if value in self.zeros else x for x, value in zip(results, operation.results, strict=True)
            ]

    def _without_zeros(self, op: GradOp, call: Call, values: Arguments) -> Call:
        if isinstance(op, ControlGradOp):
            kept = [place for place, g in enumerate(values["g"]) if g not in self.zeros]
            changes = {
                "g": [call.args["g"][place] for place in kept],
                "of": tuple(call.args["of"][place] for place in kept),
            }
        elif len(op.cotangents) > 1:
            changes = {name: None for name in op.cotangents if values.get(name) in self.zeros}
            kept = [name for name in op.cotangents if name in values and name not in changes]
        else:
            return call
        return Call(op, call.args | changes) if kept else call
