"""Turns the nodes of a block into stages: the things that run one after another.

The nodes of `relu(x @ w + b)` are a product, an add, a maximum and a store. Its stages are the product, and one fused
kernel that holds the other three.
"""

from ..cpu import Cpu
from ..graph.nodes import Block, Node, Tiled
from .fusion import fuse
from .groups import Group
from .loops import FusedKernel
from .tiling import tile_attention


def schedule(block: Block, cpu: Cpu, *, is_tile: bool = False) -> None:
    """Replace the block's nodes by stages, and likewise in the blocks inside it. A tile is not tiled again."""
    nodes = block.nodes
    if not is_tile:
        nodes = tile_attention(nodes, block.results)
    block.nodes = [_as_stage(group, cpu) for group in fuse(nodes, block.results)]
    for stage in block.nodes:
        for inner in stage.inner_blocks:
            schedule(inner, cpu, is_tile=isinstance(stage, Tiled))


def _as_stage(group: Group, cpu: Cpu) -> Node:
    if group.space is None:
        (node,) = group.nodes
        return node
    return FusedKernel(group, cpu)
