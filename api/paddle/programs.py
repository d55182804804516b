"""The work of `from_paddle`."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false
from collections.abc import Callable, Sequence

import paddle
from paddle.pir import Value

from ...dialects.core.dtypes import as_dtype
from ...dialects.errors import need
from ...dialects.ir.signature import read_dims
from ...dialects.shapes.dims import Expr
from ...formats.paddle.importer import build_module, with_flags
from ...formats.paddle.records import all_records
from ...formats.paddle.supplied import Supplied
from ..program import Program
from ..tracing import InputSpec
from .capture import Captured, capture, converted, finished, layers_of, restored
from .tensors import copied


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
    program = Program(build_module(records if training else with_flags(records, is_test=True), dims, supplied=supplied))
    program.parameters = {weight.name: copied(captured.tensors[weight.name]) for weight in program._signature.weights}
    return program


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
