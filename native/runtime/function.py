"""Runs a compiled block at any sizes: a plan for each segment, and between them what Python must do."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import zip_longest

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.errors import Error
from ...interp.eager import Eager
from ..cpu import Cpu
from ..graph.nodes import Block, HostControlFlow, HostStage, Interpreted, Measure, Node
from ..graph.steps import NeedsInterpreter, learn
from ..graph.views import Buffer, View
from ..kernels.launch import Routine
from .arena import Arenas
from .hosted import run_hosted
from .plan import Pauses, Plan, Segment
from .results import ResultPool

MAX_PLANS = 128  # of each segment


def segments_of(block: Block) -> list[Segment]:
    """Cut a block at each thing that Python does, and find the buffers that cross the cuts."""
    stretches: list[list[Node]] = [[]]
    host_stages: list[HostStage | None] = []  # the one after each stretch
    for stage in block.nodes:
        if isinstance(stage, HostStage):
            host_stages.append(stage)
            stretches.append([])
        else:
            stretches[-1].append(stage)
    host_stages.append(None)

    # Stretch `i` runs at the time `2 i`, and its host stage just after it.
    last_use = {view.buffer: 0 for view in block.arguments}
    for index, (stages, host_stage) in enumerate(zip(stretches, host_stages, strict=True)):
        last_use |= dict.fromkeys(_used_by(stages), 2 * index)
        if host_stage:
            last_use |= dict.fromkeys(_used_by([host_stage]), 2 * index + 1)
    last_use |= dict.fromkeys(_buffers(block.results), 2 * len(stretches))

    result_shapes = {view.buffer: view.shape for view in block.results if view.is_whole}
    existing = {*_buffers(block.arguments), *block.aliases}
    sizing = block.sizing
    segments: list[Segment] = []
    for index, (stages, host_stage) in enumerate(zip(stretches, host_stages, strict=True)):
        used = _used_by(stages)
        if index == 0:
            given = _buffers(block.arguments)
        else:
            given = [buffer for buffer in used if buffer in existing]
        kept = {buffer: (buffer.size,) for buffer in used if buffer not in existing and last_use[buffer] > 2 * index}
        made = {buffer: shape for buffer, shape in result_shapes.items() if buffer in kept}  # in the results' order
        made |= {buffer: shape for buffer, shape in kept.items() if buffer not in made}
        existing.update(made)
        if host_stage:
            existing.update(_buffers(host_stage.writes))
        dead = [buffer for buffer in existing if last_use[buffer] <= 2 * index + 1]
        existing.difference_update(dead)
        segments.append(Segment(sizing, stages, given, made, host_stage, dead, block.aliases))
        if host_stage:
            sizing = host_stage.sizing
    return segments


def _used_by(stages: Sequence[Node]) -> list[Buffer]:
    return _buffers([view for stage in stages for view in (*stage.reads, *stage.writes)])


def _buffers(views: Sequence[View]) -> list[Buffer]:
    """The views' buffers that are arrays while a call runs: all but positions and constants."""
    return [b for b in dict.fromkeys(view.buffer for view in views) if not b.is_positions and b.contents is None]


class _Outgrown(Exception):
    """A `while` made more trips than it had room to save."""

    def __init__(self, capacity: str, trips: int):
        self.capacity = capacity
        self.trips = trips


