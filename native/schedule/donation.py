"""Lets a block write its results over its arguments, as an optimizer's step does."""

from collections.abc import Sequence

from ..cpu import Cpu
from ..graph.nodes import Block, Load, Node, Store
from ..graph.views import Buffer
from .groups import Group
from .loops import FusedKernel


def donate(block: Block, targets: Sequence[int], cpu: Cpu) -> None:
    """Make each result of a scheduled block replace the argument that `targets` names for it. It then returns nothing.

    A result takes the argument's memory if that has been read for the last time. Otherwise it is copied at the end.
    """
    last_read: dict[Buffer, int] = {}
    first_written: dict[Buffer, int] = {}
    for time, stage in enumerate(block.nodes):
        last_read.update((view.buffer, time) for view in stage.reads)
        for view in stage.writes:
            first_written.setdefault(view.buffer, time)

    copies: list[Node] = []
    for result, target in zip(block.results, targets, strict=True):
        argument = block.arguments[target]
        written = first_written[result.buffer]
        stage = block.nodes[written]
        is_read_as_written = isinstance(stage, FusedKernel) and argument.buffer in stage.overwrites.get(
            result.buffer, ()
        )
        read = last_read.get(argument.buffer, -1)
        if read < written or (read == written and is_read_as_written):
            block.aliases[result.buffer] = argument.buffer
        else:
            store = Store(result.shape, result.buffer.dtype, [Load.of(result)], argument, source=stage.source)
            copies.append(FusedKernel(Group.of(store, 0), cpu))
    block.nodes += copies
    block.results = []
