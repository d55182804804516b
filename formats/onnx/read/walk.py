"""Calls the reader of each node, in order. An op that has none is replaced by the function that defines it."""

from collections import ChainMap
from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import INT64
from ....dialects.core.handler import MAX_AXES, current
from ....dialects.core.params import lift
from ....dialects.core.schema import as_list
from ....dialects.core.tensor import Tensor
from ....dialects.core.user_code import wrap_user_code
from ....dialects.errors import Error, error_prefix, need, printable
from ....dialects.shapes.dims import depends_on_data, is_static, static
from ....interp.eager import Eager
from ...paddle.read.supplied import Supplied
from .records import Attribute, Function, Graph, Model, Node, Opsets, Stored
from .registry import READERS, Reader, Value
from .standard import checked_attributes, schema_of, standard_function
from .unsigned import involves_unsigned, read_unsigned

MAX_CONSTANT_ELEMENTS = 256  # in a constant that is written into the program, or computed as it is read
# What Python raises on a node whose inputs or attributes are not of the kind that its op has.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


@contextmanager
def _blaming(node: Node) -> Generator[None]:
    try:
        with error_prefix(node):
            yield
    except _DAMAGE as error:
        raise Error(f"{node} is damaged ({type(error).__name__}: {error!s:.80})") from error


