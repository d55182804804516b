"""Rewrites a program into those uses of primitives and convolutions that ONNX has, and ONNX Runtime gets right."""

from collections.abc import Callable
from math import inf, nan

from xdsl.dialects.func import FuncOp

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, DType
from ....dialects.core.handler import ResultType, current
from ....dialects.core.op import Op
from ....dialects.core.params import Ints
from ....dialects.core.schema import Call
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import END, Tensor
from ....dialects.core.traits import Generates, HasBodies, MovesData
from ....dialects.ir.signature import Signature
from ....dialects.pd.movement import channels_first, in_format
from ....dialects.pd.slicing import narrow, slice_extent
from ....dialects.pd.windows import Slide, slides
from ....dialects.shapes.dims import Shape, is_static, static
from ....lowering.decompose.expansions import functions
from ....lowering.decompose.target import Target
from ....lowering.rules.rule import ForwardRule, GradientRule
from ...export.exporter import (
    Exporter,
    amax_with_nan,
    exact_power,
    exported,
    four_bytes,
    never_empty,
    nonzero_of_vector,
)

# Each convolution, with the transposed one that gives the gradient of its input.
CONVOLUTIONS = {
    pd.conv2d: pd.conv2d_transpose,
    pd.depthwise_conv2d: pd.conv2d_transpose,
    pd.conv3d: pd.conv3d_transpose,
}
TRANSPOSED = (pd.conv2d_transpose, pd.depthwise_conv2d_transpose, pd.conv3d_transpose)
# The other primitives are expanded into these.
OPS = (Target.MINIMAL.ops - {pd.index_add.name}) | {
    op.name
    for op in (
        *(pd.abs, pd.tanh, pd.erf, pd.elementwise_pow, pd.less_equal, pd.cumsum, pd.argsort, pd.nonzero),
        *(pd.take_along_axis, pd.put_along_axis, *CONVOLUTIONS, *TRANSPOSED),
    )
}


# For the uses of an op that ONNX lacks, or that ONNX Runtime gets wrong.
REWRITES = OpTable(ForwardRule)
REWRITES.register(pd.elementwise_pow)(exact_power)
REWRITES.register(pd.put_along_axis)(amax_with_nan)
REWRITES.register(pd.nonzero)(nonzero_of_vector)
GRADIENT_RULES = OpTable(GradientRule)


class OnnxExporter(Exporter):
    SYSTEM = "ONNX"

    def keeps(self, call: Call) -> bool:
        """ONNX Runtime convolves only float32."""
        return super().keeps(call) and (call.op.has(HasBodies) or all(x.dtype == FLOAT32 for x in call.tensors()))

    def kernel_dtype(self, call: Call, x: Tensor, out: ResultType) -> DType:
        if any(x is call.args.get(name) for name in ("index", "indices")):
            return four_bytes(x.dtype)
        if call.op is pd.cumsum and x.dtype in FLOATS and self.target.has(FLOAT64):
            return FLOAT64  # a running sum in float32 drifts
        takes_any = call.op.has(MovesData) or call.op.has(Generates) or call.op in (pd.cast, pd.nonzero)
        takes_booleans = call.op in (pd.where, pd.equal)
        if takes_any or (takes_booleans and x.dtype == BOOL):
            return x.dtype
        return four_bytes(x.dtype)


def onnx_target(signature: Signature) -> Target:
    """What a program is decomposed for. Library ops stay, to be refused by name.

    It has float64 unless the program was decomposed for a target without.
    """
    dtypes = {*signature.dtypes, "int64"} if signature.dtypes else None
    return Target(OPS | pd.LIBRARY_OPS, dtypes, list(GRADIENT_RULES.values()))


def for_onnx(func: FuncOp) -> FuncOp:
    """A copy of a function that has been decomposed for `onnx_target`, in the forms that the writer knows."""
    return exported(func, onnx_target(Signature.read(func)).changed(rules=list(REWRITES.values())), OnnxExporter)


@REWRITES.register(pd.erf)
def _erf(x: Tensor) -> Tensor:
    """ONNX Runtime has none for float64."""
    if x.dtype == FLOAT64:
        return functions.erf(x)
    return NotImplemented


@REWRITES.register(pd.max)
def _max(x: Tensor, axis: Ints, keepdim: bool) -> Tensor:
    """ONNX leaves open what a NaN does to `ReduceMax`."""
    x = never_empty(x, axis)
    largest = pd.max(x, axis, keepdim)
    if x.dtype not in FLOATS:
        return largest
    return pd.where(pd.max(pd.isnan(x).astype("int32"), axis, keepdim) > 0, nan, largest)


