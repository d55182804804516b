"""Lets a block write its results over its arguments, as an optimizer's step does."""

from collections.abc import Sequence

from ..cpu import Cpu
from ..graph.nodes import Block, Load, Node, Store
from .dependencies import Accesses
from .groups import Group
from .loops import FusedKernel


def donate(block: Block, targets: Sequence[int], cpu: Cpu) -> None:
    """Make each result of a scheduled block replace the argument that `targets` names for it. It then returns nothing.

    A result takes the argument's memory if that has been read for the last time. Otherwise it is copied at the end.
    """
    accesses = Accesses(block.nodes)
    copies: list[Node] = []
    for result, target in zip(block.results, targets, strict=True):
        argument = block.arguments[target]
        written = accesses.writers[result.buffer][0]
        stage = block.nodes[written]
        is_read_as_written = isinstance(stage, FusedKernel) and argument.buffer in stage.overwrites.get(
            result.buffer, ()
        )
        read = max(accesses.readers[argument.buffer], default=-1)
        if read < written or (read == written and is_read_as_written):
            block.aliases[result.buffer] = argument.buffer
        else:
            store = Store(result.shape, result.buffer.dtype, [Load.of(result)], argument, source=stage.source)
            copies.append(FusedKernel(Group.of(store, 0), cpu))
    block.nodes += copies
    block.results = []
