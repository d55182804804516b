"""The one walk over a block. What it does is up to the current handler: analyse, rewrite, copy, convert or run."""

from collections.abc import Callable, Sequence
from functools import cached_property

from xdsl.dialects.builtin import FileLineColLoc
from xdsl.ir import Block, Region, SSAValue

from ..core.dtypes import DeclaredType, describe, read_type
from ..core.handler import current
from ..core.params import Body
from ..core.schema import Call
from ..core.tensor import Tensor
from ..errors import Error, OpError, need
from .bodies import terminator_for
from .foreign import Foreign
from .locations import line_prefix


class HasCall:
    """An operation that stands for a call of one of our ops."""

    def as_call(self, tensor_of: Callable[[SSAValue], Tensor]) -> Call:
        raise NotImplementedError


class BlockBody(Body):
    def __init__(self, name: str, region: Region):
        self.name = name
        self.region = region
        ending = terminator_for(name)
        is_whole = len(region.blocks) == 1 and isinstance(region.block.last_op, ending)
        need(is_whole, f"{name} must be one block that ends in {ending.name}")

    @cached_property
    def argument_types(self) -> list[DeclaredType]:
        return [read_type(value.type) for value in self.region.block.args]

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        declared = self.argument_types
        if len(inputs) != len(declared) or not all(map(_fits, inputs, declared)):
            takes = ", ".join(describe(*type) for type in declared)
            raise Error(f"{self.name} takes ({takes}), and is given ({', '.join(map(str, inputs))})")
        return replay(self.region.block, inputs)


def _fits(x: Tensor, declared: DeclaredType) -> bool:
    """A handler that computes more precisely than the types say is at liberty to."""
    sizes, dtype = declared
    return x.ndim == len(sizes) and (x.dtype == dtype or not current().keeps_types)


def replay(block: Block, inputs: Sequence[Tensor], values: dict[SSAValue, Tensor] | None = None) -> list[Tensor]:
    """Call the block's ops on `inputs`, in order, and return what its terminator takes.

    `values` gives the tensors for the outer values that the block uses, and receives those for its own.
    """
    handler = current()
    tensors = {} if values is None else values
    tensors.update(zip(block.args, inputs, strict=True))

    def tensor_of(value: SSAValue) -> Tensor:
        if value not in tensors:
            raise Error("a value is used before it is defined")
        return tensors[value]

    *operations, terminator = block.ops
    for operation in operations:
        try:
            handler.reach(operation)
            if isinstance(operation, HasCall):
                call = operation.as_call(tensor_of)
            else:
                call = Foreign(operation).as_call(tensor_of)
            results = handler.run(call)
            if len(results) != len(operation.results):
                raise OpError(str(call), f"it has {len(results)} results, and {len(operation.results)} are declared")
        except OpError as error:
            if isinstance(operation.location, FileLineColLoc) and not error.where.startswith("line "):
                raise OpError(line_prefix(operation) + error.where, error.reason) from error.__cause__
            raise
        tensors.update(zip(operation.results, results, strict=True))
    handler.reach(terminator)
    return list(map(tensor_of, terminator.operands))
