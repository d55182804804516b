"""Which of a model's tensors are weights, and which of those train. ONNX does not say, so their uses decide."""

import re
from collections import defaultdict
from collections.abc import Mapping

import ml_dtypes
import numpy as np

from ....dialects.core.dtypes import ELEMENT_TYPES, FLOATS, Array
from ....dialects.ir.signature import Role
from .own_exports import buffers, is_ours
from .records import Graph, Model, Node, Stored
from .registry import READERS, Part
from .walk import MAX_CONSTANT_ELEMENTS

# Their outputs are their inputs, rearranged. What they feed decides the part that those inputs play.
_PASS_ON = {"Identity", "Cast", "CastLike", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice"}
# For ops that have no reader to say so, the inputs that hold tables, masks or the weights of classes.
_STATES = {
    "RotaryEmbedding": (1, 2),
    "Attention": (3,),
    "NegativeLogLikelihoodLoss": (2,),
    "SoftmaxCrossEntropyLoss": (2,),
}
_LAYERS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_TORCH_KIND = "pkg.torch.export.graph_signature.InputSpec.kind"
_TORCH_SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
_FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"


def weight_roles(model: Model) -> dict[Stored, Role]:
    """The tensors that become arguments of the program. The others are written into it as constants."""
    parts = _parts(model.graph, model)
    marked = _marked_by_torch(model)
    folded = _folded_by_torch(model)
    marked |= {name: "parameter" for name, trains in folded.items() if trains and parts[name] == {"data"}}
    declared = _listed_as_inputs(model) | marked
    for name in buffers(model):
        declared[name] = "buffer"
    fewest = 2 if marked else 1  # torch folds a scale into a vector of one element, and leaves that unmarked
    constants_train = _has_weights_in_constants(model)
    roles: dict[Stored, Role] = {}
    for stored in (stored for graph in model.graphs() for stored in graph.stored):
        array = stored.array
        is_large = array.size > MAX_CONSTANT_ELEMENTS
        plays = parts[stored.name]
        if marked.get(stored.name) == "parameter":
            plays = {"data"}  # an exponent, a bound or a first state can be learnt too
        elif is_ours(model) and stored.is_initializer:
            plays = plays - {"setting"} | {"data"}
        if array.dtype not in ELEMENT_TYPES or not plays or ("setting" in plays and not is_large):
            continue
        may_be_weight = (stored.is_initializer or constants_train) and array.dtype in FLOATS
        is_weight = may_be_weight and array.ndim and array.size >= fewest and folded.get(stored.name, True)
        if stored.name in declared or is_weight:
            may_train = plays == {"data"} and array.dtype in FLOATS and not _is_mask(array)
            roles[stored] = declared.get(stored.name, "parameter") if may_train else "buffer"
        elif is_large:
            roles[stored] = "buffer"
    return roles


def _is_mask(array: Array) -> bool:
    """An additive mask holds an infinity, or the lowest number."""
    return bool(array.size) and not np.max(np.abs(array)) < ml_dtypes.finfo(array.dtype).max


def _listed_as_inputs(model: Model) -> dict[str, Role]:
    if model.proto.ir_version < 4:  # when every initializer had to be listed
        return {}
    return {each.name: "parameter" for each in model.proto.graph.input}


def _marked_by_torch(model: Model) -> dict[str, Role]:
    graph = model.proto.graph
    roles: dict[str, Role] = {}
    for value in (*graph.value_info, *graph.input):
        for entry in value.metadata_props:
            if entry.key == _TORCH_KIND:
                roles[value.name] = "parameter" if entry.value == "PARAMETER" else "buffer"
    return roles


def _folded_by_torch(model: Model) -> dict[str, bool]:
    """The values that torch's exporter computed in advance, each with whether it came from a parameter."""
    graph = model.proto.graph
    signature = next((entry.value for entry in graph.metadata_props if entry.key == _TORCH_SIGNATURE), None)
    if signature is None:
        return {}
    parameters = set(re.findall(r": PARAMETER target='([^']*)'", signature))
    return {
        value.name: not parameters.isdisjoint(re.findall(r"'([^']*)'", entry.value))
        for value in (*graph.initializer, *graph.value_info)
        for entry in value.metadata_props
        if entry.key == _FOLDED_FROM
    }


def _has_weights_in_constants(model: Model) -> bool:
    """Paddle2ONNX writes no initializers, and gives the weights of its layers by `Constant` nodes."""
    graph = model.graph
    if any(each.is_initializer for each in graph.stored) or is_ours(model):
        return False
    names = {each.name for each in graph.stored}
    return any(node.op_type in _LAYERS and not names.isdisjoint(node.inputs) for node in graph.nodes)


def _parts(main: Graph, model: Model) -> Mapping[str, set[Part]]:
    """The parts that each value plays, by its name, in any graph of the model."""
    parts: defaultdict[str, set[Part]] = defaultdict(set)
    visited: set[tuple[str, str, str]] = set()

    def visit(graph: Graph) -> None:
        for name in graph.outputs:
            parts[name].add("data")
        for node in reversed(graph.nodes):
            for inner in node.graphs:
                visit(inner)
            if node.key in model.functions and node.key not in visited:
                visited.add(node.key)
                visit(model.functions[node.key].body)
            for place, name in enumerate(node.inputs):
                parts[name] |= of_input(node, place)

    def of_input(node: Node, place: int) -> set[Part]:
        if function := model.functions.get(node.key):
            return set[Part]().union(*(parts[name] for name in function.body.inputs[place : place + 1]))
        if node.domain or node.op_type not in READERS:
            return {"state" if place in _STATES.get(node.op_type, ()) else "data"}
        part = READERS[node.op_type].part_of_input(place)
        if node.op_type in _PASS_ON and (place == 0 or node.op_type == "Concat"):
            return set[Part]().union(*(parts[name] for name in node.outputs))
        return {part}

    visit(main)
    return parts
