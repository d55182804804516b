"""Turns the nodes of a block into stages: the things that run one after another.

The nodes of `relu(x @ w + b)` are a product, an add, a maximum and a store. The last three become a fused kernel, and
that becomes the product's epilogue, so there is one stage.
"""

from collections.abc import Iterator

from ..cpu import Cpu
from ..graph.nodes import Block, Node, Tiled
from .chains import with_chains
from .epilogues import with_epilogues
from .fused_products import FusedProduct
from .fusion import fuse
from .groups import Group
from .loops import FusedKernel
from .prologues import with_prologues
from .rematerialize import rematerialized
from .tiling import tile_attention


def schedule(block: Block, cpu: Cpu, *, is_tile: bool = False) -> None:
    """Replace the block's nodes by stages, and likewise in the blocks inside it. A tile is not tiled again."""
    nodes = block.nodes
    if not is_tile:
        nodes = tile_attention(nodes, block.results)
    groups = rematerialized(fuse(nodes, block.results), block.results)
    stages = [_as_stage(group, cpu) for group in groups]
    block.nodes = with_prologues(with_epilogues(stages, block.results), block.results)
    for stage in block.nodes:
        for inner in stage.inner_blocks:
            schedule(inner, cpu, is_tile=isinstance(stage, Tiled))
    if not is_tile:
        block.nodes = with_chains(block.nodes, block.results)


def fused_kernels(block: Block) -> Iterator[FusedKernel]:
    """Those of a scheduled block and of the blocks inside it, those of products too."""
    for stage in block.walk():
        if isinstance(stage, FusedProduct):
            yield from stage.kernels
        elif isinstance(stage, FusedKernel):
            yield stage


def _as_stage(group: Group, cpu: Cpu) -> Node:
    if group.space is None:
        (node,) = group.nodes
        return node
    return FusedKernel(group, cpu)
