"""Turns one of Paddle's ops into a call of ours. Paddle's operands have no names, so our schema gives them theirs."""

from collections.abc import Mapping
from functools import cache
from typing import TypeAlias

from ....dialects import pd
from ....dialects.core.grad_op import GradOp
from ....dialects.core.op import Op
from ....dialects.core.params import SHAPE_OF
from ....dialects.core.schema import Arguments, Schema, as_list, flatten
from ....dialects.core.tensor import Tensor
from ....dialects.errors import NotStatic, OpError, need
from ..op_forms import IGNORED, OPERANDS, RENAMED, REWRITTEN
from ..records import Record
from .argument_forms import READ_ONE_TRIANGLE, adapt, symmetric_part
from .declared_types import require_not_squeezed, with_declared_sizes, with_index_depth
from .late_constants import for_each_value, late_constant
from .result_forms import REGROUPED
from .values import Unavailable, Value, Values

Operands: TypeAlias = Mapping[str, int | None]  # ids, by the name of the parameter
UNUSED = "_"


@cache
def schemas() -> dict[str, Schema]:
    """Our ops and grad ops, by Paddle's names."""
    ops = {name.removeprefix("pd."): op for name, op in pd.with_grad_ops(pd.OPS.values()).items()}
    return ops | {alias: ops[name] for alias, name in RENAMED.items()}


def attributes_of(record: Record) -> Arguments:
    return {name: value for name, value in record.attributes.items() if name not in IGNORED}


def rewritten(record: Record, values: Values) -> list[Value]:
    return [REWRITTEN[record.base_name]([values[id] for id in record.operands], attributes_of(record))]


def named_operands(op: Schema, record: Record) -> Operands:
    """Tensors come first. Any further operands are attributes that Paddle passes as tensors.

    `sum(%1, %2) {keepdim, dtype}` has the operands `x` and `axis`, since `axis` is the one number that is left.
    """
    if listed := OPERANDS.get(record.base_name):
        names = listed.split()
    else:
        if isinstance(op, GradOp):
            tensors = op.params[: len(op.needs) + 1]  # what the forward op saved, and the cotangent
        else:
            tensors = [param for param in op.params if param.is_tensor]
        rest = [p for p in op.params if p not in tensors and p.name not in record.attributes and p.kind.numeric]
        names = [param.name for param in (*tensors, *rest)]
    need(len(record.operands) <= len(names), f"it has {len(record.operands)} operands, and takes at most {len(names)}")
    return {name: id for name, id in zip(names, record.operands, strict=False) if name != UNUSED}


def state_of(op: Schema) -> dict[str, int]:
    """The operands that an op replaces, each with the place of its new value. As in Paddle, `mean` has `mean_out`."""
    return {name: op.results.index(f"{name}_out") for name in op.names if f"{name}_out" in op.results}


def call(op: Schema, record: Record, values: Values) -> list[Value]:
    """The op's results, in Paddle's order. Those at the end that only Paddle's kernels use may be missing."""
    operands = named_operands(op, record)
    args = attributes_of(record) | operand_values(op, operands, values)
    adapt(op, args)

    def take_declared_sizes() -> None:
        for name, id in operands.items():
            if id is not None and args.get(name) is values[id]:
                args[name] = with_declared_sizes(values[id], values.declared[id])

    squeezes_all = op is pd.squeeze and not args.get("axis")
    if squeezes_all:
        take_declared_sizes()
    try:
        results = _results(op, record, args)
    except OpError as error:
        if not isinstance(error.__cause__, NotStatic):
            raise
        take_declared_sizes()
        if op is pd.gather_nd:
            args["index"] = with_index_depth(args["index"], args["x"], len(record.results[0].shape or ()))
        elif op in (pd.scatter_nd_add, pd.gather_nd.grad):
            slices = args["updates" if op is pd.scatter_nd_add else "g"]
            args["index"] = with_index_depth(args["index"], args["x"], slices.ndim)
        results = _results(op, record, args)
    if squeezes_all:
        require_not_squeezed(*flatten(results))
    return results


def operand_values(op: Schema, operands: Operands, values: Values) -> Arguments:
    args: Arguments = {}
    for name, id in operands.items():
        param = op.names.get(name)
        if id is None:
            if param and param.optional:
                args[name] = None
            continue
        is_number = param is not None and not param.is_tensor and param.kind is not SHAPE_OF
        if is_number:
            args[name] = values.constants.get(id, values[id])
        else:
            args[name] = values[id]
        need(args[name] is not Unavailable.RESULT, f"its operand {name} is {Unavailable.RESULT}")
    return args


def _results(op: Schema, record: Record, args: Arguments) -> list[Value]:
    if name := late_constant(args):
        return for_each_value(name, args, lambda args: _results(op, record, args), record.results[0])
    if isinstance(op, GradOp):
        return _gradients(op, record, args)
    assert isinstance(op, Op)
    results = op(**args)
    if op in REGROUPED:
        return REGROUPED[op](as_list(results), args)
    if isinstance(results, tuple):
        return list(results)
    return [results]


def _gradients(op: GradOp, record: Record, args: Arguments) -> list[Value]:
    args = _with_forward_arguments(op, args)
    first = args.get(op.operands[0])
    if type(first) is Tensor and op.names[op.operands[0]].kind is SHAPE_OF and first.dtype != args["g"].dtype:
        args["x_dtype"] = first.dtype
    primals = op.primals(op.bind(**args))
    floating = op.floating(primals)
    # Paddle has a result for each operand that it can differentiate, even for one that is absent.
    slots = [name for name in op.operands if name in floating or primals[name] is None]
    slots = [name for name in slots if name not in state_of(op.forward)][: len(record.results)]
    asked = [name for name, result in zip(slots, record.results, strict=False) if not result.omitted]
    wanted = [name for name in asked if name in floating]
    if not wanted:
        return []
    grads = iter(op(**args, wrt=None if wanted == floating else wanted))
    if record.base_name.removesuffix("_grad") in READ_ONE_TRIANGLE:
        return [symmetric_part(next(grads))]
    taken: dict[str, Value] = {}
    for name in wanted:
        if type(primals[name]) is list:
            taken[name] = [next(grads) for _ in primals[name]]
        else:
            taken[name] = next(grads)
    return [taken.get(name) for name in slots]


def _with_forward_arguments(op: GradOp, args: Arguments) -> Arguments:
    """A forward result leads to the forward call, which has what Paddle's grad op does not receive."""
    args = dict(args)
    for name in op.forward.results:
        saved = args.get(name)
        while type(saved) is Tensor and saved.source and saved.source.op is pd.share_data:
            saved = saved.source.args["x"]
        if type(saved) is Tensor and saved.source and saved.source.op is op.forward:
            args = {key: value for key, value in saved.source.args.items() if key in op.names} | args
            if name not in op.names:
                del args[name]
    return args
