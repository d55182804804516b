"""Stages at known sizes, as the driver's words. Memory is laid out from the inside out, and then words are written."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from ..graph.nodes import Node
from ..graph.views import Buffer
from ..kernels.launch import KernelArgs, Launch, LaunchContext, Routine
from .arena import Layout, lay_out
from .driver import Op, instruction

Location = tuple[int, int]  # a register, and an offset in bytes
LAUNCH_WORK = 400  # cycles that even the smallest launch takes, with the divisions and calls that set it up


class Assembler:
    """What the words of one plan are written with."""

    def __init__(self, addresses: Mapping[str | Routine, int], registers: int):
        self.addresses = addresses
        self.registers = registers
        self.locations: dict[Buffer, Location] = {}
        self.scratch = 0
        self.threads = 1

    def new_register(self) -> int:
        self.registers += 1
        return self.registers - 1

    def launch(self, launch: Launch) -> list[int]:
        self.scratch = max(self.scratch, launch.scratch)
        self.threads = max(self.threads, len(launch.parts))
        tables: list[int] = []
        callees = [self.addresses[callee] for callee in launch.callees]
        for args in launch.parts:
            tables += self._table(args, callees)
        count = len(launch.parts)
        address = self.addresses[launch.function]
        return instruction(Op.LAUNCH, address, count, len(tables) // count, launch.work + LAUNCH_WORK) + tables

    def _table(self, args: KernelArgs, callees: Sequence[int]) -> list[int]:
        words: list[int] = []
        for buffer, offset in args.operands:
            register, start = self.locations[buffer]
            words += register, start + offset
        words += callees
        words += args.numbers
        for inner in args.inner:
            words += self._table(inner, ())
        return words


class PlanItem(NamedTuple):
    """A launch, a loop or a branch."""

    stage: Node
    buffers: Collection[Buffer]
    assemble: Callable[[Assembler], list[int]]
    work: int
    overwrites: Mapping[Buffer, Sequence[Buffer]] = {}

    @staticmethod
    def of(stage: Node, launch: Launch) -> "PlanItem":
        buffers = {buffer: None for args in launch.parts for buffer in args.buffers()}
        return PlanItem(stage, buffers, lambda assembler: assembler.launch(launch), launch.work, launch.overwrites)


class Planned(NamedTuple):
    """A block, with its own buffers laid out."""

    items: Sequence[PlanItem]
    layout: Layout

    @staticmethod
    def of(
        items: Sequence[PlanItem], context: LaunchContext, outer: Collection[Buffer], results: Mapping[Buffer, int]
    ) -> "Planned":
        sizes = {
            buffer: context.size_of(buffer.size) * buffer.dtype.itemsize
            for item in items
            for buffer in item.buffers
            if not (buffer in outer or buffer in results or buffer.is_positions or buffer.contents is not None)
        }
        return Planned(items, lay_out(items, sizes, results))

    @property
    def work(self) -> int:
        return sum(item.work for item in self.items)

    @property
    def outer_buffers(self) -> list[Buffer]:
        return [buffer for item in self.items for buffer in item.buffers if buffer not in self.layout.places]

    def assemble_each(self, assembler: Assembler, arena: Location) -> list[list[int]]:
        for buffer, (owner, span) in self.layout.places.items():
            register, start = arena
            if owner is not None:
                register, start = assembler.locations[owner]
            assembler.locations[buffer] = register, start + span.start
        return [item.assemble(assembler) for item in self.items]

    def assemble(self, assembler: Assembler, arena: Location) -> list[int]:
        return [word for words in self.assemble_each(assembler, arena) for word in words]
