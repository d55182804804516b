"""What a program becomes before fusion: arithmetic on loads, with stores, matrix products and NumPy calls."""

from dataclasses import dataclass

import numpy as np

from ...dialects.core.dtypes import Array, DType
from ...dialects.core.schema import Schema
from ...dialects.ir.operation import PdOperation
from ...dialects.shapes.dims import Dim, Shape
from .views import View


@dataclass(eq=False)
class Node:
    """Operands broadcast to `shape`."""

    shape: Shape
    dtype: DType
    operands: "list[Node]"

    @property
    def reads(self) -> list[View]:
        return [operand.view for operand in self.operands if isinstance(operand, Load)]

    @property
    def writes(self) -> list[View]:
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


@dataclass(eq=False)
class Compute(Node):
    op: Schema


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
class Product(Node):
    """The matrix product of two loads, summed to the shape of `view`."""

    view: View

    @property
    def writes(self) -> list[View]:
        return [self.view]


@dataclass(eq=False)
class Interpreted(Node):
    """An op that runs on NumPy. Its operands are loads."""

    operation: PdOperation
    results: list[View]

    @property
    def writes(self) -> list[View]:
        return self.results
