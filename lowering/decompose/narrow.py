"""Brings a decomposed function to the dtypes that a target has."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ...dialects import pd
from ...dialects.core.control import bodies_of
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, DType, as_dtype, read_type
from ...dialects.core.params import BodyFunction
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import Constant, Exact, HasBodies, MovesData, Random
from ...dialects.errors import need
from ...dialects.ir.functions import Tracer
from ...dialects.ir.replay import BlockBody, replay
from ...dialects.ir.signature import Signature, need_only_pd_ops
from .legalize import Chain, Decomposer, need_legal
from .target import Target


def stand_in(dtype: DType, target: Target) -> DType:
    """The dtype in which a target holds these values."""
    if dtype in FLOATS:
        choices = (dtype, FLOAT32, FLOAT64)
    else:
        choices = (dtype, INT32, INT64)
    return next(filter(target.has, choices))


class Narrower(Decomposer):
    """Emits each op again with the dtypes that stand in for its own.

    Op bodies count in int64, so this comes after them. With no int64, `shape(x)` becomes `shape(x, dtype=int32)`, whose
    body is a cast of the former. It stays whole: to the target it is the one op.
    """

    reached_last: Operation | None = None
    is_replayed = False  # whether the next call is that operation's, and so needs no more rewriting

    def reach(self, operation: Operation) -> None:
        super().reach(operation)
        self.reached_last = operation
        self.is_replayed = bool(operation.results)

    def emit(self, call: Call) -> list[Tensor]:
        is_replayed = self.is_replayed
        self.is_replayed = False
        if call.op.has(HasBodies):
            bodies = {name: partial(self._narrow_body, body) for name, body in bodies_of(call).items()}
            return super().emit(Call(call.op, call.args | bodies))
        asks_for_wider = any(isinstance(v, np.dtype) and not self.target.has(v) for v in call.args.values())
        if asks_for_wider:
            call = self._with_stand_ins(call)
        types = self.infer(call)
        if lacking := next((typed.dtype for typed in types if not self.target.has(typed.dtype)), None):
            need("dtype" in call.args, f"it gives {lacking}, which the target lacks")
            call = Call(call.op, call.args | {"dtype": stand_in(lacking, self.target)})
            return self.primitive(call, self.infer(call))
        if is_replayed and call.op.name in self.target.op_dtypes:
            choices = list(map(as_dtype, self.target.op_dtypes[call.op.name]))
            call = call.mapped(lambda x: self._cast(x, _nearest(x.dtype, choices)))
            results = self.primitive(call, self.infer(call))
            return [self._cast(result, typed.dtype) for result, typed in zip(results, types, strict=True)]
        if is_replayed or asks_for_wider:
            return self.primitive(call, types)
        return super().emit(call)

    def is_same_on_every_trip(self, call: Call) -> bool:
        return False  # decomposition has moved those already

    def _narrow_body(self, body: BodyFunction, inputs: Sequence[Tensor]) -> list[Tensor]:
        """To shape inference it has its old dtypes inside. To a narrower, these casts change nothing."""
        assert isinstance(body, BlockBody)
        block = body.region.block
        wide = [x.astype(read_type(type)[1]) for x, type in zip(inputs, block.arg_types, strict=True)]
        return [x.astype(stand_in(x.dtype, self.target)) for x in replay(block, wide)]

    def _cast(self, x: Tensor, dtype: DType) -> Tensor:
        """To or from a dtype that only single ops have."""
        call = pd.cast.bind(x, dtype)
        if x.dtype == dtype:
            return x
        return self.legal(call, self.infer(call))[0]

    def _with_stand_ins(self, call: Call) -> Call:
        args = call.args | {name: stand_in(v, self.target) for name, v in call.args.items() if isinstance(v, np.dtype)}
        if call.op.has(Constant) and (call.args["dtype"], args["dtype"]) == (INT64, INT32):
            if "value" in args and self.reached_last and _only_seeds(self.reached_last):
                args |= {"value": (call.args["value"] + 2**31) % 2**32 - 2**31}
            elif "value" in args:
                args |= {"value": _as_int32(call.args["value"])}
            else:
                args |= {"values": tuple(map(_as_int32, call.args["values"]))}
        return Call(call.op, args)

    def run(self, call: Call, how: Callable[[Call], list[Tensor]] | None = None) -> list[Tensor]:
        """Short integers that are held in longer ones must still wrap around."""
        operation = self.reached_last
        is_replayed = self.is_replayed
        results = super().run(call, how)
        if not is_replayed or operation is None or not _may_wrap(call):
            return results
        return [_wrapped(x, read_type(kind)[1]) for x, kind in zip(results, operation.result_types, strict=True)]


def _may_wrap(call: Call) -> bool:
    if call.op is pd.cast:
        return call.args["x"].dtype != BOOL
    return not any(map(call.op.has, (MovesData, Exact, Constant, HasBodies)))


def _wrapped(x: Tensor, dtype: DType) -> Tensor:
    if dtype.kind not in "iu" or dtype.itemsize >= min(x.dtype.itemsize, INT32.itemsize):
        return x
    least = int(np.iinfo(dtype).min)
    return (x - least) % 256**dtype.itemsize + least


def _only_seeds(op: Operation) -> bool:
    """Whether its result goes only into the seeds of random ops, for which any 32 of its bits will do."""

    def is_for_seed(user: Operation) -> bool:
        return user.has_trait(Random) or (user.name in (pd.add.name, pd.multiply.name) and _only_seeds(user))

    uses = [use for result in op.results for use in result.uses]
    return bool(uses) and all(is_for_seed(use.operation) for use in uses)


def _as_int32(value: int) -> int:
    """The ends of int64 stand for "beyond every size", and become those of int32."""
    wide = np.iinfo(INT64)
    narrow = np.iinfo(INT32)
    if abs(value) >= wide.max:
        if value > 0:
            return narrow.max
        return narrow.min
    need(narrow.min <= value <= narrow.max, f"the constant {value} does not fit int32, and the target has no int64")
    return value


def _nearest(dtype: DType, choices: Collection[DType]) -> DType:
    """Among an op's floating-point types: this one, or else the shortest that is longer, or else the longest."""
    if dtype not in FLOATS or dtype in choices:
        return dtype
    in_order = sorted(choices, key=lambda choice: (choice.itemsize, choice.name == "bfloat16"))
    return next((choice for choice in in_order if choice.itemsize > dtype.itemsize), in_order[-1])


def narrow(func: FuncOp, target: Target) -> dict[SSAValue, SSAValue]:
    """Rewrite a function that holds only the target's ops. Returns the value that stands for each old one."""
    need_only_pd_ops(func, "given other dtypes")
    signature = Signature.read(func)
    signature.arguments = [replace(each, dtype=stand_in(each.dtype, target)) for each in signature.arguments]
    values: dict[SSAValue, Tensor] = {}
    chains: dict[SSAValue, Chain] = {}
    # A rule for an op that the target lists has had its turn.
    rules = [rule for rule in target.rules if not target.allows(rule.op)]
    with Tracer(signature, partial(Narrower, target=target.changed(rules=rules), chains=chains)) as tracer:
        tracer.finish(replay(func.body.block, tracer.inputs, values))
    need_legal(tracer.func, target, chains)
    signature = Signature.read(tracer.func)
    func.body.detach_block(0)
    tracer.func.body.move_blocks(func.body)
    signature.write(func)
    return {old: new.value for old, new in values.items()}
