"""The work of `from_paddle`."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from warnings import warn

import numpy as np
import paddle
from paddle.nn import Layer
from paddle.pir import Value

from ..api.program import Program
from ..api.tracing import InputSpec
from ..api.weights import Schedule, Weights
from ..dialects.core.dtypes import BFLOAT16, as_dtype
from ..dialects.errors import need
from ..dialects.ir.signature import read_dims
from ..dialects.shapes.dims import Expr
from ..formats.paddle.op_forms import OPTIMIZERS
from ..formats.paddle.read.importer import build_module, with_flags
from ..formats.paddle.read.printed_form import guess_outputs
from ..formats.paddle.read.supplied import Supplied
from ..formats.paddle.read.walk import OUTPUTS
from ..formats.paddle.records import Record, all_records
from .capture import Captured, Serialized, capture, converted, finished, layers_of, restored
from .tensors import copied
from .verifying import can_verify, verify, without_dropout


def paddle_spec(spec: InputSpec | paddle.static.InputSpec, name: str) -> paddle.static.InputSpec:
    shape = [None if isinstance(dim, Expr) else dim for dim in read_dims(name, list(spec.shape))]
    dtype = str(as_dtype(spec.dtype)) if isinstance(spec, InputSpec) else spec.dtype
    return paddle.static.InputSpec(shape, dtype, name)


def from_layer(
    layer: Callable[..., object],
    specs: Sequence[InputSpec | paddle.static.InputSpec],
    *,
    training: bool,
    supplied: Supplied,
) -> Program:
    names = [getattr(spec, "name", None) or f"x{index}" for index, spec in enumerate(specs)]

    def run(inputs: list[Value]) -> list[Value]:
        outputs = [each for each in paddle.utils.flatten(converted(layer)(*inputs)) if isinstance(each, Value)]
        need(outputs, "it returns no tensor")
        return outputs

    with restored(layers := layers_of(layer)):
        for each in layers:
            each.training = training
        captured = capture(run, list(map(paddle_spec, specs, names)), layers)
    records = finished(captured.records, captured.outputs, _buffer_writes(captured))
    dims = {name: list(spec.shape) for name, spec in zip(names, specs, strict=True)}
    if not training:
        records = with_flags(records, is_test=True)
    program = Program(build_module(records, dims, supplied=supplied))
    arrays = {weight.name: copied(captured.tensors[weight.name]) for weight in program.signature.weights}
    taken = {argument.name for argument in program.signature.arguments}
    aliases = _aliases(layers, {name: captured.tensors[name] for name in arrays})
    program.weights = Weights(arrays, aliases={alias: name for alias, name in aliases.items() if alias not in taken})
    if can_verify(records) and paddle.in_dynamic_mode() and paddle.get_device() == "cpu":
        steady = without_dropout(records)
        checked = program if steady == records else program.derive(build_module(steady, dims, supplied=supplied))
        verify(checked, layer, layers, training=training)
    return program


def _aliases(layers: Sequence[Layer], tensors: Mapping[str, paddle.Tensor]) -> dict[str, str]:
    """Paddle's name for each name such as `fc.weight`. One that two of a function's layers have stands for neither."""
    names, inner = {id(x): name for name, x in tensors.items()}, {sub for layer in layers for sub in layer.children()}
    found: defaultdict[str, set[str]] = defaultdict(set)

    def visit(layer: Layer, prefix: str) -> None:
        for key, tensor in (layer._parameters | layer._buffers).items():
            if id(tensor) in names:
                found[prefix + key].add(names[id(tensor)])
        for key, sublayer in layer._sub_layers.items():
            if sublayer is not None:
                visit(sublayer, f"{prefix}{key}.")

    for root in layers:
        if root not in inner:
            visit(root, "")
    return {alias: meant.pop() for alias, meant in found.items() if len(meant) == 1}


def from_static(
    static: paddle.static.Program, outputs: Sequence[Value], scope: "paddle.base.core._Scope | None", supplied: Supplied
) -> Program:
    serialized = Serialized(static)
    records = [*serialized.keyword_inputs(static.global_block()), *serialized.records]
    if outputs:
        records = [record for record in records if record.name not in OUTPUTS]
        records += [Record("pd_op.fetch", [serialized.id_of(value)], []) for value in outputs]
    elif not any(record.name in OUTPUTS for record in records):
        records += _losses(records) or guess_outputs(records)
    program = Program(build_module(records, supplied=supplied))
    variables = scope or paddle.static.global_scope()
    for weight in program.signature.weights:
        variable = variables.find_var(weight.name)
        if variable is not None and (tensor := variable.get_tensor())._is_initialized():
            array = np.array(tensor)
            program.parameters[weight.name] = array.view(BFLOAT16) if weight.dtype == BFLOAT16 else array
    if scheduler := getattr(static, "lr_scheduler", None):  # Paddle's executor reads it before each run
        program.weights.schedule = Schedule(static.lr_name, scheduler.__call__)
    if missing := [weight.name for weight in program.signature.weights if weight.name not in program.parameters]:
        warn(
            f"the scope has no value for {missing[0]}; run the startup program first, or set `parameters`", stacklevel=3
        )
    return program


def _losses(records: list[Record]) -> list[Record]:
    """In a training program, the loss is what the first cotangent, a `full_like`, is shaped after."""
    if not any(record.is_in_place and record.base_name in OPTIMIZERS for record in records):
        return []
    seeded = {id for record in all_records(records) if record.name.endswith("_grad") for id in record.operands}
    seeds = [record for record in records if record.name == "pd_op.full_like" and record.results[0].id in seeded]
    return [Record("pd_op.fetch", seed.operands[:1], []) for seed in seeds[:1]]


def _buffer_writes(captured: Captured) -> list[tuple[int, int]]:
    """Of what `forward` assigns, the state: buffers that it also reads, and those in `state_dict`.

    The `weight` of `weight_norm` is neither. It is computed anew from the parameters before each use.
    """
    wanted = [*captured.outputs, *(assignment.value for assignment in captured.assignments)]
    read = {id for record in all_records(finished(captured.records, wanted)) for id in record.operands}
    writes: list[tuple[int, int]] = []
    for layer, name, value, old in captured.assignments:
        weight = captured.id_of(old)
        if weight is not None and (weight in read or name not in layer._non_persistable_buffer_names_set):
            writes.append((value, weight))
    return writes
