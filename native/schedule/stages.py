"""A block of nodes as stages: fused kernels, and the nodes that stand alone."""

from ..cpu import Cpu
from ..graph.nodes import Block, HostControlFlow, RegionNode, Tiled
from .fusion import fuse
from .loops import FusedKernel
from .tiling import tile_attention


def schedule(block: Block, cpu: Cpu, *, is_tile: bool = False) -> None:
    if is_tile:
        nodes = block.nodes
    else:
        nodes = tile_attention(block.nodes, block.results)
    block.nodes = [FusedKernel(group, cpu) if group.space else group.nodes[0] for group in fuse(nodes, block.results)]
    for node in block.nodes:
        if isinstance(node, RegionNode | HostControlFlow):
            for inner in node.blocks:
                schedule(inner, cpu, is_tile=isinstance(node, Tiled))
