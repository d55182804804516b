"""Joins a product and the elementwise kernel that first reads its result into one stage.

In `gelu(x @ w + b)`, the sum and the activation then run on a few rows at a time, just after those are made. If nothing
else reads the product, it never goes to memory.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from ...dialects.shapes.dims import Dim, bounds
from ..graph.nodes import HostStage, Load, Node, Product
from ..graph.views import Buffer, View
from .loops import FusedKernel

MIN_COLUMNS = 32  # a kernel that stands alone fills its vectors from several shorter rows
MAX_ACCESSES = 32
MAX_STAGES_PASSED = 8  # by a product that moves down to its kernel


class FusedProduct(Node):
    """A product, and its epilogue: a kernel whose two loops go over the rows and the columns of the result."""

    def __init__(self, product: Product, kernel: FusedKernel, *, is_only_reader: bool):
        super().__init__(product.shape, product.dtype, [], source=product.source)
        self.product = product
        self.kernel = kernel
        self.result = product.out.view.buffer
        # Where the kernel can write over the result, that is better: the product fetches that memory as it goes.
        is_overwritten = any(self.result in buffers for buffers in kernel.overwrites.values())
        self.needs_only_strips = is_only_reader and not is_overwritten

    @property
    def reads(self) -> list[View]:
        return [*self.product.reads, *(view for view in self.kernel.reads if view.buffer is not self.result)]

    @property
    def writes(self) -> list[View]:
        return [*self.product.writes, *self.kernel.writes]


def with_epilogues(stages: Sequence[Node], results: Sequence[View]) -> list[Node]:
    """The stages, with each kernel joined to the last product that it reads, where the stages between allow that."""
    readers: dict[Buffer, list[int]] = defaultdict(list)
    writers: dict[Buffer, list[int]] = defaultdict(list)
    for index, stage in enumerate(stages):
        for buffer in {view.buffer for view in stage.reads}:
            readers[buffer].append(index)
        for buffer in {view.buffer for view in stage.writes}:
            writers[buffer].append(index)
    returned = {view.buffer for view in results}

    joined: dict[int, Node] = dict(enumerate(stages))
    last_host_stage = -1
    for index, stage in enumerate(stages):
        if isinstance(stage, HostStage):
            last_host_stage = index
        if not isinstance(stage, FusedKernel):
            continue
        needed = {last_host_stage}
        for view in (*stage.reads, *stage.writes):
            needed.update(writer for writer in writers[view.buffer] if writer < index)
        place = max((each for each in needed if isinstance(joined.get(each), Product)), default=-1)
        product = joined.get(place)
        if not isinstance(product, Product) or not (kernel := _as_epilogue(stage, product)):
            continue
        result = product.out.view.buffer
        if writers[result] != [place] or readers[result][0] != index:
            continue
        fused = FusedProduct(product, kernel, is_only_reader=readers[result] == [index] and result not in returned)
        between = stages[place + 1 : index]
        if max(needed) == place:
            joined[place] = fused
            del joined[index]
        elif len(between) <= MAX_STAGES_PASSED and all(isinstance(each, FusedKernel) for each in between):
            joined[index] = fused
            del joined[place]
    return [joined[index] for index in sorted(joined)]


def _as_epilogue(kernel: FusedKernel, product: Product) -> FusedKernel | None:
    """The kernel with a loop over the product's rows and one over its columns, if it can have those."""
    if kernel.space.axes or len(kernel.accesses) > MAX_ACCESSES or not (shape := _matrix_shape(product)):
        return None
    rows, columns = shape
    if bounds(columns)[1] < MIN_COLUMNS or not (epilogue := kernel.over_matrix(rows, columns)):
        return None
    for index, access in enumerate(epilogue.accesses):
        if access.view.buffer is product.out.view.buffer:
            strides = [loop.strides[index] for loop in epilogue.loops]
            if not (isinstance(access, Load) and strides == [columns, 1] and access.view.offset == 0):
                return None
    return epilogue


def _matrix_shape(product: Product) -> tuple[Dim, Dim] | None:
    """The rows and the columns of the result, if at every size it is one dense matrix that fills its buffer.

    A batch axis that only `x` has joins the rows, and one that only `y` has joins the columns.
    """
    out = product.out.view
    if product.accumulates or not product.out.is_plain:
        return None
    rows: list[int] = []
    columns: list[int] = []
    for axis, (of_x, of_y) in enumerate(zip(product.x.shape[:-2], product.y.shape[:-2], strict=True)):
        if of_y == 1 or out.shape[axis] == 1:
            rows.append(axis)
        elif of_x == 1:
            columns.append(axis)
        else:
            return None
    rows.append(len(out.shape) - 2)
    columns.append(len(out.shape) - 1)
    if not out.transposed([*rows, *columns]).is_whole:
        return None
    return prod(out.shape[axis] for axis in rows), prod(out.shape[axis] for axis in columns)
