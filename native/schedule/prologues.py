"""Moves a cheap elementwise kernel, whose result only products read, into the packing of those products.

In `x @ (cast(w) * scale)`, each block of the weight is then computed just before it is packed, and the whole of it
never goes to memory.
"""

from collections.abc import Sequence

from ...dialects.core.traits import Costly, MayFail
from ..graph.nodes import Compute, Node, Product, Store
from ..graph.views import Buffer, View
from .dependencies import Accesses
from .fused_products import FusedProduct, Matrix, ProductMatrices, Prologue, over_matrix
from .loops import FusedKernel
from .recompute import is_large_beside

MAX_NODES = 12  # threads that share an operand each compute it
MAX_READERS = 2  # as in training, where a weight's gradient reads the forward product's operand


def with_prologues(stages: Sequence[Node], results: Sequence[View]) -> list[Node]:
    accesses = Accesses(stages)
    returned = {view.buffer for view in results}
    joined = dict(enumerate(stages))
    for index, kernel in enumerate(stages):
        if not isinstance(kernel, FusedKernel) or not _is_cheap(kernel):
            continue
        buffer = kernel.writes[0].buffer
        readers = accesses.readers[buffer]
        if buffer in returned or accesses.writers[buffer] != [index] or not _pays(kernel, len(readers)):
            continue
        if any(writer > index for view in kernel.reads for writer in accesses.writers[view.buffer]):
            continue
        products = {reader: _with_prologue(joined[reader], kernel, buffer) for reader in readers}
        if all(products.values()):
            joined.update((reader, product) for reader, product in products.items() if product)
            del joined[index]
    return list(joined.values())


def _is_cheap(kernel: FusedKernel) -> bool:
    """Whether it stores one value, which takes a few plain ops."""
    *work, store = kernel.nodes
    if kernel.space.axes or not isinstance(store, Store) or store.view.buffer.fill is not None or len(work) > MAX_NODES:
        return False
    return all(isinstance(node, Compute) and not any(map(node.op.has, (Costly, MayFail))) for node in work)


def _pays(kernel: FusedKernel, readers: int) -> bool:
    """With several readers, what it reads must take no more memory than its result would."""
    large = {view.buffer for view in kernel.reads if is_large_beside(view, kernel.shape)}
    is_smaller = sum(buffer.dtype.itemsize for buffer in large) <= kernel.writes[0].buffer.dtype.itemsize
    return readers == 1 or (1 < readers <= MAX_READERS and is_smaller)


def _with_prologue(stage: Node, kernel: FusedKernel, buffer: Buffer) -> FusedProduct | None:
    """The stage with a kernel in place of the buffer that it fills, if the stage reads that as one operand."""
    if not isinstance(stage, Product | FusedProduct) or sum(view.buffer is buffer for view in stage.reads) != 1:
        return None
    fused = FusedProduct.of(stage)
    product = fused.product
    x, y, _ = ProductMatrices.of(product)
    if product.x.view.buffer is buffer and (prologue := _as_prologue(kernel, x)):
        return FusedProduct(product, prologue, fused.y, fused.epilogue)
    if product.y.view.buffer is buffer and (prologue := _as_prologue(kernel, y)):
        return FusedProduct(product, fused.x, prologue, fused.epilogue)
    return None


def _as_prologue(kernel: FusedKernel, matrix: Matrix | None) -> Prologue | None:
    """The kernel goes along whichever side of the matrix is dense."""
    if not matrix:
        return None
    is_transposed = not matrix.has_dense_rows
    looped = over_matrix(kernel, matrix.mT if is_transposed else matrix)
    return looped and Prologue(looped, is_transposed)
