"""The nodes that draw random numbers."""

from math import prod

import numpy as np

from ....dialects.core.dtypes import FLOAT32, DType
from ....dialects.core.params import Ints
from ....dialects.core.streams import FRESH_SEEDS_END
from ...export.seeds import SplitMix, digits
from .graph import Graph, element_type

UINT64 = np.dtype("uint64")
NO_SEED = -(2**63)  # what the input `seed` is if it is not fed, and the lowest of the fresh seeds


class _SplitMix(SplitMix[str]):
    def __init__(self, graph: Graph):
        self.graph = graph

    def constant(self, word: int) -> str:
        return self.graph.constant(np.uint64(word), UINT64)

    def add(self, x: str, y: str) -> str:
        return self.graph.node("Add", x, y)

    def multiply(self, x: str, y: str) -> str:
        return self.graph.node("Mul", x, y)

    def xor(self, x: str, y: str) -> str:
        return self.graph.node("BitwiseXor", x, y)

    def shift_right(self, x: str, count: int) -> str:
        return self.graph.node("BitShift", x, self.constant(count), direction="RIGHT")


def uniform(graph: Graph, shape: str | Ints, dtype: DType, seed: str | int, call_seed: str) -> str:
    def unsigned(value: str) -> str:
        return graph.node("Cast", value, to=element_type(UINT64))

    if isinstance(shape, str):
        count = graph.node("ReduceProd", shape, keepdims=0)
    else:
        count = graph.constant(prod(shape))
    if isinstance(seed, str):
        seed = unsigned(seed)
    places = unsigned(graph.node("Range", graph.constant(0), count, graph.constant(1)))
    bits = _SplitMix(graph).draw(places, seed, unsigned(call_seed), digits(dtype))
    whole = graph.node("Cast", bits, to=element_type(dtype))
    numbers = graph.node("Mul", whole, graph.constant(2.0 ** -digits(dtype), dtype))
    return graph.node("Reshape", numbers, graph.sizes(shape), allowzero=1)


def given_or_fresh(graph: Graph, seed: str) -> str:
    """`seed`, or in place of `NO_SEED` a fresh one, whose bits are the mask of a `Dropout`.

    ONNX Runtime's `RandomUniform` would start again from the same numbers in each session of a process.
    """
    count = (FRESH_SEEDS_END - NO_SEED).bit_length() - 1
    is_absent = graph.node("Equal", seed, graph.constant(NO_SEED))
    coins = [graph.constant(np.ones(count), FLOAT32), graph.constant(0.5, FLOAT32), is_absent]
    _, mask = graph.node_of_several("Dropout", coins, 2)
    bits = graph.node(
        "Where", graph.node("And", mask, is_absent), graph.constant(2 ** np.arange(count)), graph.constant(0)
    )
    return graph.node("Add", seed, graph.node("ReduceSum", bits, keepdims=0))
