"""Turns stages into the items of a plan. Loops and branches become jumps."""

from collections import Counter
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from ...dialects.errors import Error
from ...lowering.analysis.placement import aligned
from ..codegen.values import BYTE
from ..graph.nodes import Block, Branch, Chain, Cursor, Loop, Node, Product, RegionNode, Tiled
from ..graph.steps import NeedsInterpreter
from ..graph.views import Buffer, View
from ..kernels.candidate import Invariants
from ..kernels.choice import cheapest
from ..kernels.launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from ..schedule.fused_products import FusedProduct
from ..schedule.loops import FusedKernel
from .assembly import Assembler, PlanItem, Planned
from .driver import WIDTH, Op, Register, instruction, write_shared_loop

SHARED_LOOP = Routine(write_shared_loop)
BAND_BYTES = 2**19  # of one matrix of scores
MIN_BAND_ROWS = 96  # each band packs the keys again, which fewer rows would not repay
BAND_UNIT = 48  # rows: whole tiles, and whole vectors
MIN_USES_TO_KEEP = 3  # of a packed weight; for fewer, writing it to memory costs what packing it again does
MIN_TRIP_BYTES = 2**15  # of a chain's largest value, which repay the launches of a trip
MAX_WIDTHS_TRIED = 1024


class Hoisting(NamedTuple):
    """What does not change, as in a loop, and the list that takes the items which run only once."""

    invariants: Invariants
    items: list[PlanItem]


def plan_items(stages: Sequence[Node], context: LaunchContext, hoisting: Hoisting | None = None) -> list[PlanItem]:
    items: list[PlanItem] = []
    if hoisting is None:  # outside a loop, what is done once comes just before its first use
        hoisting = Hoisting(Invariants(_repeated_weights(stages), {}), items)
    for stage in stages:
        checked = stage.product if isinstance(stage, FusedProduct) else stage
        if not isinstance(checked, FusedKernel):  # which checks its own accesses
            assert all(view.is_within_buffer(context.size_of) for view in (*checked.reads, *checked.writes))
        if isinstance(stage, Tiled):
            items += _tiled(stage, context)
        elif isinstance(stage, Chain):
            items += _chain(stage, context)
        elif isinstance(stage, Branch):
            items.append(_branch(stage, context))
        elif isinstance(stage, Loop):
            items += _loop(stage, context)
        else:
            once, each_time = cheapest(stage, context).split_launches(stage, context, hoisting.invariants)
            hoisting.items.extend(PlanItem.of(stage, launch) for launch in once)
            items += (PlanItem.of(stage, launch) for launch in each_time)
    return items


def _repeated_weights(stages: Sequence[Node]) -> set[Buffer]:
    """The buffers that no stage writes, and that several products read in one way, as in an unrolled recurrence."""
    products = (stage.product if isinstance(stage, FusedProduct) else stage for stage in stages)
    uses = Counter(each.y for each in products if isinstance(each, Product) and not each.y.image)
    repeated = {y.view.buffer for y, count in uses.items() if count >= MIN_USES_TO_KEEP}
    if repeated:
        repeated -= {view.buffer for stage in stages for view in stage.writes}
    return repeated


def _inner(stage: RegionNode, block: Block, context: LaunchContext, hoisting: Hoisting | None = None) -> Planned:
    """Plan one block of a loop or a branch. If its sizes do not fit, that is an error only when it runs."""
    try:
        block.sizing.apply(context.sizes.symbols)
        items = plan_items(block.nodes, context, hoisting)
    except (NeedsInterpreter, Error):
        items = [PlanItem(stage, (), lambda _: instruction(Op.FAIL), 0)]
    outer = set(stage.outer_buffers)
    if hoisting:
        outer.update(buffer for item in hoisting.items for buffer in item.buffers)
    return Planned.of(items, context, outer, {})