@REWRITES.register(pd.argsort)
def _argsort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """`TopK` is stable, and has no place for NaN. A second sort moves those to their end."""
    if x.dtype not in FLOATS:
        return NotImplemented
    _, order = pd.argsort(pd.where(pd.isnan(x), inf, x), axis, descending)
    _, again = pd.argsort(pd.isnan(pd.take_along_axis(x, order, axis)).astype(INT64), axis, descending)
    order = pd.take_along_axis(order, again, axis)
    return pd.take_along_axis(x, order, axis), order


@REWRITES.register(pd.strided_slice)
def _strided_slice(out: ResultType, x: Tensor, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    """Going backwards from before the first element, `Slice` starts at that element, where Python takes none."""
    (axis,) = axes
    (start,) = starts
    (end,) = ends
    (step,) = strides
    if step > 0 or (isinstance(start, int) and start >= -1):
        return NotImplemented
    first, length = slice_extent(x.shape[axis], start, end, step)
    skipped = x.shape[axis] - 1 - first
    backwards = pd.strided_slice(x, axis, -1, -END, -1)
    return pd.strided_slice(backwards, axis, skipped, skipped - length * step, -step).reshape(out.shape)


@REWRITES.register(pd.expand)
def _expand(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    """For "keep this size", `Expand` takes 1 in place of -1."""
    if shape == out.shape:
        return NotImplemented
    own = (1,) * (len(shape) - x.ndim) + x.shape
    sizes = pd.where((given := current().sizes(shape)) < 0, current().sizes(own), given)
    return pd.expand(x, current().facts.sizes(tuple(current().elements(sizes))))


def _moves(x: Tensor, filter: Tensor, strides: Ints, paddings: Ints, dilations: Ints, algorithm: str) -> list[Slide]:
    return slides(x.shape[2:], static(*filter.shape[2:]), strides, paddings, dilations, algorithm)


def _plain_convolution(op: Op[Tensor]) -> Callable[..., object]:
    def convolution(
        input: Tensor,
        filter: Tensor,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> Tensor:
        """`Conv` takes channels first, and constant paddings."""
        x = channels_first(input, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        moves = list(map(Slide.overhanging, moves, x.shape[2:]))
        widths = [width for move in moves for width in (move.before, move.after)]
        if not is_static(widths):
            x = pd.pad(x, [0, 0, 0, 0, *widths])
            widths = [0] * len(widths)
        strides = tuple(move.stride for move in moves)
        dilations = tuple(move.dilation for move in moves)
        return in_format(op(x, filter, strides, widths, "EXPLICIT", dilations, groups), data_format)

    return convolution


def _spread(op: Op[Tensor], x: Tensor, filter: Tensor, moves: list[Slide], groups: int, space: Shape) -> Tensor:
    """A transposed convolution as large as it can be, cut to `space`, since its paddings must be constants."""
    strides = [move.stride for move in moves]
    dilations = [move.dilation for move in moves]
    spare = [stride - 1 for stride in strides]
    x = op(x, filter, strides, output_padding=spare, groups=groups, dilations=dilations)
    for axis, (move, size) in enumerate(zip(moves, space, strict=True), 2):
        x = narrow(x, axis, move.before, size)
    return x


def _plain_transposed(op: Op[Tensor]) -> Callable[..., object]:
    def convolution(
        out: ResultType,
        x: Tensor,
        filter: Tensor,
        strides: Ints,
        paddings: Ints,
        output_size: Shape,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> Tensor:
        if not any(paddings) and not output_size and padding_algorithm != "SAME" and not data_format.endswith("C"):
            return NotImplemented
        x = channels_first(x, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        space = out.shape[1:-1] if data_format.endswith("C") else out.shape[2:]
        return in_format(_spread(op, x, filter, moves, groups, space), data_format)

    return convolution


def _convolution_gradient(op: Op[Tensor]) -> Callable[..., object]:
    def gradients(
        input: Tensor,
        filter: Tensor,
        g: Tensor,
        strides: Ints,
        paddings: Ints,
        padding_algorithm: str,
        dilations: Ints,
        groups: int,
        data_format: str,
    ) -> tuple[Tensor, Tensor]:
        """That of the input is a `ConvTranspose`. That of the filter is a `MatMul`: its kernel would be dynamic."""
        x = channels_first(input, data_format)
        moves = _moves(x, filter, strides, paddings, dilations, padding_algorithm)
        dx = _spread(CONVOLUTIONS[op], channels_first(g, data_format), filter, moves, groups, x.shape[2:])
        (dw,) = op.grad(
            input, filter, g, strides, paddings, padding_algorithm, dilations, groups, data_format, ["filter"]
        )
        return in_format(dx, data_format), dw

    return gradients


for _op in CONVOLUTIONS:
    REWRITES.register(_op)(_plain_convolution(_op))
    GRADIENT_RULES.register(_op.grad)(_convolution_gradient(_op))
for _op in TRANSPOSED:
    REWRITES.register(_op)(_plain_transposed(_op))
