"""From the bytes of an ONNX file to records."""

import os
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, version_converter

from ....dialects.errors import Error, need, printable
from .records import Attribute, Function, Graph, Model, Node, Opsets, Stored
from .tensors import read_sparse_tensor, read_tensor

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit
OLDEST_OPSET = 7  # before it, broadcasting went by attributes


def _need_size(size: int) -> None:
    need(size <= MAX_MODEL_BYTES, "an ONNX model may take at most 2 GiB; larger weights go in files of their own")


def parse_model(stream: IO[bytes], file: Path | None) -> Model:
    """Read a model. Its `file`, if it has one, says where external data may be."""
    if stream.seekable():
        _need_size(stream.seek(0, os.SEEK_END))
        stream.seek(0)
    data = bytearray()
    while chunk := stream.read(2**24):  # a pipe does not say how long it is
        data += chunk
        _need_size(len(data))
    need(data, "the file is empty")
    try:
        proto = onnx.ModelProto.FromString(memoryview(data))  # pyright: ignore[reportArgumentType]
    except DecodeError:
        raise Error("it is not an ONNX model, or it is cut short or nested too deeply") from None
    need(proto.HasField("graph") and proto.opset_import, "it is not a whole ONNX model: it has no graph or no opset")
    proto = _upgraded(proto)
    parser = Parser(file)
    functions = {(_domain(f.domain), f.name, f.overload): parser.function(f) for f in proto.functions}
    return Model(proto, parser.graph(proto.graph), _opsets(proto.opset_import), functions)


def _upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    version = _opsets(proto.opset_import).get("", OLDEST_OPSET)
    if version >= OLDEST_OPSET:
        return proto
    try:
        return version_converter.convert_version(proto, OLDEST_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Error(f"it has opset {version}, and onnx cannot convert it to {OLDEST_OPSET}: {error}") from None


def _domain(name: str) -> str:
    if name == "ai.onnx":
        return ""
    return _text(name)


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    if isinstance(name, bytes):
        return name.decode(errors="replace")
    return name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    opsets = {_domain(each.domain): each.version for each in imports}
    newest = onnx.defs.onnx_opset_version()
    version = opsets.get("", newest)
    need(0 < version <= newest, f"it has opset {version}, and the installed onnx package knows 1 to {newest}")
    return opsets


class Parser:
    def __init__(self, file: Path | None = None):
        self.file = file

    def function(self, proto: onnx.FunctionProto) -> Function:
        body = self._body(list(map(_text, proto.input)), list(map(_text, proto.output)), proto.node, [])
        return Function(body, _opsets(proto.opset_import), self.attributes(proto.attribute_proto))

    def graph(self, proto: onnx.GraphProto) -> Graph:
        arrays = {_text(each.name): read_tensor(each, self.file) for each in proto.initializer}
        for sparse in proto.sparse_initializer:
            arrays[_text(sparse.values.name)] = read_sparse_tensor(sparse, self.file)
        stored = [Stored(name, array, is_initializer=True) for name, array in arrays.items()]
        inputs = [_text(each.name) for each in proto.input if each.name not in arrays]
        body = self._body(inputs, [_text(each.name) for each in proto.output], proto.node, stored)
        for output in proto.output:
            dims = output.type.tensor_type.shape.dim
            if dims and dims[-1].dim_value > 0:
                body.widths[_text(output.name)] = dims[-1].dim_value
        return body

    def _body(
        self, inputs: list[str], outputs: list[str], protos: Iterable[onnx.NodeProto], stored: list[Stored]
    ) -> Graph:
        nodes: list[Node] = []
        for node in map(self._node, protos):
            value = node.attributes.get("value")
            is_constant = node.key == ("", "Constant", "") and len(node.outputs) == len(node.attributes) == 1
            if is_constant and value and isinstance(value.value, np.ndarray):
                stored.append(Stored(node.outputs[0], value.value, is_initializer=False))
            else:
                nodes.append(node)
        seen: set[str] = set()
        for name in (*inputs, *(each.name for each in stored), *(name for node in nodes for name in node.outputs)):
            need(not name or name not in seen, f"the value {printable(name)!r} is defined twice")
            seen.add(name)
        return Graph(inputs, outputs, _in_order(nodes), stored)

    def _node(self, proto: onnx.NodeProto) -> Node:
        return Node(
            _text(proto.op_type),
            _domain(proto.domain),
            _text(proto.overload),
            _text(proto.name),
            list(map(_text, proto.input)),
            list(map(_text, proto.output)),
            self.attributes(proto.attribute),
        )

    def attributes(self, protos: Iterable[onnx.AttributeProto]) -> dict[str, Attribute]:
        attributes: dict[str, Attribute] = {}
        for proto in protos:
            value = None
            if not proto.ref_attr_name:
                need(proto.type, f"the attribute {printable(_text(proto.name))!r} has no type")
                value = self._decoded(helper.get_attribute_value(proto))
            attributes[_text(proto.name)] = Attribute(proto, value)
        return attributes

    def _decoded(self, value: object) -> object:
        match value:
            case bytes():
                return _text(value)
            case list():
                return list(map(self._decoded, value))
            case onnx.TensorProto():
                return read_tensor(value, self.file)
            case onnx.SparseTensorProto():
                return read_sparse_tensor(value, self.file)
            case onnx.GraphProto():
                return self.graph(value)
            case _:
                return value


def _in_order(nodes: list[Node]) -> list[Node]:
    """The nodes, each after those whose outputs it uses. ONNX asks for that, but some tools do not keep to it."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.outputs}
    needs = {place: [makers[name] for name in node.uses if name in makers] for place, node in enumerate(nodes)}
    if all(earlier < place for place in needs for earlier in needs[place]):
        return nodes
    try:
        return [nodes[place] for place in TopologicalSorter({key: sorted(needs[key]) for key in needs}).static_order()]
    except CycleError as error:
        raise Error(f"the graph has a cycle, through {nodes[error.args[1][0]]}") from None
