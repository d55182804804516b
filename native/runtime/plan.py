"""A stretch of stages at one set of sizes. Making a plan is arithmetic on sizes, and compiles nothing."""

import ctypes
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...dialects.collector import no_garbage_collection
from ...dialects.core.dtypes import Array, DType
from ...dialects.errors import need
from ...dialects.shapes.dims import Dim, Shape
from ...lowering.analysis.placement import aligned
from ..cpu import Cpu
from ..graph.nodes import HostStage, Node
from ..graph.steps import NeedsInterpreter, Sizing
from ..graph.views import POSITIONS, Buffer, View
from ..kernels.launch import LaunchContext, Routine
from .arena import MAX_BYTES, Arenas
from .assembly import Assembler, Planned
from .control import plan_items
from .driver import WIDTH, Op, Register, Status, instruction, write_driver
from .results import ArrayType, ResultPool
from .threads import idle_team

DRIVER = Routine(write_driver)
FUEL = 2**29  # cycles of work between chances for Ctrl-C
# A register is given the address of an array object, and the plan's first words fetch its data, as `PyArray_DATA`
# does. That is many times faster than `array.ctypes.data`.
_DATA_OFFSET = object.__basicsize__
_Driver = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 4)


class Segment(NamedTuple):
    """The stages between two things that Python does.

    The buffers that it shares with the rest of the call are arrays of their own.
    """

    sizing: Sizing
    stages: Sequence[Node]
    given: Sequence[Buffer]
    made: Mapping[Buffer, Shape]  # each with the shape of its array
    host_stage: HostStage | None  # which follows it
    dead: Sequence[Buffer]  # once that has run
    aliases: Mapping[Buffer, Buffer]  # buffers that lie in the memory of given ones


class _Layout(NamedTuple):
    """A view at known sizes, in bytes."""

    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]

    @staticmethod
    def of(view: View, size_of: Callable[[Dim], int]) -> "_Layout":
        itemsize = view.buffer.dtype.itemsize
        strides = tuple(size_of(stride) * itemsize for stride in view.strides)
        return _Layout(tuple(map(size_of, view.shape)), size_of(view.offset) * itemsize, strides)


class Plan:
    """The words that the driver runs for a segment, and the memory that they need."""

    @no_garbage_collection()
    def __init__(
        self, segment: Segment, sizes: Mapping[str, int], cpu: Cpu, threads: int, addresses: Mapping[str | Routine, int]
    ):
        context = LaunchContext(segment.sizing.apply(sizes), cpu, threads)
        self.sizes = dict(context.sizes.symbols)
        self.size_of = context.size_of
        self.host_stage = segment.host_stage
        size_of = context.size_of
        made = {buffer: size_of(buffer.size) * buffer.dtype.itemsize for buffer in segment.made}
        need(sum(made.values()) < MAX_BYTES, f"out of memory: the results take {sum(made.values())} bytes")
        self.results = [ArrayType(tuple(map(size_of, shape)), b.dtype, made[b]) for b, shape in segment.made.items()]
        self.planned = Planned.of(
            plan_items(segment.stages, context), context, {*segment.given, *segment.aliases}, made
        )
        constants = {
            b: self._contents(b.contents, b.dtype) for b in self.planned.outer_buffers if b.contents is not None
        }
        self.constants = list(constants.values())
        memories = [*segment.given, *made, *constants]
        assembler = Assembler(addresses, Register.ARENA + 1 + len(memories))
        assembler.locations = {buffer: (register, 0) for register, buffer in enumerate(memories, Register.ARENA + 1)}
        assembler.locations.update((buffer, assembler.locations[home]) for buffer, home in segment.aliases.items())
        assembler.locations[POSITIONS] = Register.ZERO, 0
        words = [
            word
            for r in range(Register.ARENA + 1, assembler.registers)
            for word in instruction(Op.LOAD, r, r, _DATA_OFFSET)
        ]
        self.starts: list[int] = []  # of each item's words
        for item_words in self.planned.assemble_each(assembler, (Register.ARENA, 0)):
            self.starts.append(len(words))
            words += item_words
        self.given = len(segment.given)
        self.registers = assembler.registers
        self.threads = assembler.threads
        self.scratch = aligned(assembler.scratch)
        self.arena_bytes = self.planned.layout.size + self.threads * self.scratch
        try:
            self.words = array("q", words + instruction(Op.END))
        except OverflowError:
            raise MemoryError(f"the call needs {self.arena_bytes} bytes") from None
        self.driver = _Driver(addresses[DRIVER])
        self._layouts: dict[View, _Layout] = {}

    @property
    def body(self) -> "array[int]":
        """Its words, without those that fetch its arrays' addresses, and without the end."""
        return self.words[self.starts[0] : -WIDTH]

    def _contents(self, contents: Array, dtype: DType) -> Array:
        if contents.dtype == object:
            contents = np.array(list(map(self.size_of, contents.flat)), np.int64)
        return np.ascontiguousarray(contents, dtype)

    def as_array(self, view: View, memory: Array) -> Array:
        """What a view shows of its buffer's array, at this plan's sizes."""
        if (layout := self._layouts.get(view)) is None:
            layout = self._layouts[view] = _Layout.of(view, self.size_of)
        shape, offset, strides = layout
        if 0 in shape:  # where an empty view starts means nothing, and may be outside its buffer
            return np.empty(shape, view.buffer.dtype)
        if (shape, strides, view.buffer.dtype) == (memory.shape, memory.strides, memory.dtype):
            return memory
        return np.ndarray(shape, view.buffer.dtype, memory.reshape(-1).view(np.uint8), offset, strides)

    def run(
        self, arenas: Arenas, pool: ResultPool, given: Sequence[Array], pauses: "Pauses | None" = None
    ) -> list[Array]:
        """Run it, and return the arrays that it makes. `pauses` is told of the end of each item."""
        results = pool.take(self.results)
        arena = arenas.take(self.arena_bytes)
        registers = array("q", [*_FIXED_REGISTERS, arena.address, *map(id, (*given, *results, *self.constants))])
        registers.frombytes(bytes(8 * (self.registers - len(registers))))
        if self.threads == 1:
            status = self._drive(registers, 0, pauses)
        else:
            with idle_team() as team:
                status = self._drive(registers, team, pauses)
        arenas.give_back(arena, self.arena_bytes)
        if status:
            raise NeedsInterpreter
        return results

    def _drive(self, registers: "array[int]", team: int, pauses: "Pauses | None") -> int:
        if not pauses:
            return self._drive_to_end(self.words, registers, team)
        words = self.words[:]  # in which each item in turn is made the last
        pauses(self, None)
        for index, end in enumerate([*self.starts, len(words) - WIDTH][1:]):
            words[end] = Op.END
            if status := self._drive_to_end(words, registers, team):
                return status
            pauses(self, index)
            words[end] = self.words[end]
            registers[Register.RESUME] = end
        return Status.DONE

    def _drive_to_end(self, words: "array[int]", registers: "array[int]", team: int) -> int:
        memory = words.buffer_info()[0], registers.buffer_info()[0], team, self.planned.layout.size, self.scratch
        while (status := self.driver(*memory, self.threads, FUEL)) == _PAUSED:
            pass  # Python has had its chance to see Ctrl-C
        return status


Pauses = Callable[[Plan, int | None], None]
_FIXED_REGISTERS = (0,) * Register.ARENA
_PAUSED = int(Status.PAUSED)
