"""Joins a product and the kernel that first reads its result into one stage.

In `gelu(x @ w + b)`, the sum and the activation then run on a few rows at a time, just after those are made. If nothing
else reads the product, it never goes to memory. Of a kernel that reduces, as a norm does, the first sweep joins.
"""

from collections.abc import Sequence
from math import prod

from ..graph.nodes import HostStage, Node, Product
from ..graph.views import Buffer, View, typical
from .dependencies import Accesses
from .first_sweep import Halves, cut_after_first_sweep
from .fused_products import Epilogue, FusedProduct, ProductMatrices, over_matrix
from .loops import FusedKernel
from .recompute import is_large_beside

MAX_STAGES_PASSED = 8  # by a product that moves down to its kernel


def with_epilogues(stages: Sequence[Node], results: Sequence[View]) -> list[Node]:
    """The stages, with each kernel joined to the last product that it reads, where the stages between allow that."""
    accesses = Accesses(stages)
    returned = {view.buffer for view in results}
    joined = [[stage] for stage in stages]  # what runs in the place of each
    last_host_stage = -1
    for index, stage in enumerate(stages):
        if isinstance(stage, HostStage):
            last_host_stage = index
        if not isinstance(stage, FusedKernel):
            continue
        buffers = {view.buffer for view in (*stage.reads, *stage.writes)}
        needed = {writer for buffer in buffers for writer in accesses.writers[buffer] if writer < index}
        place = max((each for each in needed if joined[each] and isinstance(joined[each][0], Product)), default=None)
        if place is None or not isinstance(product := stages[place], Product):
            continue
        result = product.out.view.buffer
        readers = accesses.readers[result]
        if accesses.writers[result] != [place] or readers[0] != index:
            continue
        can_move_up = max(*needed, last_host_stage) == place  # or else the product must move down
        if not can_move_up and not _can_be_passed(stages[place + 1 : index]):
            continue
        if not (parts := _joined(product, stage, is_only_reader=readers == [index] and result not in returned)):
            continue
        if can_move_up:
            joined[place] = parts[:1]
            joined[index] = parts[1:]
        else:
            joined[place] = []
            joined[index] = parts
    return [stage for each in joined for stage in each]


def _can_be_passed(stages: Sequence[Node]) -> bool:
    return len(stages) <= MAX_STAGES_PASSED and all(isinstance(stage, FusedKernel) for stage in stages)


def _joined(product: Product, kernel: FusedKernel, *, is_only_reader: bool) -> list[Node] | None:
    """The product with its epilogue, and then what is left of the kernel, if they can be joined and that pays."""
    result = product.out.view.buffer
    matrix = ProductMatrices.of(product).out
    if product.accumulates or not matrix or not matrix.view.is_whole:
        return None
    halves = cut_after_first_sweep(kernel)
    if not halves or not _cut_pays(kernel, halves, result) or not (epilogue := over_matrix(halves.first, matrix)):
        return None
    is_read_later = not is_only_reader or any(view.buffer is result for rest in halves.rest for view in rest.reads)
    # Where the kernel can write over the result, that is better: the product fetches that memory as it goes.
    is_overwritten = any(result in buffers for buffers in epilogue.overwrites.values())
    needs_only_strips = not is_read_later and not is_overwritten
    return [FusedProduct(product, epilogue=Epilogue(epilogue, needs_only_strips)), *halves.rest]


def _cut_pays(kernel: FusedKernel, halves: Halves, result: Buffer) -> bool:
    """It does if no second pass is left. Otherwise it saves a sweep, which matters if a row does not stay in the cache.

    Even then a norm's gradient stays whole, since both halves would fetch the norm's input from memory.
    """
    if not any(rest.shape == kernel.shape for rest in halves.rest):
        return True
    row = prod(typical(kernel.shape[axis]) for axis in kernel.space.axes if axis >= -len(kernel.shape))
    large = {view.buffer for view in halves.first.reads if is_large_beside(view, kernel.shape)}
    return large == {result} and row * kernel.dtype.itemsize >= kernel.cpu.l2_bytes
