"""Writes the ops of a block as Paddle's. Most keep our name and parameters; `WRITERS` has those that do not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from xdsl.ir import Block

from ....dialects.core.dtypes import DeclaredType, read_type
from ....dialects.core.grad_op import GradOp
from ....dialects.core.schema import Arguments, Schema
from ....dialects.core.table import OpFunction, OpTable
from ....dialects.ir.operation import PdOperation
from ...export.translation import translate
from ..records import Result
from .recorder import Recorder

# Each returns the op's results. It may also ask for the `writer`, the `types` of the results, and `as_ours`.
WRITERS = OpTable(OpFunction, extras=["writer", "types", "as_ours"])
writes = WRITERS.register


class PaddleWriter(Recorder):
    def block(self, block: Block, arguments: Sequence[Result]) -> list[Result]:
        """Add the records of a block, and return what its terminator takes."""
        return translate(block, arguments, self._op)

    def _op(self, operation: PdOperation, args: Arguments) -> list[Result]:
        op = operation.SCHEMA
        types = list(map(read_type, operation.result_types))
        as_ours = AsOurs(self, op, args, types)
        if op in WRITERS:
            return WRITERS[op](args, writer=self, types=types, as_ours=as_ours)
        return as_ours()


@dataclass(frozen=True)
class AsOurs:
    """Writes one op with our own name and parameters. `as_ours(without=["dtype"], stable=True)` makes two changes."""

    writer: PaddleWriter
    op: Schema
    args: Arguments
    types: list[DeclaredType]

    def __call__(self, without: Collection[str] = (), **changes: object) -> list[Result]:
        args = {name: value for name, value in self.args.items() if name not in without}
        args |= {name: self.writer.combine(value) for name, value in args.items() if isinstance(value, list)}
        args |= changes
        slots: list[DeclaredType | None] = list(self.types)
        if isinstance(self.op, GradOp):  # Paddle's has a result for every operand
            del args["x_dtype"]
            if (wrt := args.pop("wrt")) is not None:
                slots = [self.types[wrt.index(name)] if name in wrt else None for name in self.op.operands]
        operands = [value for name, value in args.items() if _is_operand(name, value)]
        attributes = {name: value for name, value in args.items() if not _is_operand(name, value)}
        results = self.writer.add(self.op.name.removeprefix("pd."), operands, slots, attributes)
        return [result for result in results if not result.omitted]


def _is_operand(name: str, value: object) -> bool:
    return isinstance(value, Result) or (value is None and name != "dtype")
