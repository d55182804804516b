"""The one walk over a block. What it does is up to the current context: analyse, rewrite, copy, convert or run."""

from collections.abc import Sequence

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Block, SSAValue

from ..core.context import current
from ..core.tensor import Tensor
from ..errors import Error, OpError
from .foreign import Foreign
from .locations import line_prefix
from .operation import PdOperation


def replay(block: Block, inputs: Sequence[Tensor], values: dict[SSAValue, Tensor] | None = None) -> list[Tensor]:
    """Call the block's ops on `inputs`, in order, and return what its terminator takes.

    `values` gives the tensors for the outer values that the block uses, and receives those for its own.
    """
    context = current()
    tensors = {} if values is None else values
    tensors.update(zip(block.args, inputs, strict=True))

    def tensor_of(value: SSAValue) -> Tensor:
        if value not in tensors:
            raise Error("a value is used before it is defined")
        return tensors[value]

    *operations, terminator = block.ops
    for operation in operations:
        try:
            context.reach(operation)
            call = (operation if isinstance(operation, PdOperation) else Foreign(operation)).as_call(tensor_of)
            results = context.run(call)
            if len(results) != len(operation.results):
                raise OpError(str(call), f"it has {len(results)} results, and {len(operation.results)} are declared")
        except OpError as error:
            if isinstance(operation.location, FileLineColLoc):
                raise OpError(line_prefix(operation) + error.where, error.reason) from error.__cause__
            raise
        tensors.update(zip(operation.results, results, strict=True))
    context.reach(terminator)
    return list(map(tensor_of, terminator.operands))