def _own_memory(blocks: Sequence[Planned]) -> Buffer:
    """One buffer for the temporaries of all these blocks, which take turns."""
    return Buffer(BYTE, max((block.layout.size for block in blocks), default=0))


def _buffers(stage: RegionNode, blocks: Sequence[Planned]) -> dict[Buffer, None]:
    used = [view.buffer for view in (*stage.inputs, *stage.outputs)]
    used += (buffer for block in blocks for buffer in block.outer_buffers)
    moving = set(stage.moving)
    return {buffer: None for buffer in used if buffer not in moving}


def _skip_unless(assembler: Assembler, condition: View, context: LaunchContext, distance: int) -> list[int]:
    register, start = assembler.locations[condition.buffer]
    _, offset = context.place(condition)
    return instruction(Op.SKIP_UNLESS_TRUE, register, start + offset, distance)


def _branch(stage: Branch, context: LaunchContext) -> PlanItem:
    blocks = [_inner(stage, block, context) for block in stage.blocks]
    own = _own_memory(blocks)

    def assemble(assembler: Assembler) -> list[int]:
        yes, no = (block.assemble(assembler, assembler.locations[own]) for block in blocks)
        return _skip_unless(assembler, stage.condition, context, len(yes) + WIDTH) + yes + _jump(len(no)) + no

    return PlanItem(stage, _buffers(stage, blocks) | {own: None}, assemble, max(block.work for block in blocks))


def _loop(stage: Loop, context: LaunchContext) -> list[PlanItem]:
    """The items that were hoisted out of a loop, such as the packing of its weights, and then the loop."""
    trips = prod(map(context.size_of, stage.shape))
    changing = {view.buffer for view in stage.outputs}
    hoisting = Hoisting(Invariants({view.buffer for view in stage.inputs} - changing, {}), [])
    bodies = list(stage.blocks)
    if not trips:
        bodies[0] = Block([], [])  # there is no row for a scan's body to read
    blocks = [_inner(stage, block, context, hoisting) for block in bodies]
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
        move = _move_cursors(assembler, stage.cursors, [counter], context)
        *test, body, finish = (block.assemble(assembler, assembler.locations[own]) for block in blocks)
        body = move + body + exchange
        if stage.goes_on is None:
            return start + _counted(counter, end, body) + finish
        if stage.cursors:
            body += instruction(Op.SET, counter, counter, 1) + instruction(Op.DIGIT, counter, counter, 1, trips)
        trip = test[0] + _skip_unless(assembler, stage.goes_on, context, len(body) + WIDTH) + body
        return start + trip + _jump(-len(trip) - WIDTH) + finish

    work = trips * sum(block.work for block in blocks)
    return [*hoisting.items, PlanItem(stage, _buffers(stage, blocks) | {own: None}, assemble, work)]


def _counted(counter: int, end: int, body: list[int]) -> list[int]:
    """`while counter < end: body; counter += 1`."""
    body = body + instruction(Op.SET, counter, counter, 1)
    return instruction(Op.SKIP_UNLESS_LESS, counter, end, len(body) + WIDTH) + body + _jump(-len(body) - 2 * WIDTH)


def _jump(distance: int) -> list[int]:
    return instruction(Op.SKIP_UNLESS_LESS, Register.ZERO, Register.ZERO, distance)


def _move_cursors(
    assembler: Assembler, cursors: Sequence[Cursor], digits: Sequence[int], context: LaunchContext
) -> list[int]:
    """Words that point each cursor at this trip's place. `digits` are the registers that hold it, axis by axis."""
    words: list[int] = []
    for buffer, places in cursors:
        base, start = assembler.locations[places.buffer]
        register = assembler.new_register()
        assembler.locations[buffer] = register, 0
        words += instruction(Op.SET, register, base, start + context.place(places)[1])
        for digit, stride in zip(digits, places.strides, strict=True):
            if step := place(buffer, context.size_of(stride))[1]:
                words += instruction(Op.SET, register, register, 0, digit, step)
    return words


