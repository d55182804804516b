"""Branches and loops whose sizes change as they run. Python calls their compiled bodies."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.pd.control import IF, WHILE
from ...dialects.shapes.dims import evaluate, symbols
from ..graph.nodes import Block, HostControlFlow
from ..graph.steps import NeedsInterpreter, learn
from ..graph.views import View

CompiledBody = Callable[[Sequence[Array], dict[str, int]], list[Array]]


def run_hosted(
    node: HostControlFlow, functions: Sequence[CompiledBody], operands: list[Array], sizes: dict[str, int]
) -> list[Array]:
    """Run a branch or a loop, and return its results. `functions` has one for each of its blocks."""
    bodies = [partial(_call, function, block, sizes) for function, block in zip(functions, node.blocks, strict=True)]
    if node.template.op is IF:
        condition, *captured = operands
        if_true, if_false = bodies
        return if_true(captured) if condition else if_false(captured)
    carried = operands[: node.carried]
    xs = operands[node.carried :][: node.scanned]
    captured = [np.require(array, requirements="C") for array in operands[node.carried + node.scanned :]]
    if node.template.op is WHILE:
        test, body = bodies
        while test(carried + captured)[0]:
            carried = body(carried + captured)
        return carried
    (body,) = bodies
    if len({len(x) for x in xs}) != 1:
        raise NeedsInterpreter
    order = slice(None, None, -1 if node.reverse else 1)
    trips: list[list[Array]] = []
    for trip in range(len(xs[0]))[order]:
        results = body([*carried, *(x[trip, ...] for x in xs), *captured])
        carried = results[: node.carried]
        trips.append(results[node.carried :])
    return carried + _stacked(trips[order], node.results[node.carried :], sizes)


def _call(function: CompiledBody, block: Block, sizes: dict[str, int], arrays: list[Array]) -> list[Array]:
    """Call a body with the outer sizes, and those that its arguments give."""
    sizes = dict(sizes)
    learn([view.shape for view in block.arguments], [array.shape for array in arrays], sizes)
    return function(arrays, sizes)


def _stacked(trips: list[list[Array]], results: Sequence[View], sizes: dict[str, int]) -> list[Array]:
    """A scan's sequences, from the rows of each trip. With no trips, a size that only a trip would give is 0."""
    if not trips:
        known = dict.fromkeys(symbols(*(dim for y in results for dim in y.shape)), 0) | sizes
        return [np.empty([evaluate(dim, known) for dim in y.shape], y.buffer.dtype) for y in results]
    if len({tuple(row.shape for row in rows) for rows in trips}) != 1:
        raise NeedsInterpreter
    return [np.stack(rows) for rows in zip(*trips, strict=True)]
