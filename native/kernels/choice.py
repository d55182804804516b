"""The candidate kernels for each class of stage, and the choice among them."""

from typing import Any

from ..cpu import Cpu
from ..graph.nodes import Depthwise, Node, PaddingRepair, Product, Sequential, SparseProduct
from ..schedule.fused_products import FusedProduct
from ..schedule.loops import FusedKernel
from . import depthwise, fused, matmul, repair, sequences, sorting, sparse, transpose
from .candidate import Candidate
from .launch import LaunchContext, Routine

CANDIDATES: dict[type[Node], list[Candidate[Any]]] = {
    FusedKernel: [fused.Fused(), transpose.Transpose()],
    Product: [matmul.PackedProduct()],
    FusedProduct: [matmul.PackedProduct()],
    Depthwise: [depthwise.Convolution(), depthwise.FilterGradient()],
    SparseProduct: [sparse.Sparse()],
    PaddingRepair: [repair.Repair()],
    Sequential: [sequences.Scan(), sequences.Scatter(), sequences.Grouping(), sorting.Argsort(), sequences.Nonzero()],
}


def applicable(stage: Node, cpu: Cpu) -> list[Candidate[Any]]:
    """The candidates that can run a stage. There are none for loops, branches and what Python does."""
    return [candidate for candidate in CANDIDATES.get(type(stage), []) if candidate.applies(stage, cpu)]


def routines(stage: Node, cpu: Cpu) -> list[Routine]:
    """The shared code that a stage may launch, whichever candidate its sizes favour."""
    return [routine for candidate in applicable(stage, cpu) for routine in candidate.routines(stage, cpu)]


def cheapest(stage: Node, context: LaunchContext) -> Candidate[Any]:
    """The candidate that costs least at these sizes. In a tie it is the first that is listed."""
    candidates = applicable(stage, context.cpu)
    if len(candidates) == 1:
        return candidates[0]
    return min(candidates, key=lambda candidate: candidate.cost(stage, context))
