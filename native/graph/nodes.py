"""What a program becomes before fusion: arithmetic on loads and stores, which fuses, and nodes that stand alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...dialects.core.dtypes import Array, DType
from ...dialects.core.schema import Schema
from ...dialects.pd.windows import Slide
from ...dialects.shapes.dims import Dim, Shape
from .operands import Operand
from .steps import Sizing, Template
from .views import Buffer, Order, View


@dataclass(eq=False)
class Node:
    """A value, or a piece of work on memory. Its operands broadcast to `shape`."""

    shape: Shape
    dtype: DType
    operands: "list[Node]"
    source: str = field(default="", kw_only=True)  # the op that it came from
    order: Order = field(default=None, kw_only=True)  # in which its elements are best gone through

    def __post_init__(self) -> None:
        alike = (operand.order for operand in self.operands if operand.shape == self.shape)
        self.order = next(filter(None, alike), None)

    @property
    def reads(self) -> list[View]:
        return [operand.view for operand in self.operands if isinstance(operand, Load)]

    @property
    def writes(self) -> list[View]:
        return []

    @property
    def inner_blocks(self) -> "list[Block]":
        """The bodies of a loop or a branch."""
        return []


@dataclass(eq=False)
class Constant(Node):
    value: float | np.generic | Array


@dataclass(eq=False)
class Load(Node):
    view: View

    @staticmethod
    def of(view: View) -> "Load":
        return Load(view.shape, view.buffer.dtype, [], view)

    def __post_init__(self) -> None:
        self.order = self.view.order


@dataclass(eq=False)
class Compute(Node):
    op: Schema


class RowQuotient(Compute):
    """Divides each element of a row by the row's sum, as a softmax does, by multiplying it by the reciprocal.

    That is settled here and not in a kernel, so that every kernel which computes the value again rounds it alike.
    """


@dataclass(eq=False)
class Gather(Node):
    """The element of `view`, moved by `step` times the operand, which is an index into an axis of size `extent`."""

    op: Schema
    view: View
    extent: Dim
    step: Dim

    @property
    def reads(self) -> list[View]:
        return [*super().reads, self.view]


@dataclass(eq=False)
class Reduce(Node):
    """A sum or maximum that is complete at the end of its row, so that the same kernel can go on to use it."""

    op: Schema
    axes: tuple[int, ...]  # counted from the end; they stay, with size 1


@dataclass(eq=False)
class Store(Node):
    """With `op`, all that meets in one element of `view` is summed or maximised there, in the dtype `total`."""

    view: View
    op: Schema | None = None
    total: DType | None = None
    may_be_plain: bool = False  # at some sizes, nothing meets

    @property
    def writes(self) -> list[View]:
        return [self.view]


@dataclass(eq=False)
class Scatter(Store):
    """Accumulates its first operand, as many elements beyond `view` as its second says. That is less than `reach`."""

    reach: Dim = 1


Fusible = Compute | Gather | Reduce | Store


@dataclass(eq=False)
class Product(Node):
    """`x @ y`, summed to the shape of `out`. All three have one rank."""

    x: Operand
    y: Operand
    out: Operand
    accumulates: bool = False  # whether it is added to what `out` holds
    in_bfloat16: bool = False  # whether `x` and `y` are rounded to that as they are read, unless they are stored so

    @property
    def mT(self) -> "Product":
        """The same product, as `out' = y' @ x'`."""
        return replace(self, x=self.y.mT, y=self.x.mT, out=self.out.mT)

    @property
    def reads(self) -> list[View]:
        if self.accumulates:
            return [self.x.memory, self.y.memory, self.out.memory]
        return [self.x.memory, self.y.memory]

    @property
    def writes(self) -> list[View]:
        return [self.out.view]


@dataclass(eq=False)
class Depthwise(Node):
    """`y` is the convolution of each plane of `x` with its channel's `filter`, which is `[C, kh, kw]`.

    If it `spreads`, `y` is the adjoint of that. If it `gives_filter`, `y` is a cotangent, and `filter` is the result.
    An image that it reads may be stored as bfloat16.
    """

    x: View
    filter: View
    y: View
    slides: Sequence[Slide]
    spreads: bool = False
    gives_filter: bool = False

    @property
    def reads(self) -> list[View]:
        if self.gives_filter:
            return [self.x, self.y]
        return [self.x, self.filter]

    @property
    def writes(self) -> list[View]:
        if self.gives_filter:
            return [self.filter]
        return [self.y]


@dataclass(eq=False)
class PaddingRepair(Node):
    """Follows a transposed convolution of `source_image` into `out`, and undoes any `inf * 0` that its padding gave.

    `filter` is dense, and is `[groups, channels of the source, channels of out, kh, kw]`.
    """

    source_image: View
    filter: View
    out: View
    slides: Sequence[Slide]
    in_bfloat16: bool = False  # as in a `Product`

    @property
    def reads(self) -> list[View]:
        return [self.source_image, self.filter, self.out]

    @property
    def writes(self) -> list[View]:
        return [self.out]


class SparseMatrix(NamedTuple):
    """Each entry adds the slice at its source, times its weight, to the slice at its target."""

    # A 0; for each target and one more, where its entries end in what follows; the entries' numbers, by target.
    groups: View
    sources: View
    weights: View | None


@dataclass(eq=False)
class SparseProduct(Node):
    """Along `axis`, each slice of `out` is `zero` plus some slices of `x`. Both are dense."""

    x: View
    out: View
    axis: int
    matrix: SparseMatrix
    zero: float

    @property
    def reads(self) -> list[View]:
        return [self.x, *filter(None, self.matrix)]

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass(eq=False)
class Sequential(Node):
    """A scatter, scan or sort of dense views. For `index_add` it only sorts the targets.

    `shape` is `[outer, length, inner]`.
    """

    op: Schema
    inputs: list[View]
    out: View
    option: str = ""
    extent: Dim = 0  # of the result's middle axis, where that is not `length`
    updates: bool = False

    @property
    def reads(self) -> list[View]:
        if self.updates:
            return [*self.inputs, self.out]
        return self.inputs

    @property
    def writes(self) -> list[View]:
        return [self.out]


@dataclass(eq=False)
class HostStage(Node):
    """Something that Python does, with the loads that are its operands. The plan is made again from there."""

    sizing: Sizing = field(default_factory=Sizing, kw_only=True)  # of what follows


@dataclass(eq=False)
class Measure(HostStage):
    """The elements of its operand are the values of these symbols."""

    symbols: Sequence[Dim]
    capacity: str = ""  # if it counts a loop's trips, the symbol for how many rows that loop could save


@dataclass(eq=False)
class Interpreted(HostStage):
    """An op that runs on NumPy. The last operand is the call's seed."""

    template: Template
    results: list[View]

    @property
    def writes(self) -> list[View]:
        return self.results


