"""A compiled program at one set of sizes. Making a plan is arithmetic on sizes, and compiles nothing."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...dialects.core.dtypes import Array, DType, describe
from ...dialects.errors import need
from ...dialects.shapes.dims import Dim, depends_on_data, substitute
from ...interp.eager import Eager
from ..graph.nodes import Gather, Interpreted, Product
from ..graph.views import POSITIONS, Buffer, View
from ..kernels.products import Copies, product_steps
from ..kernels.steps import Action, Frame, Place, Step
from .arena import aligned_bytes, lay_out
from .launch import Kernel, kernel_steps

Stage = Kernel | Product | Interpreted
SMALL = 2**14  # bytes, below which aligning a result takes longer than it saves


class Schedule(NamedTuple):
    """A compiled program, at any sizes."""

    stages: Sequence[Stage]
    arguments: Sequence[View]
    results: Sequence[View]
    computed_sizes: Collection[tuple[Dim, DType]]
    threads: int


class Plan:
    """A call's memories are the arena, the arguments, the results and the constants, in that order."""

    def __init__(self, schedule: Schedule, sizes: dict[str, int]):
        self.size_of: Callable[[Dim], Any] = cache(partial(substitute, known=sizes))
        for dim, dtype in schedule.computed_sizes:
            # Dims are exact, so they would differ from the program's own arithmetic once that wraps around.
            size: Any = self.size_of(dim)
            limits = np.iinfo(dtype)
            need(limits.min <= size <= limits.max, f"the size {dim} is {size}, which overflows {dtype}")
        self.skips_indices = False  # whether some index goes unchecked, because nothing is read with it
        copies: Copies = {}
        steps = [step for stage in schedule.stages for step in self._steps(stage, schedule.threads, copies)]
        outputs = list(map(self._known, schedule.results))
        given = dict.fromkeys(view.buffer for view in schedule.arguments)
        made = dict.fromkeys(view.buffer for view in outputs if isinstance(view, View) and view.buffer not in given)
        others = [b for step in steps for b in step.buffers if b is not POSITIONS and b not in given and b not in made]
        constants = {buffer: self._contents(buffer) for buffer in others if buffer.contents is not None}
        offsets, self.arena_bytes = lay_out(steps, {b: self._bytes(b) for b in others if b not in constants})
        self.result_bytes = list(map(self._bytes, made))
        self.constants = list(constants.values())
        self.starts = {buffer: (0, offset) for buffer, offset in offsets.items()}
        self.starts |= {buffer: (slot, 0) for slot, buffer in enumerate([*given, *made, *constants], 1)}
        self.actions = [step.bind(self._place) for step in steps]
        self.outputs = list(map(self._place, outputs))

    def _bytes(self, buffer: Buffer) -> int:
        return self.size_of(buffer.size) * buffer.dtype.itemsize

    def _contents(self, buffer: Buffer) -> Array:
        contents: Any = buffer.contents
        sizes = np.array(list(map(self.size_of, contents.flat)), np.int64) if contents.dtype == object else contents
        return np.ascontiguousarray(sizes, buffer.dtype)

    def _known(self, view: View) -> Any:
        return view.buffer if depends_on_data(*view.shape) else view.evaluated(self.size_of)

    def _place(self, view: Any) -> Any:
        if isinstance(view, Buffer):
            return view
        (slot, start), size = self.starts[view.buffer], view.buffer.dtype.itemsize
        strides = tuple(stride * size for stride in view.strides)
        return Place(slot, view.shape, view.buffer.dtype, start + view.offset * size, strides)

    def _steps(self, stage: Stage, threads: int, copies: Copies) -> list[Step]:
        if isinstance(stage, Kernel):
            gathers = (node for node in stage.nest.nodes if isinstance(node, Gather))
            self.skips_indices |= any(0 in map(self.size_of, node.shape) for node in gathers)
            return kernel_steps(stage, self.size_of, threads)
        views = list(map(self._known, (*stage.reads, *stage.writes)))
        if isinstance(stage, Product):
            return product_steps(views[0], views[1], views[2], copies, threads)

        def bind(place_of: Callable[[Any], Any]) -> Action:
            places = list(map(place_of, views))
            return partial(_interpret, stage, places[: len(stage.reads)], places[len(stage.reads) :])

        return [Step([view.buffer for view in views if isinstance(view, View)], bind)]

    def run(self, arena: Array, arguments: list[Array], seed: int) -> list[Array]:
        results = [aligned_bytes(size) if size > SMALL else np.empty(size, np.uint8) for size in self.result_bytes]
        frame = Frame([arena, *arguments, *results, *self.constants], seed)
        for action in self.actions:
            action(frame)
        return [frame.array(out).copy() if isinstance(out, Buffer) else frame.array(out) for out in self.outputs]


def _interpret(node: Interpreted, operands: list[Any], results: list[Any], frame: Frame) -> None:
    with Eager(frame.seed) as eager:
        tensors = dict(zip(node.operation.operands, map(eager.wrap, map(frame.array, operands)), strict=True))
        arrays = [result.value for result in eager.run(node.operation.as_call(tensors.__getitem__))]
    for place, array in zip(results, arrays, strict=True):
        if isinstance(place, Buffer):
            frame.loose[place] = array if array.flags.owndata else array.copy()  # it may be a view of the arena
        else:
            need(array.shape == place.shape, f"{node.operation.name} gives {describe(array.shape, array.dtype)}")
            frame.array(place)[...] = array
