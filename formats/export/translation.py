"""The walk over a block that the Paddle and ONNX writers share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from xdsl.ir import Block, SSAValue

from ...dialects.core.schema import Arguments
from ...dialects.ir.operation import PdOperation

V = TypeVar("V")  # a value of the other format


def translate(block: Block, arguments: Sequence[V], write: Callable[[PdOperation, Arguments], Sequence[V]]) -> list[V]:
    """Has `write` give the results of each op in turn, and returns what the block's terminator takes.

    `write` receives every parameter of the op by name, with the other format's values in place of the operands.
    """
    values: dict[SSAValue, V] = dict(zip(block.args, arguments, strict=True))

    def translated(given: object) -> object:
        if isinstance(given, list):
            return [values[value] for value in given]
        if not isinstance(given, SSAValue):
            return given
        return values[given]

    *operations, terminator = block.ops
    for op in operations:
        assert isinstance(op, PdOperation)
        given = op.arguments()
        args = {param.name: translated(given.get(param.name, param.default)) for param in op.SCHEMA.params}
        values.update(zip(op.results, write(op, args), strict=True))
    return [values[value] for value in terminator.operands]
