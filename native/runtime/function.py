"""Runs a compiled block at any sizes: a plan for each segment, and between them what Python must do."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.errors import Error
from ...dialects.shapes.dims import Dim
from ...interp.eager import Eager
from ..cpu import Cpu
from ..graph.nodes import Block, HostControlFlow, HostStage, Interpreted, Measure, Node
from ..graph.steps import DimEvaluator, NeedsInterpreter, learn
from ..graph.views import Buffer, View
from ..kernels.launch import Routine
from .arena import Arenas
from .hosted import run_hosted
from .plan import Pauses, Plan, Segment

MAX_PLANS = 128  # of each segment


def segments_of(block: Block) -> list[Segment]:
    stretches: list[list[Node]] = [[]]
    cuts: list[HostStage] = []
    for stage in block.nodes:
        if isinstance(stage, HostStage):
            cuts.append(stage)
            stretches.append([])
        else:
            stretches[-1].append(stage)
    used = [_buffers([view for stage in stages for view in (*stage.reads, *stage.writes)]) for stages in stretches]
    # Segment `i` runs at the time `2 i`, and its cut just after it.
    last_use = {view.buffer: 0 for view in block.arguments}
    for index, buffers in enumerate(used):
        last_use |= dict.fromkeys(buffers, 2 * index)
        if index < len(cuts):
            last_use |= dict.fromkeys(_buffers([*cuts[index].reads, *cuts[index].writes]), 2 * index + 1)
    last_use |= dict.fromkeys(_buffers(block.results), 2 * len(used))
    shaped = {view.buffer: view for view in block.results if view.is_whole}
    known = set(_buffers(block.arguments))
    segments: list[Segment] = []
    for index, (stages, buffers) in enumerate(zip(stretches, used, strict=True)):
        cut = cuts[index] if index < len(cuts) else None
        if index == 0:
            given = _buffers(block.arguments)
        else:
            given = [buffer for buffer in buffers if buffer in known]
        kept = {buffer: None for buffer in buffers if buffer not in known and last_use[buffer] > 2 * index}
        made = {buffer: shaped.get(buffer) for buffer in (*shaped, *kept) if buffer in kept}
        known.update(made, _buffers(cut.writes if cut else []))
        dead = [buffer for buffer in known if last_use[buffer] <= 2 * index + 1]
        known.difference_update(dead)
        segments.append(Segment(cuts[index - 1].sizing if index else block.sizing, stages, given, made, cut, dead))
    return segments


def _buffers(views: Sequence[View]) -> list[Buffer]:
    """Those that are arrays while a call runs."""
    return [b for b in dict.fromkeys(view.buffer for view in views) if not b.is_positions and b.contents is None]


def _as_array(view: View, memory: Array, size_of: Callable[[Dim], int]) -> Array:
    shape = tuple(map(size_of, view.shape))
    dtype = view.buffer.dtype
    if 0 in shape:  # where an empty view starts means nothing, and may be outside its buffer
        return np.empty(shape, dtype)
    strides = [size_of(stride) * dtype.itemsize for stride in view.strides]
    return np.ndarray(shape, dtype, memory.reshape(-1).view(np.uint8), size_of(view.offset) * dtype.itemsize, strides)


class NativeFunction:
    def __init__(self, block: Block, cpu: Cpu, threads: int, addresses: Mapping[str | Routine, int]):
        self.block = block
        self.segments = segments_of(block)
        self._arenas = Arenas()
        self._planners = [
            lru_cache(MAX_PLANS)(partial(_plan, segment, cpu, threads, addresses)) for segment in self.segments
        ]
        self._bodies = {
            node: [NativeFunction(body, cpu, threads, addresses) for body in node.blocks]
            for node in block.nodes
            if isinstance(node, HostControlFlow)
        }
        first = self.segments[0]
        self._is_one_plan = not first.cut and list(first.made.values()) == block.results

    def at_sizes(self, sizes: dict[str, int]) -> Callable[[list[Array]], list[Array]]:
        """The quickest way to call it on dense arrays of these sizes."""
        if not self._is_one_plan:
            return partial(self, sizes=sizes)
        return partial(self._planners[0](tuple(sizes.items())).run, self._arenas)

    def __call__(self, arrays: Sequence[Array], sizes: dict[str, int], pauses: Pauses | None = None) -> list[Array]:
        """The last array is the seed."""
        arrays = [array if array.flags.c_contiguous else array.copy() for array in arrays]
        if self._is_one_plan:
            return self._planners[0](tuple(sizes.items())).run(self._arenas, arrays, pauses)
        memory = dict(zip(self.segments[0].given, arrays, strict=True))
        for segment, planner in zip(self.segments, self._planners, strict=True):
            plan = planner(tuple(sizes.items()))
            given = [memory[buffer] for buffer in segment.given]
            memory.update(zip(segment.made, plan.run(self._arenas, given, pauses), strict=True))
            sizes = plan.sizes
            if cut := segment.cut:
                sizes = dict(sizes)
                operands = [_as_array(view, memory[view.buffer], plan.size_of) for view in cut.reads]
                results = self._run_cut(cut, operands, sizes)
                memory.update(zip((view.buffer for view in cut.writes), results, strict=True))
                if pauses:
                    pauses(plan, len(plan.starts))
            for buffer in segment.dead:
                del memory[buffer]
        size_of = DimEvaluator(sizes).__getitem__
        return [_as_array(view, memory[view.buffer], size_of) for view in self.block.results]

    def _run_cut(self, cut: HostStage, operands: list[Array], sizes: dict[str, int]) -> list[Array]:
        """It adds what it finds to `sizes`. Its results are dense, and share memory with nothing."""
        if isinstance(cut, Measure):
            sizes.update(zip(map(str, cut.symbols), operands[0].ravel().tolist(), strict=True))
            return []
        if isinstance(cut, HostControlFlow):
            results = run_hosted(cut, self._bodies[cut], operands, sizes)
        else:
            assert isinstance(cut, Interpreted)
            results = _interpret(cut, operands, sizes)
        learn(cut.template.shapes, [result.shape for result in results], sizes)
        return [np.array(result, order="C") for result in results]


def _interpret(cut: Interpreted, operands: list[Array], sizes: dict[str, int]) -> list[Array]:
    arrays = iter(operands)
    seed = int(operands[-1].view(np.uint64))
    with Eager(seed) as eager, np.errstate(all="ignore"):
        try:
            return [result.value for result in eager.run(cut.template.call(sizes, lambda _: eager.wrap(next(arrays))))]
        except Error:
            raise NeedsInterpreter from None


def _plan(
    segment: Segment, cpu: Cpu, threads: int, addresses: Mapping[str | Routine, int], sizes: tuple[tuple[str, int], ...]
) -> Plan:
    return Plan(segment, dict(sizes), cpu, threads, addresses)