class NativeFunction:
    """A scheduled block, whose code is at `addresses`. It keeps the plans for the sizes that it has met."""

    def __init__(self, block: Block, cpu: Cpu, threads: int, addresses: Mapping[str | Routine, int]):
        self.block = block
        self.segments = segments_of(block)
        self._arenas = Arenas()
        self._pools = [ResultPool() for _ in self.segments]
        self._planners = [
            lru_cache(MAX_PLANS)(partial(_plan, segment, cpu, threads, addresses)) for segment in self.segments
        ]
        self._bodies = {
            node: [NativeFunction(body, cpu, threads, addresses) for body in node.blocks]
            for node in block.nodes
            if isinstance(node, HostControlFlow)
        }
        # How many trips each fused `while` will have room to save in the next call.
        self._capacities = {node.capacity: 1 for node in block.nodes if isinstance(node, Measure) and node.capacity}
        first = self.segments[0]
        are_whole = all(view.is_whole for view in block.results)
        makes_the_results = list(first.made.items()) == [(view.buffer, view.shape) for view in block.results]
        self._is_one_plan = not first.host_stage and are_whole and makes_the_results

    def at_sizes(self, sizes: dict[str, int]) -> Callable[[list[Array]], list[Array]]:
        """The quickest way to call it on dense arrays of these sizes."""
        if not self._is_one_plan:
            return partial(self, sizes=sizes)
        return partial(self.first_plan(sizes).run, self._arenas, self._pools[0])

    def first_plan(self, sizes: dict[str, int]) -> Plan:
        """That of all before the first host stage."""
        return self._planners[0](tuple(sizes.items()))

    def __call__(self, arrays: Sequence[Array], sizes: dict[str, int], pauses: Pauses | None = None) -> list[Array]:
        """Run the block, and return its results. The last array is the seed."""
        arrays = [x.transpose(order) if order else x for x, order in zip_longest(arrays, self.block.orders)]
        arrays = [array if array.flags.c_contiguous else array.copy() for array in arrays]
        if self._is_one_plan:
            return self.first_plan(sizes).run(self._arenas, self._pools[0], arrays, pauses)
        try:
            return self._run_with_room(arrays, sizes | self._capacities, pauses)
        except MemoryError:
            if not self._capacities:
                raise
        # The guess may have been too large.
        return self._run_with_room(arrays, sizes | dict.fromkeys(self._capacities, 1), pauses)

    def _run_with_room(self, arrays: Sequence[Array], sizes: dict[str, int], pauses: Pauses | None) -> list[Array]:
        """Start again whenever a loop outruns its capacity."""
        while True:
            try:
                return self._run_segments(arrays, sizes, pauses)
            except _Outgrown as error:
                sizes = sizes | {error.capacity: error.trips}

    def _run_segments(self, arrays: Sequence[Array], sizes: dict[str, int], pauses: Pauses | None) -> list[Array]:
        memory = dict(zip(self.segments[0].given, arrays, strict=True))
        results: list[Array] = []
        for segment, planner, pool in zip(self.segments, self._planners, self._pools, strict=True):
            plan = planner(tuple(sizes.items()))
            given = [memory[buffer] for buffer in segment.given]
            memory.update(zip(segment.made, plan.run(self._arenas, pool, given, pauses), strict=True))
            if host_stage := segment.host_stage:
                sizes = dict(plan.sizes)
                operands = [plan.as_array(view, memory[view.buffer]) for view in host_stage.reads]
                made = self._run_host_stage(host_stage, operands, sizes)
                memory.update(zip((view.buffer for view in host_stage.writes), made, strict=True))
                if pauses:
                    pauses(plan, len(plan.starts))
            else:  # which is the last
                results = [plan.as_array(view, memory[view.buffer]) for view in self.block.results]
            for buffer in segment.dead:
                del memory[buffer]
        return results

    def _note_trips(self, name: str, trips: int, capacity: int) -> None:
        """Later calls get from 1.5 to 8 times this room, in powers of 2 so that few plans are made."""
        if not 1.5 * trips <= self._capacities[name] <= 8 * trips:
            self._capacities[name] = 2 ** (trips + trips // 2).bit_length()
        if trips > capacity:
            raise _Outgrown(name, trips)

    def _run_host_stage(self, host_stage: HostStage, operands: list[Array], sizes: dict[str, int]) -> list[Array]:
        """Run a host stage, and add the sizes that it finds to `sizes`. Its results are dense and unshared."""
        if isinstance(host_stage, Measure):
            sizes.update(zip(map(str, host_stage.symbols), operands[0].ravel().tolist(), strict=True))
            if host_stage.capacity:
                self._note_trips(host_stage.capacity, operands[0].item(), sizes[host_stage.capacity])
            return []
        if isinstance(host_stage, HostControlFlow):
            results = run_hosted(host_stage, self._bodies[host_stage], operands, sizes)
        else:
            assert isinstance(host_stage, Interpreted)
            results = _interpret(host_stage, operands, sizes)
        learn(host_stage.template.shapes, [result.shape for result in results], sizes)
        return [np.array(result, order="C") for result in results]


def _interpret(host_stage: Interpreted, operands: list[Array], sizes: dict[str, int]) -> list[Array]:
    arrays = iter(operands)
    seed = int(operands[-1].view(np.uint64))
    with Eager(seed) as eager, np.errstate(all="ignore"):
        try:
            return [
                result.value
                for result in eager.run(host_stage.template.call(sizes, lambda _: eager.wrap(next(arrays))))
            ]
        except Error:
            raise NeedsInterpreter from None


def _plan(
    segment: Segment, cpu: Cpu, threads: int, addresses: Mapping[str | Routine, int], sizes: tuple[tuple[str, int], ...]
) -> Plan:
    return Plan(segment, dict(sizes), cpu, threads, addresses)