@dataclass(frozen=True)
class Scope:
    """What names mean in one graph."""

    values: ChainMap[str, Value | None]
    opsets: Opsets
    attributes: Mapping[str, Attribute]  # those of the call, inside a function

    def value(self, name: str) -> Value | None:
        if not name:
            return None
        need(name in self.values, f"the value {printable(name)!r} is used, and nothing defines it")
        return self.values[name]

    def resolved(self, attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
        """The attributes, with each reference followed. One that leads nowhere is absent."""
        resolved: dict[str, Attribute] = {}
        for name, attribute in attributes.items():
            reference = attribute.proto.ref_attr_name
            if not reference:
                resolved[name] = attribute
            elif reference in self.attributes:
                resolved[name] = self.attributes[reference]
        return resolved


class Walk:
    """Reads a model's graphs in the current handler. `weights` stand for those of its tensors that are not inlined."""

    def __init__(self, model: Model, weights: Mapping[Stored, Tensor], supplied: Supplied, *, training: bool):
        self.model = model
        self.weights = weights
        self.supplied = supplied
        self.training = training
        self.updates: dict[Tensor, Tensor] = {}  # the new value of each running statistic
        self._facts = current().facts

    def main(self, inputs: Sequence[Tensor]) -> list[Value]:
        return self._graph(self.model.graph, Scope(ChainMap(), self.model.opsets, {}), inputs)

    def _graph(self, graph: Graph, outer: Scope, inputs: Sequence[Value | None]) -> list[Value]:
        need(len(inputs) == len(graph.inputs), f"a graph of {len(graph.inputs)} inputs is given {len(inputs)}")
        scope = replace(outer, values=outer.values.new_child(dict(zip(graph.inputs, inputs, strict=True))))
        for stored in graph.stored:
            scope.values[stored.name] = self.weights.get(stored, stored.array)
        for node in graph.nodes:
            with _blaming(node):
                results = self._node(replace(node, attributes=scope.resolved(node.attributes)), scope)
                need(not any(node.outputs[len(results) :]), f"only its first {len(results)} outputs are supported")
            scope.values.update(zip(node.outputs, map(_array_if_known, results), strict=False))
        outputs = [value for value in map(scope.value, graph.outputs) if value is not None]
        need(len(outputs) == len(graph.outputs), "an output of the graph has no value")
        if not outer.values:  # a model's own outputs, or a function's, are as they are computed
            return outputs
        return list(map(_with_width, outputs, map(graph.widths.get, graph.outputs)))

    def _node(self, node: Node, scope: Scope) -> list[Value]:
        inputs = list(map(scope.value, node.inputs))
        while inputs and inputs[-1] is None:
            inputs.pop()
        if node.op_type in self.supplied:
            tensors = [value if value is None else lift(value) for value in inputs]
            attributes = {name: each.value for name, each in node.attributes.items()}
            return list(map(lift, as_list(wrap_user_code(self.supplied[node.op_type])(*tensors, **attributes))))
        if node.key in self.model.functions:
            return self._call(self.model.functions[node.key], node, inputs, scope)
        schema = schema_of(node, scope.opsets)
        node = replace(node, attributes=checked_attributes(node, schema, inputs))
        if node.domain or node.op_type not in READERS:
            return self._call(standard_function(node, schema, inputs, scope.opsets), node, inputs, scope)
        if self.training and node.op_type == "BatchNormalization":
            return self._updating_statistics(node, inputs, scope)
        read = partial(self._read, READERS[node.op_type], node, scope=scope)
        if involves_unsigned(node, inputs):
            return read_unsigned(node, inputs, read)
        return read(inputs)

    def _call(self, function: Function, node: Node, inputs: Sequence[Value | None], caller: Scope) -> list[Value]:
        scope = Scope(ChainMap(), caller.opsets | function.opsets, function.defaults | node.attributes)
        absent = [None] * (len(function.body.inputs) - len(inputs))
        wanted = zip(function.body.outputs, node.outputs, strict=False)
        body = replace(function.body, outputs=[inner for inner, outer in wanted if outer])
        results = iter(self._graph(body, scope, [*inputs, *absent]))
        unused = np.zeros(0)
        return [next(results) if name else unused for name in node.outputs[: len(function.body.outputs)]]

    def _read(self, reader: Reader, node: Node, inputs: Sequence[Value | None], scope: Scope) -> list[Value]:
        """Call a reader. If all that it is given is constant, small results are computed at once."""
        attributes: dict[str, object] = {}
        for name, (_, value) in node.attributes.items():
            if isinstance(value, Graph):
                value = partial(self._graph, value, scope)
            attributes[name] = value
        extras = {"opset": scope.opsets[""], "output_count": len(node.outputs), "training": self.training}
        results = list(map(_array_if_known, reader(inputs, attributes, **extras)))
        tensors = [result for result in results if isinstance(result, Tensor)]
        is_constant = not (reader.is_random or node.graphs or any(isinstance(value, Tensor) for value in inputs))
        if is_constant and tensors and all(map(_is_small, tensors)):
            with suppress(Error), Eager():  # an op that fails may be in a branch that is never taken
                return [lift(result).value for result in reader(inputs, attributes, **extras)]
        return results

    def _updating_statistics(self, node: Node, inputs: Sequence[Value | None], scope: Scope) -> list[Value]:
        need(current().facts is self._facts, "in a loop or a branch, it cannot be put in training mode")
        statistics = list(map(lift, inputs[3:]))
        latest = [self.updates.get(each, each) for each in statistics]
        results = self._read(READERS[node.op_type], node, [*inputs[:3], *latest], scope)
        self.updates.update(zip(statistics, map(lift, results[1:]), strict=True))
        return results


def _with_width(value: Value, width: int | None) -> Value:
    """How many sizes a row holds decides a rank, so it must be static. A declared width is checked at run time."""
    if not isinstance(value, Tensor) or value.dtype != INT64 or not depends_on_data(*value.shape[-1:]):
        return value
    if width is None or width > MAX_AXES:
        return value
    return pd.index_select(pd.asserted(value, pd.shape(value)[-1] == width), np.arange(width), -1)


def _is_small(x: Tensor) -> bool:
    return is_static(x.shape) and prod(static(*x.shape)) <= MAX_CONSTANT_ELEMENTS


def _array_if_known(value: Value) -> Value:
    if isinstance(value, Tensor) and (elements := value.elements) is not None and is_static(elements.flat):
        return elements.astype(value.dtype)
    return value
