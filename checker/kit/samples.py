"""Calls that show what an op can be asked, for testing the ops of a target when there is no model at hand."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOAT32, FLOATS, INT64, DType
from ...dialects.core.op import Op
from ...dialects.core.params import REQUIRED, TENSOR
from ...dialects.core.schema import flatten
from ...dialects.core.tensor import Tensor
from ...dialects.ir.functions import Tracer
from ...dialects.ir.signature import Argument, Signature


class Sample(NamedTuple):
    """A function, and the dims of its inputs, as in "a b". A dtype other than the one under test follows a colon."""

    function: Callable[..., object]
    inputs: Sequence[str]
    kinds: str = "fi"  # the dtypes under test: floats, integers, booleans

    def takes(self, dtype: DType) -> bool:
        return ("f" if dtype in FLOATS else dtype.kind.replace("u", "i")) in self.kinds

    def program(self, dtype: DType) -> ModuleOp:
        arguments: list[Argument] = []
        for index, text in enumerate(self.inputs):
            dims, _, own_dtype = text.partition(":")
            arguments.append(Argument.declared(f"x{index}", dims.split(), own_dtype or dtype))
        with Tracer(Signature(arguments)) as tracer:
            results = self.function(*tracer.inputs)
            tracer.finish(list(results) if isinstance(results, tuple) else flatten([results]))
        return tracer.module


ANY = "fib"
MATRIX = ["a b"]
BROADCASTING = ["a b", "c d"]
IMAGE = ["n 2 h w"]
SLIDING = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 0, 0, 2], "dilations": [1, 2]}


def _fold(columns: Tensor, image: Tensor) -> Tensor:
    return pd.fold(columns, image.shape[2:], **SLIDING)


def _scatter(reduce: str) -> Sample:
    return Sample(lambda x, i, v: pd.put_along_axis(x, i, v, 1, reduce), ["a b", "c d:int64", "c d"])


def _convolutions(op: Op[Tensor], filter: str, **attributes: object) -> list[Sample]:
    return [
        Sample(lambda x, w: op(x, w, **attributes), [*IMAGE, filter], "f"),
        Sample(
            lambda x, w: op(x, w, strides=[2, 1], paddings=[1, 2], dilations=[1, 2], **attributes),
            [*IMAGE, filter],
            "f",
        ),
    ]


def _along_each_axis(op: Op[Tensor], kinds: str) -> list[Sample]:
    return [Sample(lambda x: op(x, 0), MATRIX, kinds), Sample(lambda x: op(x, 1), ["a 9"], kinds)]


def _reductions(op: Op[Tensor]) -> list[Sample]:
    return [*_along_each_axis(op, "fi"), Sample(lambda x: op(x, [0, 2], keepdim=True), ["a 3 b"])]


_FUNCTIONS = (pd.abs, pd.floor, pd.exp, pd.expm1, pd.log, pd.log1p, pd.sqrt, pd.sin, pd.cos, pd.tanh, pd.erf)
_ARITHMETIC = (pd.add, pd.subtract, pd.multiply, pd.maximum, pd.elementwise_pow, pd.less_than, pd.less_equal)
_BY_OP: dict[Op[object], list[Sample]] = {
    **{op: [Sample(op, MATRIX, "f")] for op in (*_FUNCTIONS, pd.share_data)},
    **{op: [Sample(op, BROADCASTING), Sample(op, ["", "a"])] for op in _ARITHMETIC},
    **{op: [Sample(op, BROADCASTING, "f")] for op in (pd.divide, pd.remainder, pd.atan2)},
    **{op: _along_each_axis(op, "f") for op in (pd.softmax, pd.log_softmax, pd.logcumsumexp)},
    **{op: _along_each_axis(op, "fi") for op in (pd.cumsum, pd.cumprod)},
    **{op: _reductions(op) for op in (pd.sum, pd.max)},
    pd.equal: [Sample(pd.equal, BROADCASTING, ANY)],
    pd.floor_divide: [Sample(pd.floor_divide, BROADCASTING, "i")],
    pd.where: [Sample(pd.where, ["a b:bool", "c d", "e"], ANY)],
    pd.cast: [Sample(partial(pd.cast, dtype=dtype), MATRIX, ANY) for dtype in (BOOL, INT64, FLOAT32)],
    pd.reduce_as: [Sample(lambda x, like: pd.reduce_as(x, like.shape), ["e a b", "c d"])],
    pd.matmul: [
        Sample(pd.matmul, ["m k", "k n"], "f"),
        Sample(pd.matmul, ["a 2 k", "b k 3"], "f"),
        Sample(partial(pd.matmul, transpose_x=True), ["k m", "k n"], "f"),
        Sample(partial(pd.matmul, transpose_y=True), ["2 m k", "n k"], "f"),
    ],
    pd.full: [Sample(lambda x: pd.full(x.shape, 1, x.dtype), MATRIX, ANY)],
    pd.assign_value: [Sample(lambda x: pd.assign_value([2, 3], x.dtype, [1, 0, 0, 1, 1, 0]), [""], ANY)],
    pd.arange: [Sample(lambda x: pd.arange(x.shape[0]), ["a"], "f"), Sample(lambda: pd.arange(100), [], "f")],
    pd.shape: [Sample(pd.shape, MATRIX, "f")],
    pd.seed_of_call: [Sample(lambda x: pd.seed_of_call(x.dtype), MATRIX, "i")],
    pd.uniform: [Sample(lambda x: pd.uniform(x.shape, dtype=x.dtype), MATRIX, "f")],
    pd.reshape: [
        Sample(lambda x: x.reshape([-1, 2]), ["a 4"], ANY),
        Sample(lambda x: x.reshape(x.shape[::-1]), MATRIX, ANY),
    ],
    pd.transpose: [Sample(lambda x: x.transpose([2, 0, 1]), ["a b c"], ANY)],
    pd.expand: [Sample(lambda x, like: pd.expand(x, like.shape), ["a b", "2 c d"], ANY)],
    pd.concat: [Sample(lambda *parts: pd.concat(parts, 1), ["a b", "a c", "a 1"], ANY)],
    pd.strided_slice: [
        Sample(lambda x: x[:, 1:-1], MATRIX, ANY),
        Sample(lambda x: x[-2:-99:-2], MATRIX, ANY),
        Sample(lambda x, like: x[like.shape[0] : 99 : 3], ["a", "b"], ANY),
    ],
    pd.index_select: [Sample(lambda x, i: pd.index_select(x, i, 1), ["a b 2", "c:int64"], ANY)],
    pd.index_add: [Sample(lambda x, i, v: pd.index_add(x, i, v, 1), ["a b 2", "c:int64", "a c 2"])],
    pd.take_along_axis: [Sample(lambda x, i: pd.take_along_axis(x, i, 1), ["a b", "c d:int64"], ANY)],
    pd.put_along_axis: [_scatter(reduce) for reduce in ("assign", "add", "mul", "amax")],
    pd.argsort: [Sample(partial(pd.argsort, axis=0), MATRIX), Sample(partial(pd.argsort, descending=True), MATRIX)],
    pd.nonzero: [Sample(pd.nonzero, MATRIX, "b"), Sample(pd.nonzero, [""], "b")],
    pd.unfold: [Sample(partial(pd.unfold, **SLIDING), IMAGE, "f")],
    pd.fold: [
        Sample(partial(pd.fold, output_sizes=[5, 6], **SLIDING), ["n 12 12"], "f"),
        Sample(lambda x: _fold(pd.unfold(x, **SLIDING), x), IMAGE, "f"),
    ],
    pd.conv2d: _convolutions(pd.conv2d, "3 2 3 2"),
    pd.conv2d_transpose: _convolutions(pd.conv2d_transpose, "2 3 3 2"),
    pd.depthwise_conv2d: _convolutions(pd.depthwise_conv2d, "2 1 3 3", groups=2),
    pd.pool2d: [
        Sample(partial(pd.pool2d, kernel_size=[2, 3], pooling_type=kind), IMAGE, "f") for kind in ("max", "avg")
    ],
    pd.layer_norm: [Sample(pd.layer_norm, ["a b", "b", "b"], "f")],
    pd.embedding: [Sample(pd.embedding, ["a b:int64", "c 3"], "f")],
}
SAMPLES = {op.name: samples for op, samples in _BY_OP.items()}


def samples_of(op: Op[object]) -> list[Sample]:
    """An op that is not listed is tried on matrices of one shape, if it needs nothing else."""
    if op.name in SAMPLES:
        return SAMPLES[op.name]
    required = [param for param in op.params if param.default is REQUIRED]
    if not required or any(param.kind is not TENSOR for param in required):
        return []
    return [Sample(op, MATRIX * len(required), "f")]
