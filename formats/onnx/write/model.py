"""A function as an ONNX model of standard ops."""

import re
from itertools import count

import onnx
from onnx import helper
from xdsl.dialects.func import FuncOp

from ....dialects.core.dtypes import INT64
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
