"""Attention a band of rows at a time, so that its memory is linear in the sequence, and its scores stay in the cache.

A band holds whole rows, so the softmax needs no rescaling. Products that can run together share one loop:

    forward    S = Q[band] K'    P = softmax(S)                     O[band] = P V
    backward   S = Q[band] K'    dP = dO[band] V'    P, dS = ...    dQ[band] = dS K
                                                                    dK += dS' Q[band]
                                                                    dV += P' dO[band]
"""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from graphlib import TopologicalSorter

from ...dialects.shapes.dims import Shape, largest, smallest, symbol
from ..graph.nodes import Block, Compute, Constant, Cursor, HostStage, Load, Node, Product, Store, Tiled
from ..graph.operands import Operand
from ..graph.views import Buffer, View
from .attention import NotAttention, Region, Uses, softmax_inputs
from .fusion import live
from .masks import hidden_from

FIRST_ROW = symbol("band.first")
ROWS = symbol("band.rows")


def tile_attention(nodes: Sequence[Node], results: Sequence[View]) -> list[Node]:
    nodes = live(nodes, results)
    for start in list(softmax_inputs(nodes)):
        with suppress(NotAttention):
            uses = Uses(nodes)
            nodes = live(_tiled(Region(start, uses, results), nodes, uses), results)
    return nodes


def _tiled(region: Region, nodes: Sequence[Node], uses: Uses) -> list[Node]:
    """The nodes, with a loop for each generation of exits. An exit that needs another's result is of a later one."""
    waits: dict[Node, int] = {}
    generations: dict[int, list[Node]] = {}
    for node in nodes:
        waits[node] = max((waits[other] + (other in region.exits) for other in uses.before[node]), default=0)
        if node in region.exits:
            generations.setdefault(waits[node], []).append(node)
    position: dict[Node, int] = {node: index for index, node in enumerate(nodes)}
    before = {node: list(others) for node, others in uses.before.items() if node not in region.exits}
    for exits in generations.values():
        if any(isinstance(node, HostStage) for node in nodes[position[exits[0]] : position[exits[-1]]]):
            raise NotAttention
        loop = _LoopBuilder(region, [region.exits[exit] for exit in exits])
        for node in (*loop.prologue, loop.node):
            position[node] = position[exits[-1]]
            before[node] = [x for x in node.operands if x in position]
            before[node] += (
                writer for view in node.reads for writer in uses.writers[view.buffer] if writer not in exits
            )
        before[loop.node] += loop.prologue
        before |= {exit: [loop.node] for exit in exits}  # which now only stands for its result
    return [node for node in _in_order(before, position) if node not in region.exits]


def _in_order(before: dict[Node, list[Node]], position: dict[Node, int]) -> list[Node]:
    sorter = TopologicalSorter(before)
    serial = {node: index for index, node in enumerate(position)}
    sorter.prepare()
    ready: list[tuple[int, int, Node]] = []
    order: list[Node] = []
    while sorter.is_active():
        for node in sorter.get_ready():
            heapq.heappush(ready, (position[node], serial[node], node))
        order.append(heapq.heappop(ready)[-1])
        sorter.done(order[-1])
    return order


