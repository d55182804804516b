"""An ONNX model as plain data: its tensors are arrays, and its nodes are in an order that they can run in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import onnx

from ....dialects.core.dtypes import Array
from ....dialects.errors import printable

Opsets: TypeAlias = dict[str, int]  # the version of each domain; ONNX's own is ""


class Attribute(NamedTuple):
    proto: onnx.AttributeProto
    value: object  # None where it refers to an attribute of the enclosing function


@dataclass(frozen=True, eq=False)
class Stored:
    """An initializer, or the value of a `Constant` node."""

    name: str
    array: Array
    is_initializer: bool


@dataclass(frozen=True)
class Node:
    op_type: str
    domain: str
    overload: str
    name: str
    inputs: list[str]  # "" for one that is left out
    outputs: list[str]
    attributes: dict[str, Attribute]

    @property
    def key(self) -> tuple[str, str, str]:
        return self.domain, self.op_type, self.overload

    @property
    def full_type(self) -> str:
        return printable(f"{self.domain}.{self.op_type}".removeprefix("."))

    @property
    def graphs(self) -> list["Graph"]:
        return [each.value for each in self.attributes.values() if isinstance(each.value, Graph)]

    @property
    def uses(self) -> set[str]:
        """Its inputs, and the outer values that its graphs read."""
        return set(filter(None, self.inputs)).union(*(graph.outer_names for graph in self.graphs))

    def __str__(self) -> str:
        label = self.name or next(iter(self.outputs), "")
        return f"node {printable(label)!r} ({self.full_type})"


@dataclass(frozen=True)
class Graph:
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    stored: list[Stored]
    widths: dict[str, int] = field(default_factory=dict[str, int])  # of the outputs whose last size is declared

    @cached_property
    def outer_names(self) -> set[str]:
        """The names that it reads and does not define."""
        used = set(self.outputs).union(*(node.uses for node in self.nodes))
        defined = {*self.inputs, *(each.name for each in self.stored)}
        return used - defined.union(*(node.outputs for node in self.nodes))

    def within(self) -> Iterator["Graph"]:
        """Itself, and the graphs of its nodes at any depth."""
        yield self
        for node in self.nodes:
            for graph in node.graphs:
                yield from graph.within()


@dataclass(frozen=True)
class Function:
    """An op that is defined by other ops: in the model, or by the ONNX standard."""

    body: Graph
    opsets: Opsets
    defaults: dict[str, Attribute] = field(default_factory=dict[str, Attribute])


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto
    graph: Graph
    opsets: Opsets
    functions: dict[tuple[str, str, str], Function]  # by `Node.key`

    def graphs(self) -> Iterator[Graph]:
        yield from self.graph.within()
        for function in self.functions.values():
            yield from function.body.within()
