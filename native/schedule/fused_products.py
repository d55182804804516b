"""A product with fused kernels of its own: a prologue for each operand, and an epilogue for the result.

The product calls such a kernel on one block of a matrix at a time. So the kernel gets three loops: over planes, over
rows, and over the columns of one plane. A convolution's matrix is `[channels, images * pixels]`. If a kernel also reads
a scale for each image and channel, each image is a plane. Most often all the columns are one.
"""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ...dialects.shapes.dims import Dim, bounds
from ..graph.nodes import Node, Product, Reduce, Store
from ..graph.operands import Operand
from ..graph.views import Buffer, View
from .groups import Group
from .loops import FusedKernel, KernelLoop

PLANES, ROWS, COLUMNS = range(3)  # the kernel's loops
MIN_COLUMNS = 32  # a kernel that stands alone fills its vectors from several shorter rows
MAX_ACCESSES = 32


class Prologue(NamedTuple):
    """A kernel that computes an operand, which has no memory but one block's."""

    kernel: FusedKernel
    is_transposed: bool  # whether the kernel's rows are the operand's columns

    @property
    def result(self) -> Buffer:
        return self.kernel.writes[0].buffer

    @property
    def mT(self) -> "Prologue":
        return self._replace(is_transposed=not self.is_transposed)


class Epilogue(NamedTuple):
    """A kernel that reads the result, a strip at a time."""

    kernel: FusedKernel
    needs_only_strips: bool  # whether the result can do without memory of its own


class FusedProduct(Node):
    def __init__(
        self, product: Product, x: Prologue | None = None, y: Prologue | None = None, epilogue: Epilogue | None = None
    ):
        super().__init__(product.shape, product.dtype, [], source=product.source)
        self.product = product
        self.x = x
        self.y = y
        self.epilogue = epilogue

    @staticmethod
    def of(stage: "Product | FusedProduct") -> "FusedProduct":
        return stage if isinstance(stage, FusedProduct) else FusedProduct(stage)

    @property
    def mT(self) -> "FusedProduct":
        """The same product, as `out' = y' @ x'`. It must have no epilogue."""
        return FusedProduct(self.product.mT, self.y and self.y.mT, self.x and self.x.mT)

    @property
    def kernels(self) -> list[FusedKernel]:
        return [each.kernel for each in (self.x, self.y, self.epilogue) if each]

    @property
    def inputs(self) -> list[View]:
        """The memory that the operands come from."""
        prologues = [each for each in (self.x, self.y) if each]
        computed = {prologue.result for prologue in prologues}
        as_they_lie = [view for view in self.product.reads if view.buffer not in computed]
        return as_they_lie + [view for prologue in prologues for view in prologue.kernel.reads]

    @property
    def reads(self) -> list[View]:
        if not self.epilogue:
            return self.inputs
        result = self.product.out.view.buffer
        return self.inputs + [view for view in self.epilogue.kernel.reads if view.buffer is not result]

    @property
    def writes(self) -> list[View]:
        if not self.epilogue:
            return self.product.writes
        return self.product.writes + self.epilogue.kernel.writes


class Matrix(NamedTuple):
    """A view, of which the first few axes make the rows, and the others the columns."""

    view: View
    row_axes: int

    @staticmethod
    def of(operand: Operand, column_axes: Collection[int]) -> "Matrix":
        perm = sorted(range(len(operand.ranks)), key=lambda axis: axis in column_axes)
        row_axes = sum(rank for axis, rank in enumerate(operand.ranks) if axis not in column_axes)
        return Matrix(operand.transposed(perm).view, row_axes)

    @property
    def has_dense_rows(self) -> bool:
        columns = [axis for axis in range(self.row_axes, len(self.view.shape)) if self.view.shape[axis] != 1]
        return bool(columns) and self.view.strides[columns[-1]] == 1

    @property
    def mT(self) -> "Matrix":
        rank = len(self.view.shape)
        perm = [*range(self.row_axes, rank), *range(self.row_axes)]
        return Matrix(self.view.transposed(perm), rank - self.row_axes)


