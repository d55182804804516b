"""Rewrites attention as loops over bands of rows, so that its memory is linear in the sequence.

A band holds whole rows, so the softmax needs no rescaling, and its scores stay in the cache. The backward pass computes
them again. Exits that can run together share one loop:

    forward    S = Q[band] K'    P = softmax(S)                     O[band] = P V
    backward   S = Q[band] K'    dP = dO[band] V'    P, dS = ...    dQ[band] = dS K
                                                                    dK += dS' Q[band]
                                                                    dV += P' dO[band]
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from ...dialects.shapes.dims import Dim, Shape, largest, smallest, symbol
from ..graph.nodes import Block, Compute, Constant, Cursor, HostStage, Load, Node, Product, Store, Tiled
from ..graph.operands import Operand
from ..graph.views import Buffer, View
from .attention import Attention, NotAttention, softmax_inputs
from .dependencies import Uses, in_order, live
from .masks import first_hidden_diagonal

# The runtime gives these two their values for each band.
FIRST_ROW = symbol("band.first")
ROWS = symbol("band.rows")


def tile_attention(nodes: Sequence[Node], results: Sequence[View]) -> list[Node]:
    """The live nodes, with `Tiled` loops in place of each attention that is found."""
    nodes = live(nodes, results)
    for softmax_input in list(softmax_inputs(nodes)):
        with suppress(NotAttention):
            uses = Uses(nodes)
            attention = Attention(softmax_input, uses, results)
            nodes = live(_with_loops(attention, nodes, uses), results)
    return nodes


def _with_loops(attention: Attention, nodes: Sequence[Node], uses: Uses) -> list[Node]:
    """The nodes, with loops in place of the exits. The members are left with no users."""
    position: dict[Node, int] = {node: index for index, node in enumerate(nodes)}
    needs = dict(uses.needs)
    for exits in _generations(attention, nodes, uses):
        first = position[exits[0]]
        last = position[exits[-1]]
        if any(isinstance(node, HostStage) for node in nodes[first:last]):
            raise NotAttention
        builder = _LoopBuilder(attention)
        loop = builder.loop_for([attention.exits[exit] for exit in exits])
        for node in (*builder.prologue, loop):
            position[node] = last
            writers = (writer for view in node.reads for writer in uses.writers[view.buffer])
            needs[node] = [operand for operand in node.operands if operand in position]
            needs[node] += (writer for writer in writers if writer not in exits)
        needs[loop] += builder.prologue
        for exit in exits:
            needs[exit] = [loop]  # so that whatever needed the exit follows the loop
    return [node for node in in_order(needs, position.__getitem__) if node not in attention.exits]


def _generations(attention: Attention, nodes: Sequence[Node], uses: Uses) -> list[list[Node]]:
    """The exits, in generations that can each share a loop. One that needs another's result is in a later generation.

    In a gradient, `O = P V` is the first generation if `dO` is computed from `O`, and `dQ`, `dK` and `dV` the second.
    """
    exits_before: dict[Node, int] = {}  # the most that lie on one path to the node
    generations: dict[int, list[Node]] = defaultdict(list)
    for node in nodes:
        paths = (exits_before[other] + (other in attention.exits) for other in uses.needs[node])
        exits_before[node] = max(paths, default=0)
        if node in attention.exits:
            generations[exits_before[node]].append(node)
    return list(generations.values())


class _LoopBuilder:
    """Copies what some exits need into a block that works on one band of one matrix."""

    def __init__(self, attention: Attention):
        self.attention = attention
        self.batch = attention.shape[:-2]
        self.columns = attention.shape[-1]  # of a band
        shift = first_hidden_diagonal(attention)
        if shift is not None:
            last_row = FIRST_ROW + ROWS - 1
            self.columns = smallest(self.columns, largest(last_row + shift, 1))
        self.prologue: list[Node] = []  # which runs before the loop
        self.body: list[Node] = []
        self.inputs: list[View] = []
        self.copies: dict[Node, Node] = {}  # in the body, of nodes outside it
        self.bands: dict[Buffer, View] = {}  # in the body, of the buffers of scores
        self.moving: dict[View, Buffer] = {}  # maps where a batch's matrices start to the buffer of the current one

    def loop_for(self, exits: Sequence[Product]) -> Tiled:
        written = [self._add_exit(exit) for exit in exits]
        return Tiled(
            self.attention.shape,
            exits[0].dtype,
            [],
            blocks=[Block(self.body, written)],
            inputs=self.inputs,
            outputs=[exit.out.view for exit in exits],
            cursors=[Cursor(buffer, places) for places, buffer in self.moving.items()],
            first_row=FIRST_ROW,
            rows=ROWS,
            is_independent=all(exit.out.view.shape[:-2] == self.batch for exit in exits),
        )

    def _add_exit(self, exit: Product) -> View:
        """Add one band's share of an exit to the body, and return the view that it writes."""
        scores = self._band_of(exit.x.view.buffer)
        y = self._input_matrix(exit.y.view)
        out = self._current_matrix(exit.out.view)
        is_transposed = exit.x.view != self.attention.scores[exit.x.view.buffer].view
        if is_transposed:  # out += band' @ y[band]
            scores = scores.mT
            y = y.narrowed(0, FIRST_ROW, ROWS)
            out = out.narrowed(0, 0, self.columns)
        else:  # out[band] = band @ y
            y = y.narrowed(0, 0, self.columns)
            out = out.narrowed(0, FIRST_ROW, ROWS)
        accumulates = is_transposed or exit.out.view.shape[:-2] != self.batch
        if accumulates:
            zeros = Constant(exit.out.view.shape, exit.dtype, [], 0)
            self.prologue.append(Store(zeros.shape, exit.dtype, [zeros], exit.out.view, source=exit.source))
            self.inputs.append(exit.out.view)
        self._add_product(exit, scores, y, out, accumulates=accumulates)
        return out

    def _band_of(self, scores: Buffer) -> View:
        """The current band of some scores. The first call adds to the body what computes it."""
        if scores in self.bands:
            return self.bands[scores]
        band = View.new((ROWS, self.columns), scores.dtype)
        self.bands[scores] = band
        writer = self.attention.scores[scores].writer
        if isinstance(writer, Product):
            x = self._input_matrix(writer.x.view).narrowed(0, FIRST_ROW, ROWS)
            y = self._input_matrix(writer.y.view).narrowed(1, 0, self.columns)
            self._add_product(writer, x, y, band)
        else:
            value = self._in_band(writer.operands[0])
            self.body.append(Store(band.shape, value.dtype, [value], band, source=writer.source))
        return band

    def _add_product(self, original: Product, x: View, y: View, out: View, *, accumulates: bool = False) -> None:
        operands = {"x": Operand.of(x), "y": Operand.of(y), "out": Operand.of(out)}
        self.body.append(replace(original, shape=out.shape, accumulates=accumulates, **operands))

    def _in_band(self, node: Node) -> Node:
        """The node of the body that gives the current band of a value."""
        if node not in self.copies:
            self.copies[node] = self._copy(node)
        return self.copies[node]

    def _copy(self, node: Node) -> Node:
        rows, columns = (1, 1, *node.shape)[-2:]
        shape = _unless_one(rows, ROWS), _unless_one(columns, self.columns)
        if isinstance(node, Constant):
            return replace(node, shape=shape)
        if isinstance(node, Load) and node.view.buffer in self.attention.scores:
            return Load.of(self._band_of(node.view.buffer))
        # A mask that is computed from positions is computed again in each band, and so needs no memory either.
        is_computed_matrix = isinstance(node, Compute) and rows != 1 and columns != 1
        if node in self.attention.members or is_computed_matrix:
            copy = replace(node, shape=shape, operands=[self._in_band(operand) for operand in node.operands])
            self.body.append(copy)
            return copy
        all_rows, all_columns = self.attention.shape[-2:]
        matrix = self._input_matrix(
            self._in_memory(node), (_unless_one(rows, all_rows), _unless_one(columns, all_columns))
        )
        if rows != 1:
            matrix = matrix.narrowed(0, FIRST_ROW, ROWS)
        if columns != 1:
            matrix = matrix.narrowed(1, 0, self.columns)
        return Load.of(matrix)

    def _in_memory(self, node: Node) -> View:
        """Where a value from outside the attention lies. One that is computed is stored before the loop."""
        if isinstance(node, Load):
            return node.view
        view = View.new(node.shape, node.dtype)
        self.prologue.append(Store(node.shape, node.dtype, [node], view, source=node.source))
        return view

    def _input_matrix(self, view: View, shape: Shape | None = None) -> View:
        """The current matrix of a batch that the loop reads."""
        self.inputs.append(view)
        return self._current_matrix(view, shape)

    def _current_matrix(self, view: View, shape: Shape | None = None) -> View:
        """One matrix of a batch, broadcast to `shape` if that is given, in a buffer that moves with the loop."""
        view = view.broadcast(self.batch + (shape or view.shape[-2:]))
        places = View(view.buffer, self.batch, view.strides[:-2])
        if places not in self.moving:
            self.moving[places] = replace(view.buffer, fill=None, contents=None)
        return View(self.moving[places], view.shape[-2:], view.strides[-2:], view.offset)


def _unless_one(size: Dim, other: Dim) -> Dim:
    """`other`, unless `size` is an axis that broadcasts."""
    return 1 if size == 1 else other