def _tiled(stage: Tiled, context: LaunchContext) -> list[PlanItem]:
    """Attention as a loop over its matrices. The bands of one are written out, since their sizes may differ."""
    *batch, rows, columns = map(context.size_of, stage.shape)
    count = prod(batch)
    if not count:
        return []
    tallest = max(MIN_BAND_ROWS, BAND_BYTES // stage.dtype.itemsize // max(columns, 1))
    height = rounded_up(max(1, -(-rows // max(1, -(-rows // tallest)))), BAND_UNIT)
    is_shared = (
        stage.is_independent and context.threads > 1 and (count % context.threads == 0 or count >= 4 * context.threads)
    )
    inside = context
    if is_shared:
        inside = context._replace(threads=1)
    bands = [
        _inner(stage, stage.blocks[0], inside.given({stage.first_row: first, stage.rows: min(height, rows - first)}))
        for first in range(0, rows, height)
    ]
    return [_over_batch(stage, batch, bands, context, is_shared=is_shared)]


def _chain(stage: Chain, context: LaunchContext) -> list[PlanItem]:
    """Its trips are as narrow as pays. If the threads would then lack work, there is one trip, which they share."""
    counts = list(map(context.size_of, stage.counts))
    if 0 in counts:
        return []
    views = *stage.inputs, *stage.outputs
    largest = max(context.size_of(prod(view.shape)) * view.buffer.dtype.itemsize for view in views)
    least = MIN_TRIP_BYTES * prod(counts) // max(largest, 1)  # channels
    widths: list[int] = []
    for count in reversed(counts):
        widths.insert(0, _divisor_from(least, count))
        least //= count
    if prod(counts) // prod(widths) < context.threads:
        widths = counts
    trips = [count // width for count, width in zip(counts, widths, strict=True)]
    is_shared = context.threads > 1 and prod(trips) > 1
    context = context.given(dict(zip(stage.widths, widths, strict=True)))
    body = _inner(stage, stage.blocks[0], context._replace(threads=1) if is_shared else context)
    return [_over_batch(stage, trips, [body], context, is_shared=is_shared)]


def _divisor_from(least: int, count: int) -> int:
    """The smallest divisor of `count` that is at least `least`, if one is near. Or else `count` itself."""
    near = range(max(least, 1), min(least + MAX_WIDTHS_TRIED, count))
    return next((width for width in near if count % width == 0), count)


def _over_batch(
    stage: RegionNode, batch: Sequence[int], bands: Sequence[Planned], context: LaunchContext, *, is_shared: bool
) -> PlanItem:
    """A loop that runs the bands for each index of `batch`. If it is shared, each thread takes some of its trips."""
    count = prod(batch)
    work = count * sum(band.work for band in bands)
    own = _own_memory(bands)

    def loop(assembler: Assembler, arena: tuple[int, int]) -> list[int]:
        digits = [assembler.new_register() for _ in batch]
        body = []
        for axis, digit in enumerate(digits):
            body += instruction(Op.DIGIT, digit, Register.FIRST, prod(batch[axis + 1 :]), batch[axis])
        body += _move_cursors(assembler, stage.cursors, digits, context)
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
        own_start = aligned(8 * assembler.registers)
        rest = own_start + aligned(context.size_of(own.size))
        tables = [[*trips, assembler.registers, own_start, rest] for trips in context.ranges(count, work)]
        parts = [KernelArgs([], [len(words) + WIDTH + i * (len(table) + 1), *table]) for i, table in enumerate(tables)]
        launch = Launch(SHARED_LOOP, parts, work, max(scratch, rest + assembler.scratch))
        return _jump(len(words)) + words + assembler.launch(launch)

    buffers = _buffers(stage, bands)
    if is_shared:
        return PlanItem(stage, buffers, shared, work)
    return PlanItem(stage, buffers | {own: None}, alone, work)
