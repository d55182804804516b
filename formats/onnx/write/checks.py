"""Stops a run at invalid values, where a runtime's kernels would go on.

On CUDA, ONNX Runtime gathers 0 at an index that is out of range, or skips that element.
"""

from ....dialects.core.dtypes import FLOAT32, INT64
from .graph import Graph, element_type


def in_range(graph: Graph, indices: str, x: str, axis: int) -> str:
    """The indices into an axis of `x`, checked if the graph does that."""
    if not graph.checks_values:
        return indices
    size = graph.node("Gather", graph.node("Shape", x), graph.constant(axis))
    wide = graph.node("Cast", indices, to=element_type(INT64))
    is_below = graph.node("Less", wide, graph.node("Neg", size))
    return _unless(graph, graph.node("Or", is_below, graph.node("GreaterOrEqual", wide, size)), wide)


def not_zero(graph: Graph, divisor: str) -> str:
    """An integer divisor, checked if the graph does that."""
    if not graph.checks_values:
        return divisor
    wide = graph.node("Cast", divisor, to=element_type(INT64))
    return _unless(graph, graph.node("Equal", wide, graph.constant(0)), divisor)


def _unless(graph: Graph, is_invalid: str, value: str) -> str:
    count = graph.node("ReduceSum", graph.node("Cast", is_invalid, to=element_type(FLOAT32)), keepdims=0)
    return after(graph, failing_unless_zero(graph, count), value)


def failing_unless_zero(graph: Graph, count: str) -> str:
    """ONNX has no assertion, but every device checks the sizes of a `Reshape`. It gives `[0]` if the run goes on."""
    size = graph.node("Add", graph.node("Cast", count, to=element_type(INT64)), graph.constant([1]))
    return graph.node("Reshape", graph.constant([0]), size)


def after(graph: Graph, check: str, value: str) -> str:
    """`value`, made to need a check, which a runtime could otherwise drop or put off."""
    return graph.node("Reshape", value, graph.node("Add", graph.node("Shape", value), check), allowzero=1)