class _LoopBuilder:
    """Copies what some exits need into a block that works on one band of one matrix."""

    def __init__(self, region: Region, exits: Sequence[Product]):
        self.region = region
        self.batch = region.shape[:-2]
        self.columns = region.shape[-1]
        if (shift := hidden_from(region)) is not None:
            self.columns = smallest(self.columns, largest(FIRST_ROW + ROWS - 1 + shift, 1))
        self.prologue: list[Node] = []  # which runs before the loop
        self.body: list[Node] = []
        self.inputs: list[View] = []
        self.copies: dict[Node, Node] = {}
        self.bands: dict[Buffer, View] = {}
        self.cursors: dict[View, Buffer] = {}
        written = [self._exit(exit) for exit in exits]
        self.node = Tiled(
            region.shape,
            exits[0].dtype,
            [],
            blocks=[Block(self.body, written)],
            inputs=self.inputs,
            outputs=[exit.out.view for exit in exits],
            cursors=[Cursor(buffer, places) for places, buffer in self.cursors.items()],
            first_row=FIRST_ROW,
            rows=ROWS,
            is_independent=all(exit.out.view.shape[:-2] == self.batch for exit in exits),
        )

    def _matrix(self, view: View, shape: Shape | None = None) -> View:
        """The current matrix of a batch."""
        view = view.broadcast(self.batch + (shape or view.shape[-2:]))
        places = View(view.buffer, self.batch, view.strides[:-2])
        moving = self.cursors.setdefault(places, replace(view.buffer, fill=None, contents=None))
        return View(moving, view.shape[-2:], view.strides[-2:], view.offset)

    def _input(self, view: View, shape: Shape | None = None) -> View:
        self.inputs.append(view)
        return self._matrix(view, shape)

    def _multiply(self, like: Node, x: View, y: View, out: View, *, accumulates: bool = False) -> None:
        self.body.append(
            Product(
                out.shape,
                like.dtype,
                [],
                Operand.of(x),
                Operand.of(y),
                Operand.of(out),
                accumulates,
                source=like.source,
            )
        )

    def _exit(self, exit: Product) -> View:
        scores = self._band(exit.x.view.buffer)
        y = self._input(exit.y.view)
        out = self._matrix(exit.out.view)
        is_turned = exit.x.view != self.region.scores[exit.x.view.buffer][0]
        accumulates = is_turned or exit.out.view.shape[:-2] != self.batch
        if accumulates:
            zeros = Constant(exit.out.view.shape, exit.dtype, [], 0)
            self.prologue.append(Store(zeros.shape, exit.dtype, [zeros], exit.out.view, source=exit.source))
            self.inputs.append(exit.out.view)
        if is_turned:
            scores = scores.mT
            y = y.narrowed(0, FIRST_ROW, ROWS)
            out = out.narrowed(0, 0, self.columns)
        else:
            y = y.narrowed(0, 0, self.columns)
            out = out.narrowed(0, FIRST_ROW, ROWS)
        self._multiply(exit, scores, y, out, accumulates=accumulates)
        return out

    def _band(self, scores: Buffer) -> View:
        if scores not in self.bands:
            band = self.bands[scores] = View.new((ROWS, self.columns), scores.dtype)
            _, writer = self.region.scores[scores]
            if isinstance(writer, Product):
                x = self._input(writer.x.view)
                y = self._input(writer.y.view)
                self._multiply(writer, x.narrowed(0, FIRST_ROW, ROWS), y.narrowed(1, 0, self.columns), band)
            else:
                value = self._copy(writer.operands[0])
                self.body.append(Store(band.shape, value.dtype, [value], band, source=writer.source))
        return self.bands[scores]

    def _copy(self, node: Node) -> Node:
        if node not in self.copies:
            self.copies[node] = self._new_copy(node)
        return self.copies[node]

    def _new_copy(self, node: Node) -> Node:
        has_rows, has_columns = (size != 1 for size in (1, 1, *node.shape)[-2:])
        shape = ROWS if has_rows else 1, self.columns if has_columns else 1
        if isinstance(node, Constant):
            return replace(node, shape=shape)
        if isinstance(node, Load) and node.view.buffer in self.region.scores:
            return Load.of(self._band(node.view.buffer))
        # A mask that is computed from positions is computed again in each band, and so needs no memory either.
        if node in self.region.members or (isinstance(node, Compute) and has_rows and has_columns):
            self.body.append(copy := replace(node, shape=shape, operands=list(map(self._copy, node.operands))))
            return copy
        if not isinstance(node, Load):
            self.prologue.append(
                store := Store(node.shape, node.dtype, [node], View.new(node.shape, node.dtype), source=node.source)
            )
            node = Load.of(store.view)
        whole = self.region.shape[-2] if has_rows else 1, self.region.shape[-1] if has_columns else 1
        matrix = self._input(node.view, whole).narrowed(0, FIRST_ROW if has_rows else 0, shape[0])
        return Load.of(matrix.narrowed(1, 0, shape[1]))
