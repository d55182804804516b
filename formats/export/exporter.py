"""What the Paddle and ONNX exports share: a copy of a function in those uses of ops that another system gets right."""

from collections.abc import Sequence
from functools import partial
from math import nan
from typing import ClassVar, cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from ...dialects import pd
from ...dialects.core.control import SymbolScope
from ...dialects.core.dtypes import FLOAT32, FLOATS, HALVES, INT32, INT64, DType, lowest
from ...dialects.core.handler import ResultType, current
from ...dialects.core.params import BodyFunction, Seed
from ...dialects.core.schema import Call, widen
from ...dialects.core.streams import FRESH_SEEDS_END, is_chosen_by_user
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import HasBodies
from ...dialects.errors import Error
from ...dialects.ir.functions import Tracer
from ...dialects.ir.replay import replay
from ...dialects.ir.signature import Signature, need_only_pd_ops
from ...dialects.pd.control import IF, SCAN, trip_count
from ...dialects.pd.sources import scalar
from ...dialects.shapes.facts import Facts
from ...lowering.decompose.expansions.functions import integer_power
from ...lowering.decompose.legalize import WITHOUT_LIBRARY, Legalizer, need_legal
from ...lowering.decompose.target import Target
from .accumulation import blocked_scatter


class Exporter(Legalizer):
    """Legalises for another system. It folds nothing, since a fold would undo what the rules do.

    A rule gives `NotImplemented` where the system's kernel will do. Inside the rule, its own op means that kernel.
    """

    SYSTEM: ClassVar[str]
    LIBRARY_OPS: ClassVar[frozenset[str]] = frozenset()  # those that it has

    def __init__(self, block: Block, facts: Facts, target: Target):
        super().__init__(block, facts, target)
        self.plain_scans: list[BodyFunction] = []  # the bodies of those that are being emitted as they are

    def kernel_dtype(self, call: Call, x: Tensor, out: ResultType) -> DType:
        """The dtype in which the system should be given an operand."""
        return x.dtype

    def emit(self, call: Call) -> list[Tensor]:
        if call.op is SCAN and call.args["body"] not in self.plain_scans:
            return self.scan(call)
        return super().emit(call)

    def legal(self, call: Call, types: list[ResultType]) -> list[Tensor]:
        if call.op.has(HasBodies):
            return super().legal(call, types)
        wider = call.mapped(lambda x: x.astype(self.kernel_dtype(call, x, types[0])))
        if any(old is not new for old, new in zip(call.tensors(), wider.tensors(), strict=True)):
            return [result.astype(typed.dtype) for result, typed in zip(self.run(wider), types, strict=True)]
        if call.op is pd.uniform:
            call = Call(call.op, call.args | {"call_seed": _effective_seed(call.args["seed"], call.args["call_seed"])})
        return super().legal(call, types)

    def scan(self, call: Call) -> list[Tensor]:
        """What is left runs forward, and at least once if it stacks anything: no rows would show no shape."""
        carried = call.args["carried"]
        xs = call.args["xs"]
        count = len(carried)
        scope = SymbolScope()
        stacked = self.infer(call)[count:]
        shapes = [[dim if scope.knows(dim) else 0 for dim in typed.shape] for typed in stacked]

        def in_order(x: Tensor) -> Tensor:
            if call.args["reverse"]:
                return x[::-1]
            return x

        def run(_: Sequence[Tensor]) -> list[Tensor]:
            forward = Call(SCAN, call.args | {"xs": list(map(in_order, xs)), "reverse": False})
            self.plain_scans.append(call.args["body"])
            results = current().run(forward)
            self.plain_scans.pop()
            return [*results[:count], *map(in_order, results[count:])]

        def skip(_: Sequence[Tensor]) -> list[Tensor]:
            return [*carried, *(pd.full(shape, 0, typed.dtype) for shape, typed in zip(shapes, stacked, strict=True))]

        if not stacked or self.facts.at_most(1, trips := trip_count(xs)):
            return run([])
        return self.run(
            Call(IF, {"condition": pd.less_than(0, trips), "captured": [], "if_true": run, "if_false": skip})
        )


def exported(func: FuncOp, target: Target, exporter: type[Exporter]) -> FuncOp:
    """A copy of a function, in the ops that the system runs as we do. If it draws, it must take its seed."""
    need_only_pd_ops(func, "exported")
    for op in func.walk():
        if op.name in pd.LIBRARY_OPS - exporter.LIBRARY_OPS:
            raise Error(f"{op.name} is a library op that {exporter.SYSTEM} lacks; {WITHOUT_LIBRARY}")
    with Tracer(Signature.read(func), partial(exporter, target=target)) as tracer:
        emitter = cast(Exporter, tracer.emitter)
        tracer.finish(replay(func.body.block, tracer.inputs))
    need_legal(tracer.func, target, emitter.chains)
    return tracer.func


def _effective_seed(op_seed: Seed, call_seed: Seed) -> Tensor:
    """An op whose seed the user chose reads the fresh seed of an unseeded call as 0."""
    seed = scalar(call_seed, INT64)
    if is_chosen_by_user(op_seed):
        return pd.where(seed < FRESH_SEEDS_END, 0, seed)
    return seed


def four_bytes(dtype: DType) -> DType:
    """Most kernels lack the shorter dtypes."""
    if dtype.itemsize >= 4:
        return dtype
    if dtype in HALVES:
        return FLOAT32
    return INT32


def exact_power(x: Tensor, y: Tensor) -> Tensor:
    """Kernels round a power of integers to float64."""
    if x.dtype in FLOATS:
        return NotImplemented
    return integer_power(x, y)


def safe_floor_divide(x: Tensor, y: Tensor) -> Tensor:
    """A CPU traps on the lowest integer over -1, which ends the process."""
    if x.elements is not None or (
        y.elements is not None and all(current().facts.at_most(0, n) for n in y.elements.flat)
    ):
        return NotImplemented
    if x.dtype in FLOATS or x.dtype.itemsize < 4:
        return NotImplemented
    return pd.where(y == -1, 0 - x, pd.floor_divide(x, pd.where(y == -1, 1, y)))


def careful_put(arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    """Kernels add one by one, and skip NaN in "amax"."""
    if reduce == "add":
        return blocked_scatter(
            arr, indices, axis, partial(pd.put_along_axis, values=widen(values), axis=axis, reduce=reduce)
        )
    if reduce != "amax" or arr.dtype not in FLOATS:
        return NotImplemented
    nans = pd.put_along_axis(pd.isnan(arr).astype(INT64), indices, pd.isnan(values).astype(INT64), axis, "add")
    return pd.where(nans > 0, nan, pd.put_along_axis(arr, indices, values, axis, reduce))


def nonzero_of_vector(condition: Tensor) -> Tensor:
    """Kernels refuse a 0-d tensor, or give it a coordinate."""
    if condition.ndim:
        return NotImplemented
    return pd.nonzero(condition.reshape([1]))[:, :0]


def max_of_something(x: Tensor, axis: tuple[int, ...], keepdim: bool) -> Tensor:
    """Kernels refuse an empty axis."""
    return pd.max(never_empty(x, axis), axis, keepdim)


def never_empty(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x`, with the lowest value added to each of these axes that may be empty."""
    may_be_empty = [axis in axes and not current().facts.at_most(1, size) for axis, size in enumerate(x.shape)]
    return pd.pad(x, [width for is_padded in may_be_empty for width in (0, int(is_padded))], lowest(x.dtype))
