"""The ONNX nodes for each op that `for_onnx` leaves. Operands are the names of values."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import mul
from typing import TypeAlias

import numpy as np
import onnx
from xdsl.ir import Block, Region, SSAValue

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, INT64, DType, read_type
from ....dialects.core.params import Ints
from ....dialects.core.schema import Arguments, Schema, flatten
from ....dialects.core.table import OpFunction, OpTable
from ....dialects.ir.operation import PdOperation
from ....dialects.pd.control import IF, SCAN, WHILE
from ...export.convolutions import CONVOLUTIONS, TRANSPOSED
from ...export.translation import translate
from .checks import in_range, not_zero
from .graph import Graph, Type, element_type
from .pooling import POOLS
from .random import uniform

SizesOperand: TypeAlias = str | Ints
# Each may also ask for the `graph`, and for the types of the `operands` and the `results`.
WRITERS = OpTable(OpFunction, extras=["graph", "operands", "results"])
writes = WRITERS.register
_SAME_MEANING: dict[Schema, str] = {
    pd.abs: "Abs",
    pd.floor: "Floor",
    pd.exp: "Exp",
    pd.log: "Log",
    pd.sqrt: "Sqrt",
    pd.sin: "Sin",
    pd.cos: "Cos",
    pd.tanh: "Tanh",
    pd.erf: "Erf",
    pd.add: "Add",
    pd.subtract: "Sub",
    pd.multiply: "Mul",
    pd.divide: "Div",
    pd.elementwise_pow: "Pow",
    pd.maximum: "Max",
    pd.equal: "Equal",
    pd.less_than: "Less",
    pd.less_equal: "LessOrEqual",
    pd.shape: "Shape",
}


def write_block(graph: Graph, block: Block, arguments: Sequence[str]) -> list[str]:
    """Add the nodes of a block, and return the names of what its terminator takes."""
    return translate(block, arguments, partial(_write_op, graph))


def _write_op(graph: Graph, op: PdOperation, args: Arguments) -> list[str]:
    if op.SCHEMA in _SAME_MEANING:
        return [graph.node(_SAME_MEANING[op.SCHEMA], *(args[p.name] for p in op.SCHEMA.params if p.is_tensor))]
    written = WRITERS[op.SCHEMA](args, graph=graph, operands=_types(op.operands), results=_types(op.results))
    return flatten([written])


def _types(values: Sequence[SSAValue]) -> list[Type]:
    return [read_type(value.type) for value in values]


@writes(pd.full)
def _full(graph: Graph, shape: SizesOperand, value: float, dtype: DType) -> str:
    element = graph.constant(value, dtype)
    if not shape:
        return element
    return graph.node("Expand", element, graph.sizes(shape))


@writes(pd.assign_value)
def _assign_value(graph: Graph, shape: Ints, dtype: DType, values: Sequence[float]) -> str:
    return graph.constant(np.reshape(values, shape), dtype)


@writes(pd.arange)
def _arange(graph: Graph, end: str | int) -> str:
    if isinstance(end, str):
        limit = graph.node("Reshape", end, graph.constant(()))
    else:
        limit = graph.constant(end)
    return graph.node("Range", graph.constant(0), limit, graph.constant(1))


@writes(pd.uniform)
def _uniform(graph: Graph, shape: SizesOperand, dtype: DType, seed: str | int, call_seed: str) -> str:
    return uniform(graph, shape, dtype, seed, call_seed)


@writes(pd.cast)
def _cast(graph: Graph, x: str, dtype: DType) -> str:
    return graph.node("Cast", x, to=element_type(dtype))


@writes(pd.where)
def _where(graph: Graph, results: list[Type], condition: str, x: str, y: str) -> str:
    if results[0][1] != BOOL:
        return graph.node("Where", condition, x, y)
    return graph.node("Or", graph.node("And", condition, x), graph.node("And", graph.node("Not", condition), y))


@writes(pd.floor_divide)
def _floor_divide(graph: Graph, x: str, y: str) -> str:
    """`Div` truncates, and `Mod` on integers has the sign of the divisor."""
    y = not_zero(graph, y)
    return graph.node("Div", graph.node("Sub", x, graph.node("Mod", x, y)), y)


@writes(pd.remainder)
def _remainder(graph: Graph, results: list[Type], x: str, y: str) -> str:
    """`Mod` on floats has the sign of the dividend."""
    rest = graph.node("Mod", x, y, fmod=1)
    zero = graph.constant(0, results[0][1])
    has_other_sign = graph.node("Less", graph.node("Mul", rest, graph.node("Sign", y)), zero)
    return graph.node("Where", has_other_sign, graph.node("Add", rest, y), rest)


@writes(pd.reshape)
def _reshape(graph: Graph, x: str, shape: SizesOperand) -> str:
    return graph.node("Reshape", x, graph.sizes(shape), allowzero=1)


@writes(pd.expand)
def _expand(graph: Graph, x: str, shape: SizesOperand) -> str:
    return graph.node("Expand", x, graph.sizes(shape))


@writes(pd.transpose)
def _transpose(graph: Graph, x: str, perm: Ints) -> str:
    if not perm:
        return x
    return graph.node("Transpose", x, perm=perm)


@writes(pd.concat)
def _concat(graph: Graph, x: list[str], axis: int) -> str:
    return graph.node("Concat", *x, axis=axis)


@writes(pd.strided_slice)
def _strided_slice(graph: Graph, x: str, axes: Ints, starts: SizesOperand, ends: SizesOperand, strides: Ints) -> str:
    return graph.node("Slice", x, *map(graph.sizes, (starts, ends, axes, strides)))


def _reduction(name: str) -> Callable[..., str]:
    def write(graph: Graph, operands: list[Type], x: str, axis: Ints, keepdim: bool) -> str:
        axes = axis or tuple(range(len(operands[0][0])))
        if not axes:
            return x
        return graph.node(name, x, graph.constant(axes), keepdims=int(keepdim))

    return write


@writes(pd.sum)
def _sum(graph: Graph, operands: list[Type], x: str, axis: Ints, keepdim: bool) -> str:
    """ONNX Runtime adds int64 as float64, which holds 53 bits. So the high and the low halves are added apart."""
    total = partial(_reduction("ReduceSum"), graph, operands, axis=axis, keepdim=keepdim)
    if operands[0][1] != INT64:
        return total(x)
    unit = graph.constant(2**32)
    high = graph.node("Div", x, unit)
    low = graph.node("Sub", x, graph.node("Mul", high, unit))
    return graph.node("Add", graph.node("Mul", total(high), unit), total(low))


writes(pd.max)(_reduction("ReduceMax"))


@writes(pd.cumsum)
def _cumsum(graph: Graph, x: str, axis: int) -> str:
    return graph.node("CumSum", x, graph.constant(axis))


@writes(pd.matmul)
def _matmul(graph: Graph, operands: list[Type], x: str, y: str, transpose_x: bool, transpose_y: bool) -> str:
    def side(value: str, rank: int, is_transposed: bool) -> str:
        if not is_transposed:
            return value
        return _transpose(graph, value, (*range(rank - 2), rank - 1, rank - 2))

    return graph.node("MatMul", side(x, len(operands[0][0]), transpose_x), side(y, len(operands[1][0]), transpose_y))


@writes(pd.index_select)
def _index_select(graph: Graph, x: str, index: str, axis: int) -> str:
    return graph.node("Gather", x, in_range(graph, index, x, axis), axis=axis)


@writes(pd.take_along_axis)
def _take_along_axis(graph: Graph, arr: str, indices: str, axis: int) -> str:
    return graph.node("GatherElements", arr, in_range(graph, indices, arr, axis), axis=axis)


@writes(pd.put_along_axis)
def _put_along_axis(graph: Graph, arr: str, indices: str, values: str, axis: int, reduce: str) -> str:
    reduction = {"assign": "none", "amax": "max"}.get(reduce, reduce)
    indices = in_range(graph, indices, arr, axis)
    return graph.node("ScatterElements", arr, indices, values, axis=axis, reduction=reduction)


@writes(pd.argsort)
def _argsort(graph: Graph, operands: list[Type], x: str, axis: int, descending: bool) -> list[str]:
    axis %= len(operands[0][0])
    length = graph.node("Shape", x, start=axis, end=axis + 1)
    return graph.node_of_several("TopK", [x, length], 2, axis=axis, largest=int(descending))


@writes(pd.nonzero)
def _nonzero(graph: Graph, condition: str) -> str:
    return graph.node("Transpose", graph.node("NonZero", condition), perm=(1, 0))


@writes(*CONVOLUTIONS)
def _convolution(
    graph: Graph, input: str, filter: str, strides: Ints, paddings: Ints, dilations: Ints, groups: int
) -> str:
    pads = paddings[::2] + paddings[1::2]
    return graph.node("Conv", input, filter, strides=strides, pads=pads, dilations=dilations, group=groups)


@writes(*(op.grad for op in CONVOLUTIONS))
def _filter_gradient(
    graph: Graph,
    operands: list[Type],
    input: str,
    filter: str,
    g: str,
    strides: Ints,
    paddings: Ints,
    dilations: Ints,
    groups: int,
) -> str:
    """The cotangent slides over the image, with the batch for channels. Strides and dilations trade places.

    Each channel of a group is then an image, whose result is only as large as the kernel, and runtimes are slow at
    that. So where it can be, the channels are interleaved along the last axis of one image: `[N, C, H, W]` becomes
    `[1, N, H, W * C]`, and the result `[1, filters, kh, kw * C]`.
    """
    rank = len(strides)
    space = tuple(range(2, 2 + rank))
    channels = operands[1][0][1]
    spacing = [1] * rank
    if isinstance(channels, int) and dilations[-1] == 1:
        spacing[-1] = channels
    interleaves = spacing[-1] > 1
    image = graph.node("Shape", input, start=2)
    per_group = graph.node("Shape", filter, start=1, end=2)
    if groups > 1:  # [N, groups * C, ...] becomes [groups * N, C, ...]
        split = graph.node("Reshape", input, graph.constant([0, groups, -1]))
        merged = graph.node("Concat", graph.constant([-1]), per_group, image, axis=0)
        input = graph.node("Reshape", _transpose(graph, split, (1, 0, 2)), merged)
    if interleaves:
        images = _transpose(graph, input, (0, *space, 1))
        leading = graph.constant([1, -1])
    else:
        images = _transpose(graph, input, (1, 0, *space))
        leading = graph.constant([0, -1])
    spread = graph.node("Mul", image, graph.constant(spacing))
    images = graph.node("Reshape", images, graph.node("Concat", leading, spread, axis=0))
    widths = tuple(width * spacing[place // 2] for place, width in enumerate(paddings))
    gaps = tuple(map(mul, strides, spacing))
    sums = _convolution(graph, images, _transpose(graph, g, (1, 0, *space)), dilations, widths, gaps, groups)
    kernel = graph.node("Shape", filter, start=2)
    ends = graph.node("Mul", kernel, graph.constant(spacing))  # pixels that no window reached give more
    sums = graph.node("Slice", sums, graph.constant([0] * rank), ends, graph.constant(space))
    if not interleaves:
        return _transpose(graph, sums, (1, 0, *space))
    sums = graph.node("Reshape", sums, graph.node("Concat", graph.constant([-1]), kernel, per_group, axis=0))
    return _transpose(graph, sums, (0, rank + 1, *range(1, rank + 1)))


@writes(*POOLS)
def _pool(graph: Graph, x: str, kernel_size: Ints, strides: Ints, paddings: Ints, pooling_type: str) -> str:
    attributes = {"kernel_shape": kernel_size, "strides": strides, "pads": paddings[::2] + paddings[1::2]}
    if pooling_type == "max":
        return graph.node("MaxPool", x, **attributes)
    return graph.node("AveragePool", x, **attributes, count_include_pad=1)


@writes(pd.softmax)
def _softmax(graph: Graph, x: str, axis: int) -> str:
    return graph.node("Softmax", x, axis=axis)


@writes(pd.log_softmax)
def _log_softmax(graph: Graph, x: str, axis: int) -> str:
    return graph.node("LogSoftmax", x, axis=axis)


@writes(pd.layer_norm)
def _layer_norm(graph: Graph, x: str, scale: str, bias: str, epsilon: float, begin_norm_axis: int) -> list[str]:
    """`norms.py` computes the statistics apart, so only the shapes of these are read."""
    out = graph.node("LayerNormalization", x, scale, bias, axis=begin_norm_axis, epsilon=float(epsilon))
    rows = graph.node("ConstantOfShape", graph.node("Shape", x, end=begin_norm_axis))
    return [out, rows, rows]


@writes(pd.batch_norm)
def _batch_norm(graph: Graph, x: str, mean: str, variance: str, scale: str, bias: str, epsilon: float) -> list[str]:
    """As in `_layer_norm`, only the shapes of the statistics are read."""
    out = graph.node("BatchNormalization", x, scale, bias, mean, variance, epsilon=float(epsilon))
    return [out, mean, variance, mean, variance]


@writes(*TRANSPOSED)
def _transposed(
    graph: Graph, x: str, filter: str, strides: Ints, output_padding: Ints, dilations: Ints, groups: int
) -> str:
    spare = output_padding or (0,) * len(strides)
    return graph.node(
        "ConvTranspose", x, filter, strides=strides, output_padding=spare, dilations=dilations, group=groups
    )


_COUNT: Type = ((), INT64)
_FLAG: Type = ((), BOOL)


@writes(IF)
def _if(
    graph: Graph, results: list[Type], condition: str, captured: list[str], if_true: Region, if_false: Region
) -> list[str]:
    def branch(body: Region) -> onnx.GraphProto:
        return graph.subgraph([], results, lambda inner, _: write_block(inner, body.block, captured))

    return graph.node_of_several(
        "If", [condition], len(results), then_branch=branch(if_true), else_branch=branch(if_false)
    )


@writes(WHILE)
def _while(
    graph: Graph, results: list[Type], carried: list[str], captured: list[str], test: Region, body: Region
) -> list[str]:
    """`Loop` takes the first verdict as an input, and each later one from its body."""

    def trip(inner: Graph, inputs: list[str]) -> list[str]:
        values = write_block(inner, body.block, [*inputs[2:], *captured])
        return [*write_block(inner, test.block, [*values, *captured]), *values]

    (goes_on,) = write_block(graph, test.block, [*carried, *captured])
    loop = graph.subgraph([_COUNT, _FLAG, *results], [_FLAG, *results], trip)
    return graph.node_of_several("Loop", ["", goes_on, *carried], len(results), body=loop)


@writes(SCAN)
def _scan(
    graph: Graph, results: list[Type], carried: list[str], xs: list[str], captured: list[str], body: Region
) -> list[str]:
    """A `Loop` too, since `Scan` does not let a carried value change its sizes."""

    def trip(inner: Graph, inputs: list[str]) -> list[str]:
        index, goes_on, *values = inputs
        rows = [inner.node("Gather", x, index) for x in xs]
        return [goes_on, *write_block(inner, body.block, [*values, *rows, *captured])]

    trips = graph.node("Gather", graph.node("Shape", xs[0]), graph.constant(0))
    own = results[: len(carried)]
    stacked = results[len(carried) :]
    loop = graph.subgraph([_COUNT, _FLAG, *own], [_FLAG, *own, *((shape[1:], dtype) for shape, dtype in stacked)], trip)
    return graph.node_of_several("Loop", [trips, graph.constant(True, BOOL), *carried], len(results), body=loop)
