"""Builds the nodes of a graph, and of the graphs inside its `If` and `Loop` nodes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ....dialects.core.dtypes import INT64, DType

Attribute = int | float | str | Sequence[int] | onnx.TensorProto | onnx.GraphProto
Type = tuple[Sequence[int | str | None], DType]


class Graph:
    """Values go by name. `names` gives fresh ones, for this graph and all within it.

    With `checks_values`, it does not rely on the runtime to refuse a bad index or divisor.
    """

    def __init__(self, names: Iterator[str], checks_values: bool):
        self.names = names
        self.checks_values = checks_values
        self.nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[DType, tuple[int, ...], bytes], str] = {}

    def node(self, op: str, *inputs: str, **attributes: Attribute) -> str:
        return self.node_of_several(op, inputs, 1, **attributes)[0]

    def node_of_several(self, op: str, inputs: Sequence[str], count: int, **attributes: Attribute) -> list[str]:
        outputs = [next(self.names) for _ in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, f"{op}{outputs[0]}", **attributes))  # pyright: ignore[reportArgumentType]
        return outputs

    def constant(self, values: ArrayLike, dtype: DType = INT64) -> str:
        with np.errstate(over="ignore"):
            array = np.asarray(values).astype(dtype)
        key = dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = self.node("Constant", value=numpy_helper.from_array(array))
        return self._constants[key]

    def sizes(self, given: str | tuple[int, ...]) -> str:
        """An int64 vector, for a parameter that is either a value or constant."""
        if isinstance(given, str):
            return given
        return self.constant(given)

    def subgraph(
        self, inputs: Sequence[Type], outputs: Sequence[Type], fill: Callable[["Graph", list[str]], Sequence[str]]
    ) -> onnx.GraphProto:
        """`fill` adds the nodes, given the new graph and its inputs. They may use the values of this graph."""
        inner = Graph(self.names, self.checks_values)
        names = [next(self.names) for _ in inputs]
        results = [inner.node("Identity", value) for value in fill(inner, names)]  # an output must be the graph's own
        return helper.make_graph(inner.nodes, next(self.names), declared(names, inputs), declared(results, outputs))


def element_type(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def declared(names: Sequence[str], types: Sequence[Type]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, element_type(dtype), shape)
        for name, (shape, dtype) in zip(names, types, strict=True)
    ]
