"""A function as an ONNX model of standard ops."""

import re
from collections.abc import Mapping
from itertools import count
from typing import BinaryIO

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xdsl.dialects.func import FuncOp

from ....dialects.core.dtypes import INT64, Array
from ....dialects.errors import need
from ....dialects.ir.analysis import Analysis
from ....dialects.ir.signature import Signature, as_written, unique
from ....dialects.shapes.dims import depends_on_data
from ....lowering.transforms.call_check import call_check
from .graph import Graph, Type, declared, element_type
from .legalize import for_onnx
from .nodes import write_block

OPSET = 18
IR_VERSION = 8
MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit, in bytes
ALIGNMENT = 4096  # of the tensors in an external file, so that a runtime can map them
SIZE_CHECK = "the_sizes_of_the_inputs_must_meet_the_requirements"


def build_model(func: FuncOp) -> onnx.ModelProto:
    """The model without its weights. `func` has been decomposed for `onnx_target`."""
    analysis = Analysis(func)
    signature = analysis.signature
    need(analysis.outputs, "the program has no results, and ONNX needs one")
    names = [argument.name for argument in signature.arguments]
    for name in names:
        need(not re.search("[\ud800-\udfff]", name), f"the name {name!r} is not Unicode, as ONNX needs it to be")
    outputs = _output_names(signature, len(analysis.outputs))
    taken = {*names, *outputs}
    graph = Graph(name for name in map("_{}".format, count()) if name not in taken)
    if check := call_check(signature):
        _fail_unless(graph, *write_block(graph, for_onnx(check).body.block, names[: len(check.args)]))
    for value, name in zip(write_block(graph, for_onnx(func).body.block, names), outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
    inputs: list[Type] = [(list(map(as_written, each.shape)), each.dtype) for each in signature.inputs]
    results: list[Type] = [
        ([None if depends_on_data(dim) else as_written(dim) for dim in x.shape], x.dtype) for x in analysis.outputs
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "main", declared(names[: len(inputs)], inputs), declared(outputs, results)),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="xdsl-paddle",
    )
    if signature.requirements:
        helper.set_model_props(model, {"requires": "\n".join(map(str, signature.requirements))})
    return model


def _output_names(signature: Signature, count: int) -> list[str]:
    taken = [argument.name for argument in signature.arguments]
    for index in range(count):
        name = f"out{index}"
        if index in signature.gradients:
            name = f"{signature.gradients[index]}_grad"
        elif index in signature.updates:
            name = f"{signature.updates[index]}_new"
        taken.append(unique(name, taken))
    return taken[-count:]


def _fail_unless(graph: Graph, allowed: str) -> None:
    """ONNX has no assertion, and runtimes do not compare dims that share a name. An index out of range stops a run."""
    index = graph.node("Cast", graph.node("Not", allowed), to=element_type(INT64))
    graph.node("Gather", graph.constant([0]), index)
    graph.nodes[-1].name = SIZE_CHECK


def fits_in_one_file(model: onnx.ModelProto, weights: Mapping[str, Array]) -> bool:
    overhead = sum(len(name.encode()) + 512 for name in weights)
    return model.ByteSize() + overhead + sum(array.nbytes for array in weights.values()) <= MAX_MODEL_BYTES


def add_weights(model: onnx.ModelProto, weights: Mapping[str, Array]) -> None:
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())


def add_external_weights(model: onnx.ModelProto, weights: Mapping[str, Array], file_name: str) -> None:
    """Refer to the file that `write_external_weights` writes."""
    offset = 0
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": file_name, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += array.nbytes + _padding(array)


def write_external_weights(file: BinaryIO, weights: Mapping[str, Array]) -> None:
    for array in weights.values():
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.write(bytes(_padding(array)))


def _padding(array: Array) -> int:
    return -array.nbytes % ALIGNMENT