@dataclass(eq=False)
class HostControlFlow(HostStage):
    """A branch or a loop that Python runs. Its operands are the op's, and then the call's seed."""

    template: Template
    results: list[View]
    blocks: "list[Block]"
    carried: int  # how many of the operands are carried values,
    scanned: int  # and how many after those are sequences
    reverse: bool

    @property
    def inner_blocks(self) -> "list[Block]":
        return self.blocks

    @property
    def writes(self) -> list[View]:
        return self.results


@dataclass(eq=False)
class Block:
    """Nodes in an order in which they can run. Once the block is scheduled, they are its stages."""

    nodes: list[Node]
    results: list[View]
    sizing: Sizing = field(default_factory=Sizing)
    arguments: list[View] = field(default_factory=list)
    aliases: dict[Buffer, Buffer] = field(default_factory=dict)  # buffers that lie in an argument's memory
    orders: Sequence[Order] = ()  # of the first arguments' axes in memory

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of the blocks inside it."""
        for node in self.nodes:
            yield node
            for block in node.inner_blocks:
                yield from block.walk()


class Cursor(NamedTuple):
    """A buffer that is part of another, and moves with a loop: it starts at the element `places[trip]`."""

    buffer: Buffer
    places: View


@dataclass(eq=False)
class RegionNode(Node):
    """A loop or a branch. The buffers that its blocks use, beyond `inputs` and `outputs`, are their own."""

    blocks: list[Block]
    inputs: list[View]
    outputs: list[View]
    cursors: list[Cursor]

    @property
    def inner_blocks(self) -> list[Block]:
        return self.blocks

    @property
    def moving(self) -> list[Buffer]:
        """The buffers whose addresses the loop itself sets."""
        return [cursor.buffer for cursor in self.cursors]

    @cached_property
    def outer_buffers(self) -> set[Buffer]:
        return {*(view.buffer for view in (*self.inputs, *self.outputs)), *self.moving}

    @property
    def reads(self) -> list[View]:
        return self.inputs

    @property
    def writes(self) -> list[View]:
        return self.outputs


@dataclass(eq=False)
class Tiled(RegionNode):
    """Runs its block for each matrix of `shape`, a band of rows at a time. Two symbols tell it which rows."""

    first_row: Dim
    rows: Dim
    is_independent: bool  # whether no two matrices add to the same memory


@dataclass(eq=False)
class Chain(RegionNode):
    """Runs its block on a few channels at a time. `counts` are the images, if it goes over those, and the channels.

    The symbols `widths` tell it how many of each, and divide `counts`. It gets several images only with all channels.
    """

    counts: Shape
    widths: Shape


@dataclass(eq=False)
class Branch(RegionNode):
    """Runs its first block or its second."""

    condition: View


class Carry(NamedTuple):
    """A trip reads `now` and writes `next`. Those are `first` and `second` by turns, so nothing is copied."""

    first: View
    second: View
    now: View
    next: View


@dataclass(eq=False)
class Loop(RegionNode):
    """Its blocks are a test that sets `goes_on`, if it has that, the body, and one that copies out the carried values.

    Without a test, `shape` holds the number of trips. With one, the cursors start again after that many.
    """

    carries: list[Carry]
    goes_on: View | None = None

    @property
    def moving(self) -> list[Buffer]:
        return [*super().moving, *(view.buffer for carry in self.carries for view in (carry.now, carry.next))]
