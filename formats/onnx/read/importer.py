"""Builds a `pd` module from an ONNX model: finds its signature, has `Walk` call the ops, and collects the results."""

import re
from collections import Counter
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import IO

import onnx

from ....dialects import pd
from ....dialects.core.params import lift
from ....dialects.errors import Error, error_prefix, need, printable
from ....dialects.ir.functions import Tracer
from ....dialects.ir.signature import Argument, Signature, unique
from ...dims import Dims, with_user_dims
from ...format import Loaded, ReadOptions
from ...paddle.read.supplied import MAX_NAMED, Supplied, by_paddle_name
from . import ops, own_exports  # noqa: F401  # importing `ops` fills READERS
from .parsing import parse_model
from .records import Graph, Model, Stored
from .registry import READERS
from .roles import weight_roles
from .standard import is_function
from .tensors import UNSIGNED, dtype_of
from .walk import Walk

MAX_NODES = 1_000_000
LOOP_VISITS = 6  # about how often the body of a loop is read, to find the sizes that it keeps


def read_model(stream: IO[bytes], file: Path | None, options: ReadOptions) -> Loaded:
    model = parse_model(stream, file)
    supplied = by_paddle_name(options.ops)
    _refuse_unsupported(model, supplied)
    _need_few_nodes(model)
    declared = {each.name: each for each in model.proto.graph.input}
    need(declared.keys() >= set(model.graph.inputs), "the name of an input is not UTF-8")
    inputs = [_input(declared[name], options.dims) for name in model.graph.inputs]
    weights = _weights(model)
    with Tracer(with_user_dims(Signature([*inputs, *weights.values()]), options.dims)) as tracer:
        tensors = dict(zip(weights, tracer.inputs[len(inputs) :], strict=True))
        if seed := own_exports.seed_input(model):
            tensors[seed] = pd.seed_of_call()
        walk = Walk(model, tensors, supplied, training=options.training)
        outputs = walk.main(tracer.inputs[: len(inputs)])
        for name, output in zip(model.graph.outputs, outputs, strict=True):
            need(output.dtype not in UNSIGNED, f"the output {name!r:.200} is {output.dtype}, which is not supported")
        results = list(map(lift, outputs))
        need(results, "the model has no outputs")
        tracer.signature.updates = own_exports.updates(model, [each.name for each in weights.values()])
        for stored, tensor in tensors.items():
            if tensor in walk.updates:
                tracer.signature.updates[len(results)] = weights[stored].name
                results.append(walk.updates[tensor])
        tracer.finish(results)
    return Loaded(tracer.module, {argument.name: stored.array for stored, argument in weights.items()})


def _refuse_unsupported(model: Model, supplied: Supplied) -> None:
    """Name all the ops that we lack at once, so that a user sees how far the model is from loading."""
    lacking = Counter[str]()
    for node in (node for graph in model.graphs() for node in graph.nodes):
        has_reader = node.op_type in supplied or (not node.domain and node.op_type in READERS)
        if not (has_reader or node.key in model.functions or is_function(node)):
            lacking[node.full_type] += 1
    names = sorted(lacking)[:MAX_NAMED]
    advice = "a function of that name in `ops` can stand for one"
    need(not lacking, f"these ONNX ops are not supported: {', '.join(names)}; {advice}")


def _need_few_nodes(model: Model) -> None:
    """A few functions that each call the next twice, or a few nested loops, are more than can ever be read."""
    sizes: dict[tuple[str, str, str], int] = {}

    def size_of(graph: Graph) -> int:
        total = 0
        for node in graph.nodes:
            visits = LOOP_VISITS if node.op_type in ("Loop", "Scan") else 1
            total += sizes.get(node.key, 0) + 1 + visits * sum(map(size_of, node.graphs))
        return min(total, MAX_NODES + 1)

    calls = {
        key: {node.key for graph in function.body.within() for node in graph.nodes if node.key in model.functions}
        for key, function in model.functions.items()
    }
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = size_of(model.functions[key].body)
    except CycleError as error:
        raise Error(f"the function {printable(error.args[1][0][1])} calls itself, in a cycle") from None
    counting = f"counting those of a function at each call, and those of a loop {LOOP_VISITS} times"
    need(size_of(model.graph) <= MAX_NODES, f"a model may have at most {MAX_NODES:,} nodes, {counting}")


def _input(value: onnx.ValueInfoProto, dims: Dims | None) -> Argument:
    with error_prefix(f"the input {value.name!r:.200}"):
        kind = str(value.type.WhichOneof("value")).removesuffix("_type")
        need(kind == "tensor", f"its type is {kind}, and only tensors are supported")
        tensor = value.type.tensor_type
        if tensor.HasField("shape"):
            shape = list(map(_dim, tensor.shape.dim))
        elif isinstance(dims, Mapping) and value.name in dims:
            shape = dims[value.name]
        else:
            raise Error("the model does not give its rank; give its dims, as with `dims`")
        return Argument.declared(value.name, shape, dtype_of(tensor.elem_type))


def _dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    """A size or a name. Other text, such as "past + 1" or "?", is for people to read, and binds nothing."""
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    if isinstance(dim.dim_param, str) and re.fullmatch(r"(?!None$)[A-Za-z_]\w{0,63}", dim.dim_param, re.ASCII):
        return dim.dim_param
    return None


def _weights(model: Model) -> dict[Stored, Argument]:
    """Two branches may each have a weight of one name, and the second is then renamed."""
    taken = set(model.graph.inputs)
    weights: dict[Stored, Argument] = {}
    seed = own_exports.seed_input(model)
    for stored, role in weight_roles(model).items():
        if stored is seed:
            continue
        name = stored.name
        if name in taken:
            name = unique(name, taken)
        taken.add(name)
        weights[stored] = Argument.declared(name, stored.array.shape, stored.array.dtype, role)
    return weights
