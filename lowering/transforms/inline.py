"""Brings hand-written MLIR to one function of `pd` ops: calls are inlined, and `scf` becomes our branches and loops.

A scalar, such as the `index` of a loop, becomes a 0-d tensor, and `arith` on scalars becomes our ops on those.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from xdsl.dialects import builtin
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import SymbolTable

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, DTYPES, INT64, DType, read_type, tensor_type
from ...dialects.core.handler import ForwardingHandler, Handler, current
from ...dialects.core.schema import Call
from ...dialects.core.streams import Streams, seeded
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies
from ...dialects.errors import need
from ...dialects.ir.attributes import decode
from ...dialects.ir.emitter import map_bodies
from ...dialects.ir.foreign import OPAQUE, Foreign
from ...dialects.ir.functions import Tracer
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Signature, has_signature, main_function
from ...dialects.pd.control import emit_if, emit_scan, emit_while
from ...dialects.shapes.dims import Shape
from .calls import checked_inputs

_ARITHMETIC: dict[str, Callable[..., object]] = {
    **dict.fromkeys(["arith.addi", "arith.addf"], operator.add),
    **dict.fromkeys(["arith.subi", "arith.subf"], operator.sub),
    **dict.fromkeys(["arith.muli", "arith.mulf"], operator.mul),
    **dict.fromkeys(["arith.maxsi", "arith.maximumf"], pd.maximum),
    **dict.fromkeys(["arith.minsi", "arith.minimumf"], pd.minimum),
    "arith.divf": operator.truediv,
    "arith.negf": operator.neg,
    "arith.floordivsi": operator.floordiv,
    "arith.divsi": lambda a, b: pd.sign(a) * pd.sign(b) * (abs(a) // abs(b)),
    "arith.remsi": lambda a, b: pd.sign(a) * (abs(a) % abs(b)),
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": pd.where,
    # Every result is then cast to its declared type.
    **dict.fromkeys(["arith.index_cast", "arith.sitofp", "arith.fptosi", "arith.extf", "arith.truncf"], operator.pos),
}
_ON_BITS = {"arith.andi", "arith.ori", "arith.xori", "arith.select"}
# By the number of the predicate. The unsigned and most unordered ones are left out.
_COMPARISONS = {
    "arith.cmpi": dict(enumerate([operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])),
    "arith.cmpf": {1: operator.eq, 2: operator.gt, 3: operator.ge, 4: operator.lt, 5: operator.le, 13: operator.ne},
}
_STRUCTURAL = {"func.call", "scf.if", "scf.for", "scf.while", "arith.constant"}


def _scalar_dtype(type: Attribute) -> DType | None:
    if isinstance(type, builtin.IndexType):
        return INT64
    return DTYPES.get(type)


def inline(module: ModuleOp) -> None:
    """Rewrite the module's entry point, if it holds anything of the kind, and remove the functions that it called."""
    func = main_function(module)
    takes_scalars = any(_scalar_dtype(value.type) is not None for value in func.args)
    if not takes_scalars and not any(op.name in _STRUCTURAL for op in func.walk()):
        return
    declaration = func.clone()
    for value in declaration.args:
        if (dtype := _scalar_dtype(value.type)) is not None:
            Rewriter.replace_value_with_new_type(value, tensor_type((), dtype))
    called: dict[FuncOp, bool] = {func: True}
    # The seeds that this hands out must not be those that the text already holds.
    with Tracer(Signature.read(declaration)) as tracer, Streams(parent=1), Inliner(tracer.emitter, called):
        tracer.finish(replay(func.body.block, tracer.inputs))
    tracer.func.detach()
    tracer.func.sym_name = func.sym_name
    Rewriter.replace_op(func, tracer.func)
    for callee in reversed(called):
        is_used = any(isinstance(op, CallOp) and op.callee.root_reference == callee.sym_name for op in module.walk())
        if callee is not func and not is_used:
            Rewriter.erase_op(callee)


