"""Builds nodes. Ops that only move data become views, and cost nothing unless a copy is needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ...dialects import pd
from ...dialects.core.dtypes import INT64, DType
from ...dialects.core.schema import Schema
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.shapes.dims import Dim, Shape
from .nodes import Compute, Constant, Gather, HostStage, Load, Node, Store
from .operands import Windows
from .steps import Sizing
from .views import POSITIONS, Buffer, Order, View

N = TypeVar("N", bound=Node)
# Each has a node for each tensor. It may also ask for the `builder`, and for `out`, the first result's tensor.
LOWERINGS = OpTable(OpFunction, extras=["builder", "out"])
lowers = LOWERINGS.register


class Factors(NamedTuple):
    """The arguments of a `matmul`."""

    x: Node
    y: Node
    transpose_x: bool
    transpose_y: bool


class Piece(NamedTuple):
    """A value that fills part of a `concat`, from the index `corner` on."""

    node: Node
    corner: Shape


class Pick(NamedTuple):
    """The arguments of an `index_select`."""

    x: Node
    indices: Node
    axis: int


class Sort(NamedTuple):
    """The arguments of an `argsort`."""

    x: Node
    axis: int
    descending: bool


class OneHot(NamedTuple):
    """Zeros, with one of `values` in each row along `axis`, at the place that `indices` names. Those are checked."""

    indices: Node
    values: Node
    axis: int


class Entries(NamedTuple):
    """Some entries of a sparse matrix. The nodes broadcast to `shape`."""

    shape: Shape
    sources: Node
    targets: Node
    weights: Node | None


class SparseSum(NamedTuple):
    """Along `axis`, each of `extent` slices is `zero` plus the weighted slices of `x` that its entries name."""

    x: Node
    axis: int
    extent: Dim
    entries: list[Entries]
    zero: float  # -0.0 keeps the sign of a zero that is only moved


class GraphBuilder:
    """Collects the nodes of a block, each after what it needs.

    `exp(x.T) + 1` for an `x` of `[m, n]` becomes

        Load     x as [n, m], with strides (1, n)      the transpose, which costs nothing
        Compute  exp of that
        Compute  add of that and Constant 1

    A computed value has no memory until an op needs to view it in another way. It then gets a `Store`, its home, laid
    out as its operands are. An op may also look behind its operand, as a sum does to make a product of its own. What it
    passes over is then dead, and fusion drops it.
    """

    def __init__(self, seed: View, inputs: Iterable[View] = ()):
        self.seed = seed
        self.inputs = {view.buffer for view in inputs}  # which exist before the block runs, and after it
        self.nodes: list[Node] = []  # all but constants and loads
        self.first_sizing = self.sizing = Sizing()
        self.source = ""
        self.homes: dict[Node, View] = {}
        self.copies: dict[Buffer, Store] = {}  # for each buffer that holds one value, the store that fills it
        self.dense_copies: dict[Node, View] = {}
        self.narrow_copies: dict[tuple[Node, Shape], Buffer] = {}  # of values of bfloat16, by their strides
        self.before_reshape: dict[Node, Node] = {}
        self.windows: dict[Node, Windows] = {}
        self.factors: dict[Node, Factors] = {}
        self.picks: dict[Node, Pick] = {}
        self.sorts: dict[Node, Sort] = {}  # by their indices
        self.one_hots: dict[Node, OneHot] = {}
        self.sparse_sums: dict[Node, SparseSum] = {}
        self.pieces: dict[Node, list[Piece]] = {}
        self.reductions: dict[tuple[Schema, Node, tuple[int, ...]], Node] = {}
        self.used_once: set[Node] = set()

    def add(self, node: N) -> N:
        node.source = self.source
        self.nodes.append(node)
        if isinstance(node, HostStage):
            self.sizing = node.sizing
        return node

    def compute(self, op: Schema, shape: Shape, dtype: DType, *operands: Node) -> Node:
        return self.add(Compute(shape, dtype, list(operands), op))

    def cast(self, node: Node, dtype: DType) -> Node:
        if node.dtype == dtype:
            return node
        return self.compute(pd.cast, node.shape, dtype, node)

    def store(self, node: Node, view: View) -> View:
        self.add(Store(view.shape, node.dtype, [node], view))
        return view

    def copy(self, node: Node, order: Order = None) -> View:
        view = View.new(node.shape, node.dtype, order)
        self.copies[view.buffer] = self.add(Store(view.shape, node.dtype, [node], view))
        return view

    def view(self, node: Node) -> View:
        """Where the node's value is in memory."""
        if isinstance(node, Load) and not node.view.buffer.is_positions:
            return node.view
        if node not in self.homes:
            self.homes[node] = self.copy(node, node.order)
        return self.homes[node]

    def dense(self, node: Node) -> View:
        """Where the node's value is in memory in row-major order."""
        if (isinstance(node, Load) or node.order is None) and (view := self.view(node)).is_dense:
            return view
        if node not in self.dense_copies:
            self.dense_copies[node] = self.copy(node)
        return self.dense_copies[node]

    def moved(self, node: Node, shape: Shape, move: Callable[[View], View]) -> Node:
        if isinstance(node, Constant):
            return Constant(shape, node.dtype, [], node.value)
        if isinstance(node, Load):
            return Load.of(move(node.view))
        return Load.of(move(self.view(node)))

    def reshape(self, node: Node, shape: Shape) -> Node:
        if shape == node.shape:
            return node
        original = self.before_reshape.get(node, node)
        if shape == original.shape:
            return original
        if isinstance(node, Constant):
            return Constant(shape, node.dtype, [], node.value)
        if isinstance(node, Compute) and shape == (1,) * (len(shape) - len(node.shape)) + node.shape:
            return self.add(replace(node, shape=shape))
        if isinstance(original, Load):
            view = original.view
        else:
            view = self.view(original)
        result = Load.of(view.reshaped(shape) or View.dense(self.dense(original), shape))
        self.before_reshape[result] = original
        return result

    def transpose(self, node: Node, perm: Sequence[int]) -> Node:
        if list(perm) == sorted(perm):
            return node
        return self.moved(node, tuple(node.shape[axis] for axis in perm), lambda view: view.transposed(perm))


def positions(shape: Shape) -> Load:
    """Each element's place in row-major order."""
    return Load.of(View.dense(View(POSITIONS, (), ()), shape))


def positions_along(shape: Shape, axis: int) -> Load:
    """Each element's index along one axis."""
    return Load.of(View(POSITIONS, shape, tuple(int(each == axis) for each in range(len(shape)))))


def gather(builder: GraphBuilder, op: Schema, shape: Shape, source: View, index: Node, axis: int) -> Node:
    first = source.narrowed(axis, 0, shape[axis], 0)._replace(shape=shape)
    return builder.add(Gather(shape, source.buffer.dtype, [index], op, first, source.shape[axis], source.strides[axis]))


def checked(builder: GraphBuilder, op: Schema, index: Node, extent: Dim) -> Node:
    """The indices counted from the front. One that is out of range is an error."""
    nowhere = View(POSITIONS, index.shape, (0,) * len(index.shape))
    return builder.add(Gather(index.shape, INT64, [index], op, nowhere, extent, 1))