class ProductMatrices(NamedTuple):
    """Each is None unless it is one matrix at every size, with each element in one place."""

    x: Matrix | None = None
    y: Matrix | None = None
    out: Matrix | None = None

    @staticmethod
    def of(product: Product) -> "ProductMatrices":
        """A batch axis joins the rows, the columns or the depth, by the operands in which its size is not 1."""
        *batch, row_axis, column_axis = range(len(product.x.ranks))
        depth: list[int] = []
        columns: list[int] = []
        x, y, out = product.x.shape, product.y.shape, product.out.shape
        for axis in batch:
            if out[axis] == 1:
                depth.append(axis)
            elif x[axis] == 1:
                columns.append(axis)
            elif y[axis] != 1:
                return ProductMatrices()
        result = Matrix.of(product.out, [*columns, column_axis])
        # An operand is read many times over if the other is summed along an axis that it lacks, or may be.
        kept = [(y if axis in columns else x)[axis] for axis in batch if axis not in depth] + [x[-2], y[-1]]
        is_summed = kept != [size for axis, size in enumerate(out) if axis not in depth]
        if is_summed or any(x[axis] != y[axis] for axis in depth):
            return ProductMatrices(out=result)
        return ProductMatrices(
            None if product.x.image else Matrix.of(product.x, [*depth, column_axis]),
            None if product.y.image else Matrix.of(product.y, [*depth, row_axis]).mT,
            result,
        )


def over_matrix(kernel: FusedKernel, matrix: Matrix) -> FusedKernel | None:
    """The kernel with its loops over a matrix that it reads or writes, if all its accesses can be gone through so."""
    if not matrix.has_dense_rows:
        return None
    views = [access.view.broadcast(kernel.shape) for access in kernel.accesses]
    own = {view for view in views if view.buffer is matrix.view.buffer}
    if len(own) != 1 or len(views) > MAX_ACCESSES or not (aligned := _aligned(views, own.pop(), matrix.view)):
        return None
    is_written = any(view.buffer is matrix.view.buffer for view in kernel.writes)
    shape = matrix.view.shape
    for plane_axis in range(matrix.row_axes, len(shape)):
        sizes = prod(shape[: matrix.row_axes]), prod(shape[matrix.row_axes : plane_axis]), prod(shape[plane_axis:])
        if bounds(sizes[-1])[1] >= MIN_COLUMNS and (loops := _loops(aligned, sizes, kernel)):
            looped = FusedKernel(Group(kernel.nodes, 0, kernel.space), kernel.cpu, loops, is_prologue=is_written)
            return looped if looped.vector == COLUMNS and _reduces_along_columns(looped) else None
    return None


def _aligned(views: Sequence[View], source: View, target: View) -> list[View] | None:
    """Views with the shape of `source`, rearranged as that must be to give `target`. Both show all of one buffer."""
    source_order, target_order = (view.order or range(len(view.shape)) for view in (source, target))
    in_memory = target.transposed(target_order)
    if not (source.transposed(source_order).is_whole and in_memory.is_whole):
        return None
    reshaped = [view.transposed(source_order).reshaped(in_memory.shape) for view in views]
    if None in reshaped:
        return None
    return [view.transposed(np.argsort(target_order).tolist()) for view in filter(None, reshaped)]


def _loops(views: Sequence[View], sizes: tuple[Dim, Dim, Dim], kernel: FusedKernel) -> list[KernelLoop] | None:
    """`sizes` are the rows, the planes, and the columns of a plane."""
    reshaped = [view.reshaped(sizes) for view in views]
    if None in reshaped:
        return None
    rows, planes, columns = sizes
    down, between, across = zip(*(view.strides for view in filter(None, reshaped)), strict=True)
    if planes == 1:
        between = (0,) * len(views)
    return [
        KernelLoop(planes, between, False),
        KernelLoop(rows, down, False),
        KernelLoop(columns, across, bool(kernel.space.axes)),
    ]


def _reduces_along_columns(kernel: FusedKernel) -> bool:
    """Whether the columns of a plane all belong to one total, for each reduction that it has."""
    pairs = zip(kernel.accesses, kernel.loops[COLUMNS].strides, strict=True)
    return all(step == 0 for node, step in pairs if isinstance(node, Store) and isinstance(node.operands[0], Reduce))