class Inliner(ForwardingHandler):
    """Stands before the handler that makes operations, and turns the foreign calls that it knows into ours."""

    def __init__(self, inner: Handler, called: dict[FuncOp, bool]):
        super().__init__(inner)
        self.called = called  # each function that was met, with whether its call is still under way

    def emit(self, call: Call) -> list[Tensor]:
        if not isinstance(call.op, Foreign):
            with self.inner:
                has_bodies = call.op.has(HasBodies)
                if has_bodies:
                    call = map_bodies(call, lambda: Inliner(current(), self.called))
                else:
                    call = seeded(call)
            return super().emit(call)
        op = call.op.operation
        values = dict(zip(call.op.uses, call.tensors(), strict=True))
        operands = [values[value] for value in op.operands]
        if all(x.dtype != OPAQUE for x in operands):
            with self.inner:
                if op.name in _STRUCTURAL:
                    results = self._structure(op, operands, values)
                else:
                    results = _on_scalars(op, operands)
            if results is not None:
                return results
        if any(not isinstance(value.type, TensorType) and x.dtype != OPAQUE for value, x in values.items()):
            raise call.op.refusal("it takes a scalar that has become a tensor")
        return super().emit(call)

    def _region(self, region: Region, inputs: Sequence[Tensor], values: dict[SSAValue, Tensor]) -> list[Tensor]:
        if not region.blocks:
            return []
        with Inliner(current(), self.called):
            return replay(region.block, inputs, dict(values))

    def _structure(self, op: Operation, operands: list[Tensor], values: dict[SSAValue, Tensor]) -> list[Tensor] | None:
        if isinstance(op, CallOp):
            return self._call(op, operands)
        regions = [partial(self._region, region, values=values) for region in op.regions]
        if op.name == "scf.if":
            return emit_if(operands[0], *regions)
        if op.name == "scf.for":
            (body,) = regions
            start, end, step, *carried = operands
            steps = pd.arange(start, end, step, start.dtype)
            return emit_scan(lambda own: body([own[-1], *own[:-1]]), carried, [steps])
        if op.name == "scf.while":  # the condition is carried, since the region that gives it gives the values too
            before, after = regions
            return emit_while(lambda own: [own[0]], lambda own: before(after(own[1:])), before(operands))[1:]
        return _constant(op.properties["value"], op.results[0].type)

    def _call(self, op: CallOp, operands: list[Tensor]) -> list[Tensor] | None:
        callee = SymbolTable.lookup_symbol(op, op.callee)
        if not isinstance(callee, FuncOp) or len(callee.body.blocks) != 1:
            return None
        need(not self.called.get(callee), f"{op.callee} calls itself, and recursion is not supported; write a loop")
        self.called[callee] = True
        if has_signature(callee):
            inputs = checked_inputs(Signature.read(callee), operands)
        else:
            inputs = operands
        results = self._region(callee.body, inputs, {})
        self.called[callee] = False
        return results


def _constant(value: Attribute, type: Attribute) -> list[Tensor] | None:
    if (dtype := _scalar_dtype(type)) is not None:
        return [pd.full((), decode(value), dtype)]
    if not isinstance(value, builtin.DenseIntOrFPElementsAttr):
        return None
    shape, dtype = read_type(type)
    numbers = [bool(number) if dtype == BOOL else number for number in value.get_values()]
    if len(set(map(repr, numbers))) == 1:
        return [pd.full(shape, numbers[0], dtype)]
    return [pd.assign_value(shape, dtype, numbers)]


def _on_scalars(op: Operation, operands: list[Tensor]) -> list[Tensor] | None:
    """None for an op that stays foreign."""
    if op.name == "tensor.from_elements":
        return [pd.stack(operands).reshape(cast(Shape, read_type(op.results[0].type)[0]))]
    if len(op.results) != 1 or (dtype := _scalar_dtype(op.results[0].type)) is None:
        return None
    if op.name == "tensor.extract":
        x, *indices = operands
        return [pd.gather_nd(x, pd.stack(indices)) if indices else x]
    if op.name == "tensor.dim":
        x, axis = operands
        return [pd.gather(pd.shape(x), axis)]
    if (function := _function_for(op)) is None:
        return None
    if op.name not in _ON_BITS:  # as a signed number, an `i1` that is set is -1
        operands = [-x.astype(INT64) if x.dtype == BOOL else x for x in operands]
    result = cast(Tensor, function(*operands))
    if dtype == BOOL and result.dtype.kind == "i":  # only the lowest bit is kept
        result = result % 2
    return [result.astype(dtype)]


def _function_for(op: Operation) -> Callable[..., object] | None:
    if op.name in _COMPARISONS:
        return _COMPARISONS[op.name].get(decode(op.properties["predicate"]))
    return _ARITHMETIC.get(op.name)
