"""A compiled program at one set of sizes. Making a plan is arithmetic on sizes, and compiles nothing."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..dialects.dims import Dim, substitute
from ..dialects.dtypes import Array, describe
from ..dialects.errors import need
from ..dialects.facts import depends_on_data
from ..interp.eager import Eager
from .arena import aligned_bytes, lay_out
from .graph import Gather, Interpreted, Product
from .launch import Kernel, kernel_steps
from .products import Copies, product_steps
from .steps import Action, Frame, Place, Step
from .views import POSITIONS, Buffer, View

Stage = Kernel | Product | Interpreted
SMALL = 2**14  # bytes, below which aligning a result takes longer than it saves


class Plan:
    """A call's memories are the arena, the constants, the arguments and the results, in that order."""

    def __init__(
        self,
        stages: Sequence[Stage],
        arguments: Sequence[View],
        results: Sequence[View],
        sizes: dict[str, int],
        threads: int,
    ):
        self.size_of: Callable[[Dim], Any] = cache(partial(substitute, known=sizes))
        self.skips_indices = False  # whether some index goes unchecked, because nothing is read with it
        copies: Copies = {}
        steps = [step for stage in stages for step in self._steps(stage, threads, copies)]
        outputs = list(map(self._known, results))

        given = {view.buffer: slot for slot, view in enumerate(arguments, 2)}
        made = dict.fromkeys(view.buffer for view in outputs if isinstance(view, View) and view.buffer not in given)
        used = dict.fromkeys(buffer for step in steps for buffer in step.buffers if buffer is not POSITIONS)
        loose = {buffer for buffer in used if depends_on_data(buffer.size)}
        nbytes = {b: self.size_of(b.size) * b.dtype.itemsize for b in used | made if b not in loose and b not in given}
        constants = {buffer: nbytes.pop(buffer) for buffer in used if buffer.contents is not None}
        self.result_bytes = [nbytes.pop(buffer) for buffer in made]
        offsets, self.arena_bytes = lay_out([step.buffers for step in steps], nbytes)
        constant_offsets, constant_bytes = lay_out([constants], constants)
        self.starts = (
            {buffer: (0, offset) for buffer, offset in offsets.items()}
            | {buffer: (1, offset) for buffer, offset in constant_offsets.items()}
            | {buffer: (slot, 0) for slot, buffer in enumerate([*given, *made], 2)}
        )
        self.constants = aligned_bytes(constant_bytes)
        for buffer, offset in constant_offsets.items():
            self.constants[offset : offset + constants[buffer]] = self._contents(buffer).view(np.uint8)
        self.actions = [step.bind(self._place) for step in steps]
        self.outputs = list(map(self._place, outputs))

    def _contents(self, buffer: Buffer) -> Array:
        contents: Any = buffer.contents
        sizes = np.array(list(map(self.size_of, contents.flat)), np.int64) if contents.dtype == object else contents
        return sizes.astype(buffer.dtype).ravel()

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
        frame = Frame([arena, self.constants, *arguments, *results], seed)
        for action in self.actions:
            action(frame)
        return [
            frame.array(place).copy() if isinstance(place, Buffer) else frame.array(place) for place in self.outputs
        ]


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
