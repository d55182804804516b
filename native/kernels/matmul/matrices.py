"""A product at known sizes, as batches of matrices: which loops make its batch, rows, columns and depth."""

from itertools import islice
from math import prod
from typing import NamedTuple

from ...graph.nodes import Product
from ...graph.operands import Operand
from ..launch import BufferOffset, LaunchContext
from .offsets import Image


class StridedLoop(NamedTuple):
    """How one step moves through memory, and through the image if the operand is a convolution's windows."""

    size: int
    stride: int = 0
    down: int = 0
    across: int = 0


Axis = list[StridedLoop]  # outermost first


class Matrices(NamedTuple):
    place: BufferOffset
    image: Image[int]
    batch: Axis
    rows: Axis
    columns: Axis

    @property
    def mT(self) -> "Matrices":
        return self._replace(rows=self.columns, columns=self.rows)


def as_matrices(product: Product, context: LaunchContext) -> tuple[Matrices, Matrices, Matrices]:
    """The product's `x`, `y` and `out`.

    Each axis joins the batch, the rows, the columns or the depth, by the operands in which its size is not 1. So
    `[m, k] @ [b, k, n]` is one product with `b * n` columns, and `[b, m, k] @ [b, k, n]`, summed over `b`, is one
    with the depth `b * k`.
    """
    *x_batch, x_rows, x_depth = _axes(product.x, context)
    *y_batch, y_depth, y_columns = _axes(product.y, context)
    *out_batch, out_rows, out_columns = _axes(product.out, context)
    x = _without_axes(product.x, context)
    y = _without_axes(product.y, context)
    out = _without_axes(product.out, context)
    for of_x, of_y, of_out in (
        *zip(x_batch, y_batch, out_batch, strict=True),
        (x_rows, [], out_rows),
        ([], y_columns, out_columns),
        (x_depth, y_depth, []),
    ):
        if length(of_out) == 1:
            x.columns.extend(_repeated_to_match(of_x, of_y))
            y.rows.extend(_repeated_to_match(of_y, of_x))
        elif length(of_y) == 1:
            x.rows.extend(of_x)
            out.rows.extend(of_out)
        elif length(of_x) == 1:
            y.columns.extend(of_y)
            out.columns.extend(of_out)
        else:
            x.batch.extend(of_x)
            y.batch.extend(of_y)
            out.batch.extend(of_out)
    return x, y, out


def length(axis: Axis) -> int:
    return prod([loop.size for loop in axis])


def merged(axis: Axis) -> list[StridedLoop]:
    """The axis in as few loops as can be, and at least one, innermost first."""
    loops: list[StridedLoop] = []
    for loop in reversed(axis):
        if loop.size == 1:
            continue
        if loops and _continues(loop, loops[-1]):
            loops[-1] = loops[-1]._replace(size=loops[-1].size * loop.size)
        else:
            loops.append(loop)
    return loops or [StridedLoop(size=1, stride=1)]


def _continues(outer: StridedLoop, inner: StridedLoop) -> bool:
    """Whether a step of `outer` goes on from where `inner` ends."""
    size, stride, down, across = inner
    return (outer.stride, outer.down, outer.across) == (size * stride, size * down, size * across)


def _repeated_to_match(axis: Axis, other: Axis) -> Axis:
    if length(axis) == 1:
        return [StridedLoop(length(other))]
    return axis


def _axes(operand: Operand, context: LaunchContext) -> list[Axis]:
    view = operand.view
    columns = [view.shape, view.strides, *(guard.view.strides for guard in operand.guards)]
    loops = (StridedLoop(*map(context.size_of, dims)) for dims in zip(*columns, strict=True))
    return [list(islice(loops, rank)) for rank in operand.ranks]


def _without_axes(operand: Operand, context: LaunchContext) -> Matrices:
    image = Image(is_padded=0, top=0, left=0, height=0, width=0)
    if operand.guards:
        down, across = operand.guards
        image = Image(1, *map(context.size_of, (down.view.offset, across.view.offset, down.extent, across.extent)))
    return Matrices(context.place(operand.view), image, [], [], [])
