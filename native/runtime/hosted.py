"""Branches and loops whose sizes change as they run. Python calls their compiled bodies."""

from collections.abc import Callable, Sequence

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.pd.control import IF, WHILE
from ...dialects.shapes.dims import evaluate, symbols
from ..graph.nodes import HostControlFlow
from ..graph.steps import NeedsInterpreter, learn

CompiledBody = Callable[[Sequence[Array], dict[str, int]], list[Array]]


def run_hosted(
    node: HostControlFlow, functions: Sequence[CompiledBody], operands: list[Array], sizes: dict[str, int]
) -> list[Array]:
    def call(index: int, arrays: list[Array]) -> list[Array]:
        inner = dict(sizes)
        learn([view.shape for view in node.blocks[index].arguments], [array.shape for array in arrays], inner)
        return functions[index](arrays, inner)

    if node.template.op is IF:
        return call(0 if operands[0] else 1, operands[1:])
    carried = operands[: node.carried]
    xs = operands[node.carried :][: node.scanned]
    captured = [np.require(array, requirements="C") for array in operands[node.carried + node.scanned :]]
    if node.template.op is WHILE:
        while call(0, carried + captured)[0]:
            carried = call(1, carried + captured)
        return carried
    if len({len(x) for x in xs}) != 1:
        raise NeedsInterpreter
    direction = -1 if node.reverse else 1
    trips = []
    for trip in range(len(xs[0]))[::direction]:
        results = call(0, [*carried, *(x[trip, ...] for x in xs), *captured])
        carried = results[: node.carried]
        trips.append(results[node.carried :])
    if not trips:
        ys = node.results[node.carried :]
        known = dict.fromkeys(symbols(*(dim for y in ys for dim in y.shape)), 0) | sizes
        return carried + [np.empty([evaluate(dim, known) for dim in y.shape], y.buffer.dtype) for y in ys]
    if len({tuple(y.shape for y in ys) for ys in trips}) != 1:
        raise NeedsInterpreter
    return carried + [np.stack(ys) for ys in zip(*trips[::direction], strict=True)]
