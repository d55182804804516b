"""Stages as steps. Loops and branches become jumps."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from ...dialects.errors import Error
from ..codegen.values import BYTE
from ..graph.nodes import Block, Branch, Cursor, Loop, Node, Product, RegionNode, Tiled
from ..graph.steps import NeedsInterpreter
from ..graph.views import Buffer, View
from ..kernels.launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from ..kernels.products import hoisted_launches
from ..kernels.stages import launches
from ..schedule.loops import FusedKernel
from .arena import whole_lines
from .assembly import Assembler, PlanItem, Planned
from .driver import WIDTH, Op, Register, instruction, write_shared_loop

SHARED_LOOP = Routine(write_shared_loop)
BAND_BYTES = 2**19  # of one matrix of scores
MIN_BAND_ROWS, BAND_UNIT = 96, 48  # each band packs the keys again, which fewer rows would not repay


class Hoisting(NamedTuple):
    """What does not change in a loop, and the steps that run once before it."""

    fixed: Collection[Buffer]
    steps: list[PlanItem]


def steps_of(stages: Sequence[Node], setting: LaunchContext, hoisting: Hoisting | None = None) -> list[PlanItem]:
    steps: list[PlanItem] = []
    for stage in stages:
        if not isinstance(stage, FusedKernel):  # which checks its own accesses
            assert all(view.is_within_buffer(setting.size_of) for view in (*stage.reads, *stage.writes))
        if isinstance(stage, Tiled):
            steps += _tiled(stage, setting)
        elif isinstance(stage, Branch):
            steps.append(_branch(stage, setting))
        elif isinstance(stage, Loop):
            steps += _loop(stage, setting)
        elif hoisting and isinstance(stage, Product) and stage.y.view.buffer in hoisting.fixed:
            once, each_trip = hoisted_launches(stage, setting)
            hoisting.steps.extend(PlanItem.of(stage, launch) for launch in once)
            steps += (PlanItem.of(stage, launch) for launch in each_trip)
        else:
            steps += (PlanItem.of(stage, launch) for launch in launches(stage, setting))
    return steps


def _inner(stage: RegionNode, block: Block, setting: LaunchContext, hoisting: Hoisting | None = None) -> Planned:
    """A block whose sizes do not fit is an error only if it runs."""
    try:
        block.sizing.apply(setting.sizes.symbols)
        steps = steps_of(block.nodes, setting, hoisting)
    except (NeedsInterpreter, Error):
        steps = [PlanItem(stage, (), lambda _: instruction(Op.FAIL), 0)]
    hoisted = {buffer for step in (hoisting.steps if hoisting else ()) for buffer in step.buffers}
    return Planned.of(steps, setting, stage.outer_buffers | hoisted, {})


def _own_memory(blocks: Sequence[Planned]) -> Buffer:
    """Blocks take turns, so they share it."""
    return Buffer(BYTE, max((block.layout.size for block in blocks), default=0))


def _buffers(stage: RegionNode, blocks: Sequence[Planned]) -> dict[Buffer, None]:
    used = [view.buffer for view in (*stage.inputs, *stage.outputs)]
    used += (buffer for block in blocks for buffer in block.outer_buffers)
    moving = set(stage.moving)
    return {buffer: None for buffer in used if buffer not in moving}


def _skip_unless(assembler: Assembler, condition: View, setting: LaunchContext, distance: int) -> list[int]:
    register, start = assembler.locations[condition.buffer]
    return instruction(Op.SKIP_UNLESS_TRUE, register, start + setting.place(condition)[1], distance)


def _branch(stage: Branch, setting: LaunchContext) -> PlanItem:
    blocks = [_inner(stage, block, setting) for block in stage.blocks]
    own = _own_memory(blocks)

    def assemble(assembler: Assembler) -> list[int]:
        yes, no = (block.assemble(assembler, assembler.locations[own]) for block in blocks)
        return _skip_unless(assembler, stage.condition, setting, len(yes) + WIDTH) + yes + _jump(len(no)) + no

    return PlanItem(stage, _buffers(stage, blocks) | {own: None}, assemble, max(block.work for block in blocks))


def _loop(stage: Loop, setting: LaunchContext) -> list[PlanItem]:
    """The weights of its products are packed once, before it."""
    trips = prod(map(setting.size_of, stage.shape))
    changing = {view.buffer for view in stage.outputs}
    hoisting = Hoisting({view.buffer for view in stage.inputs} - changing, [])
    # With no trips, there is no row for the body to read.
    empty = [] if trips else stage.blocks[:1]
    blocks = [_inner(stage, Block([], []) if block in empty else block, setting, hoisting) for block in stage.blocks]
    own = _own_memory(blocks)

    def assemble(assembler: Assembler) -> list[int]:
        counter, end, spare = (assembler.new_register() for _ in range(3))
        start = instruction(Op.SET, counter) + instruction(Op.SET, end, Register.ZERO, trips)
        exchange: list[int] = []
        for carry in stage.carries:
            now = assembler.new_register()
            after = assembler.new_register()
            for register, moving, home in ((now, carry.now, carry.first), (after, carry.next, carry.second)):
                assembler.locations[moving.buffer] = register, 0
                start += instruction(Op.SET, register, *assembler.locations[home.buffer])
            exchange += (
                instruction(Op.SET, spare, now) + instruction(Op.SET, now, after) + instruction(Op.SET, after, spare)
            )
        move = _move_cursors(assembler, stage.cursors, [counter], setting)
        *test, body, finish = (block.assemble(assembler, assembler.locations[own]) for block in blocks)
        body = move + body + exchange
        if stage.goes_on is None:
            return start + _counted(counter, end, body) + finish
        trip = test[0] + _skip_unless(assembler, stage.goes_on, setting, len(body) + WIDTH) + body
        return start + trip + _jump(-len(trip) - WIDTH) + finish

    work = trips * sum(block.work for block in blocks)
    return [*hoisting.steps, PlanItem(stage, _buffers(stage, blocks) | {own: None}, assemble, work)]


def _counted(counter: int, end: int, body: list[int]) -> list[int]:
    """`while counter < end: body; counter += 1`."""
    body = body + instruction(Op.SET, counter, counter, 1)
    return instruction(Op.SKIP_UNLESS_LESS, counter, end, len(body) + WIDTH) + body + _jump(-len(body) - 2 * WIDTH)


def _jump(distance: int) -> list[int]:
    return instruction(Op.SKIP_UNLESS_LESS, Register.ZERO, Register.ZERO, distance)


def _move_cursors(
    assembler: Assembler, cursors: Sequence[Cursor], digits: Sequence[int], setting: LaunchContext
) -> list[int]:
    """`digits` are the registers that hold the trip, along each axis of the loop."""
    words: list[int] = []
    for buffer, places in cursors:
        base, start = assembler.locations[places.buffer]
        register = assembler.new_register()
        assembler.locations[buffer] = register, 0
        words += instruction(Op.SET, register, base, start + setting.place(places)[1])
        for digit, stride in zip(digits, places.strides, strict=True):
            if step := place(buffer, setting.size_of(stride))[1]:
                words += instruction(Op.SET, register, register, 0, digit, step)
    return words


def _tiled(stage: Tiled, setting: LaunchContext) -> list[PlanItem]:
    """The driver loops over the matrices. The bands of one are written out, since their sizes may differ."""
    *batch, rows, columns = map(setting.size_of, stage.shape)
    count = prod(batch)
    if not count:
        return []
    tallest = max(MIN_BAND_ROWS, BAND_BYTES // stage.dtype.itemsize // max(columns, 1))
    height = rounded_up(max(1, -(-rows // max(1, -(-rows // tallest)))), BAND_UNIT)
    is_shared = (
        stage.is_independent and setting.threads > 1 and (count % setting.threads == 0 or count >= 4 * setting.threads)
    )
    inside = setting._replace(threads=1) if is_shared else setting
    bands = [
        _inner(stage, stage.blocks[0], inside.given({stage.first_row: first, stage.rows: min(height, rows - first)}))
        for first in range(0, rows, height)
    ]
    work = count * sum(band.work for band in bands)
    own = _own_memory(bands)

    def loop(assembler: Assembler, arena: tuple[int, int]) -> list[int]:
        digits = [assembler.new_register() for _ in batch]
        body = []
        for axis, digit in enumerate(digits):
            body += instruction(Op.DIGIT, digit, Register.FIRST, prod(batch[axis + 1 :]), batch[axis])
        body += _move_cursors(assembler, stage.cursors, digits, setting)
        for band in bands:
            body += band.assemble(assembler, arena)
        return _counted(Register.FIRST, Register.END, body)

    def alone(assembler: Assembler) -> list[int]:
        start = instruction(Op.SET, Register.FIRST) + instruction(Op.SET, Register.END, Register.ZERO, count)
        return start + loop(assembler, assembler.locations[own])

    def shared(assembler: Assembler) -> list[int]:
        scratch = assembler.scratch
        assembler.scratch = 0
        words = loop(assembler, (Register.OWN, 0)) + instruction(Op.END)
        own_start = whole_lines(8 * assembler.registers)
        rest = own_start + whole_lines(setting.size_of(own.size))
        tables = [[*trips, assembler.registers, own_start, rest] for trips in setting.ranges(count, work)]
        parts = [KernelArgs([], [len(words) + WIDTH + i * (len(table) + 1), *table]) for i, table in enumerate(tables)]
        launch = Launch(SHARED_LOOP, parts, work, max(scratch, rest + assembler.scratch))
        return _jump(len(words)) + words + assembler.launch(launch)

    buffers = _buffers(stage, bands)
    return [
        PlanItem(stage, buffers, shared, work) if is_shared else PlanItem(stage, buffers | {own: None}, alone, work)
    ]
