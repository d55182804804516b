"""Which values to keep, so that all that are wanted can be had at the least cost."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)
_UNLIMITED = 2**30  # SciPy's flows are int32


def cheapest_to_save(recipes: Mapping[T, Sequence[T] | None], wanted: Iterable[T], cost: Callable[[T], int]) -> list[T]:
    """`recipes` gives what each value can be computed again from, or None. Values that it lacks are free.

    Of the cheapest choices, it takes the one that leaves the least to compute again.
    """
    # Value `i` is the edge from node `2i` to node `2i + 1`, and cutting that edge saves the value.
    node = {value: 2 * index for index, value in enumerate(recipes)}
    source = 2 * len(node)
    sink = 2 * len(node) + 1
    costs = {value: cost(value) for value in recipes}
    unit = 1 + sum(costs.values()) // (_UNLIMITED // 4)
    edges = {(node[value], node[value] + 1): min(costs[value], 2) + costs[value] // unit for value in recipes}
    for value, recipe in recipes.items():
        if recipe is None:
            starts = [source]
        else:
            starts = [node[part] + 1 for part in recipe if part in node]
        edges |= {(start, node[value]): _UNLIMITED for start in starts}
    edges |= {(node[value] + 1, sink): _UNLIMITED for value in wanted}
    if not edges:
        return []
    near_sink = _side_of_sink(tuple(edges.items()), source, sink)
    return [value for value in recipes if node[value] not in near_sink and node[value] + 1 in near_sink]


@lru_cache(maxsize=32)  # equal layers ask the same question
def _side_of_sink(edges: Sequence[tuple[tuple[int, int], int]], source: int, sink: int) -> set[int]:
    """The nodes that can still reach the sink once the most has flowed along the edges, each with its capacity."""
    from scipy.sparse import csgraph, csr_array  # slow to import

    ends, capacities = (np.array(column, np.int32) for column in zip(*edges, strict=True))
    graph = csr_array((capacities, tuple(ends.T)), shape=(sink + 1, sink + 1))
    spare = (graph - csgraph.maximum_flow(graph, source, sink).flow) > 0
    return set(csgraph.breadth_first_order(spare.T, sink, return_predecessors=False).tolist())
