"""A function as an ONNX model of standard ops."""

import json
import re
from itertools import count

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xdsl.dialects.func import FuncOp

from ....dialects.core.dtypes import INT64
from ....dialects.errors import need
from ....dialects.ir.analysis import Analysis
from ....dialects.ir.signature import Signature, as_written, unique
from ....dialects.shapes.dims import depends_on_data
from ....lowering.transforms.call_check import call_check
from ...export.seeds import with_seed_input
from .checks import after, failing_unless_zero
from .graph import Graph, Type, declared
from .legalize import for_onnx
from .nodes import write_block
from .random import NO_SEED, given_or_fresh

OPSET = 18
IR_VERSION = 8
BUFFERS = "buffers"  # the metadata that lists the weights that do not train
SIZE_CHECK = "the_sizes_of_the_inputs_must_meet_the_requirements"


def build_model(func: FuncOp, *, seed_is_optional: bool = True, checks_values: bool = False) -> onnx.ModelProto:
    """The model, without values for its weights. `func` has been decomposed for `onnx_target`.

    Its inputs are the function's, then the seed if it draws, then the weights.
    """
    seeded = with_seed_input(func)
    analysis = Analysis(seeded)
    signature = analysis.signature
    need(analysis.outputs, "the program has no results, and ONNX needs one")
    names = [argument.name for argument in signature.arguments]
    for name in names:
        need(not re.search("[\ud800-\udfff]", name), f"the name {name!r} is not Unicode, as ONNX needs it to be")
    outputs = _output_names(signature, len(analysis.outputs))
    taken = {*names, *outputs}
    graph = Graph((name for name in map("_{}".format, count()) if name not in taken), checks_values)
    arguments = list(names)
    defaults: list[onnx.TensorProto] = []
    if seed_is_optional and seeded is not func:
        place = len(signature.inputs) - 1
        arguments[place] = given_or_fresh(graph, names[place])
        defaults.append(numpy_helper.from_array(np.array(NO_SEED, INT64), names[place]))
    size_check = None
    if check := call_check(signature):  # runtimes do not compare dims that share a name
        (is_allowed,) = write_block(graph, for_onnx(check).body.block, names[: len(check.args)])
        size_check = failing_unless_zero(graph, graph.node("Not", is_allowed))
        graph.nodes[-1].name = SIZE_CHECK
    values = write_block(graph, for_onnx(seeded).body.block, arguments)
    if size_check:
        values[0] = after(graph, size_check, values[0])
    for value, name in zip(values, outputs, strict=True):
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
    inputs: list[Type] = [(list(map(as_written, each.shape)), each.dtype) for each in signature.arguments]
    results: list[Type] = [
        ([None if depends_on_data(dim) else as_written(dim) for dim in x.shape], x.dtype) for x in analysis.outputs
    ]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "main", declared(names, inputs), declared(outputs, results), defaults),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="xdsl-paddle",
    )
    if signature.requirements:
        model.metadata_props.add(key="requires", value="\n".join(map(str, signature.requirements)))
    if buffers := [each.name for each in signature.arguments if each.role == "buffer"]:
        model.metadata_props.add(key=BUFFERS, value=json.dumps(buffers))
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
