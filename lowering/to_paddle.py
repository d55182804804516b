"""Rewrites primitives into those uses of them for which Paddle's CPU kernels give our values."""

from collections.abc import Callable, Sequence
from math import copysign, inf, isnan, log, nan, prod
from typing import Any

import numpy as np
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block

from ..dialects import pd
from ..dialects.core.context import Typed, current
from ..dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS, HALVES, INT32, INT64, LONGEST_PLAIN_SUM, DType, lowest
from ..dialects.core.params import Ints
from ..dialects.core.schema import Call, Schema
from ..dialects.core.tensor import Tensor
from ..dialects.errors import need
from ..dialects.ir.emitter import Emitter
from ..dialects.ir.functions import Tracer
from ..dialects.ir.replay import replay
from ..dialects.ir.signature import Signature, need_only_pd_ops
from ..dialects.pd.ranges import positions
from ..dialects.pd.slicing import narrow
from ..dialects.pd.windows import Slide, plane_slides
from ..dialects.shapes.dims import Dim, Shape, is_static
from ..dialects.shapes.facts import Facts
from .decompose import Legalizer
from .rule import Rule, rule
from .target import Target

MOST_AXES, MOST_SLICED_AXES = 9, 6
_TAKE_ANY_DTYPE = {pd.reshape, pd.transpose, pd.concat, pd.expand, pd.strided_slice, pd.cast, pd.share_data}
_TAKE_ANY_DTYPE |= {pd.shape, pd.nonzero, pd.equal, pd.less_than, pd.less_equal, pd.full, pd.assign_value}
_RULES: list[Rule] = []


def _rewrites(op: Schema) -> Callable[[Callable[..., Tensor]], None]:
    """Such a rule gives `NotImplemented` where Paddle's kernel will do. Inside it, its own op means that kernel."""
    return lambda function: _RULES.append(rule(op)(function))


class PaddleEmitter(Legalizer):
    """Legalises for Paddle. It folds nothing, since a fold would undo what the rules do."""

    def __init__(self, block: Block, facts: Facts):
        super().__init__(block, facts, Target(pd.PRIMITIVES, _RULES))
        self.draws: dict[int, Tensor] = {}

    def primitive(self, call: Call, types: list[Typed]) -> list[Tensor]:
        rank = max(len(each.shape) for each in (*types, *call.tensors()))
        need(rank <= MOST_AXES, f"it needs a tensor with {rank} axes, and Paddle's have at most {MOST_AXES}")
        if (results := self.rulebook.apply_given(call, types)) is not None:
            return results
        if call.op not in _TAKE_ANY_DTYPE and (results := self._widened(call, types)):
            return results
        if call.op is pd.uniform and (seed := call.args["seed"]) < 0:
            # Paddle would draw again, and a gradient would not see the numbers that the forward op saw.
            if seed in self.draws:
                return [self.draws[seed].reshape(types[0].shape)]
            self.draws[seed] = Emitter.primitive(self, call, types)[0]
        return Emitter.primitive(self, call, types)

    def _widened(self, call: Call, types: list[Typed]) -> list[Tensor] | None:
        """Most kernels lack the dtypes of under four bytes. Sums are accumulated as our own kernels do."""

        def wide(tensor: Tensor) -> Tensor:
            if tensor.dtype in FLOATS and _needs_float64(call, types[0]):
                return tensor.astype(FLOAT64)
            is_mask = call.op is pd.where and tensor.dtype.kind == "b"
            return tensor if is_mask else tensor.astype(_four_bytes(tensor.dtype))

        wider = call.mapped(wide)
        if all(old is new for old, new in zip(call.tensors(), wider.tensors(), strict=True)):
            return None
        return [result.astype(typed.dtype) for result, typed in zip(self.run(wider), types, strict=True)]


def for_paddle(func: FuncOp) -> FuncOp:
    """A copy of a function, in the ops that Paddle runs as we do."""
    need_only_pd_ops(func, "exported")
    with Tracer(Signature.read(func), PaddleEmitter) as tracer:
        tracer.finish(replay(func.body.block, tracer.inputs))
    return tracer.func


def _four_bytes(dtype: DType) -> DType:
    return dtype if dtype.itemsize >= 4 else FLOAT32 if dtype in HALVES else INT32


def _needs_float64(call: Call, out: Typed) -> bool:
    """Paddle adds float32 one by one, and its float32 square root is NaN at infinity and 0 at tiny numbers."""
    if call.op is pd.sum:
        return not _at_most(prod(call.args["x"].shape[axis] for axis in call.args["axis"]), LONGEST_PLAIN_SUM)
    if call.op is pd.reduce_as:
        pairs = zip(call.args["x"].shape[::-1], out.shape[::-1] + (1,) * MOST_AXES, strict=False)
        return not _at_most(prod(size for size, kept in pairs if size != kept), LONGEST_PLAIN_SUM)
    accumulates = call.op in (pd.cumsum, pd.cumprod, pd.index_add) or call.args.get("reduce") == "add"
    return accumulates or call.op is pd.sqrt


def _at_most(a: Dim, b: Dim) -> bool:
    return current().facts.at_most(a, b)


def _is_unsavable(value: float) -> bool:
    """Paddle cannot load a NaN. It takes -0.0 and 0.0 for one attribute, and gives both the sign that it met first."""
    return isnan(value) or (value == 0 and copysign(1, value) < 0)


def _rounded(values: Any, dtype: DType) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(dtype).astype(FLOAT64 if dtype in FLOATS else INT64).tolist()


@_rewrites(pd.full)
def _full(out: Typed, shape: Shape, value: float, dtype: DType) -> Tensor:
    value = _rounded(value, dtype)
    if _is_unsavable(value) or float(value) != value or value == -(2**63):  # it is saved as a float64
        return pd.expand(pd.assign_value([], dtype, [value]), shape)
    return pd.full(shape, value, dtype)


@_rewrites(pd.assign_value)
def _assign_value(out: Typed, shape: Shape, dtype: DType, values: Sequence[float]) -> Tensor:
    values, wide = _rounded(values, dtype), _four_bytes(dtype)
    if not values and dtype != INT64:
        return pd.full(shape, 0, dtype)
    if not any(map(_is_unsavable, values)):
        return pd.assign_value(shape, wide, values).astype(dtype)
    quotients = [(0.0, 0.0 if isnan(value) else -1.0) if _is_unsavable(value) else (value, 1.0) for value in values]
    above, below = (pd.assign_value(shape, wide, side) for side in zip(*quotients, strict=True))
    return (above / below).astype(dtype)


def _expanded(shape: Shape, *operands: Tensor) -> list[Tensor]:
    """For the kernels that do not broadcast."""
    return [each if each.shape == shape else pd.expand(each, shape) for each in operands]


@_rewrites(pd.where)
def _where(out: Typed, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return pd.where(*_expanded(out.shape, condition, x, y))


@_rewrites(pd.atan2)
def _atan2(out: Typed, x: Tensor, y: Tensor) -> Tensor:
    return pd.atan2(*_expanded(out.shape, x, y))


@_rewrites(pd.equal)
def _equal(out: Typed, x: Tensor, y: Tensor) -> Tensor:
    """Paddle takes floats within 1e-15 of each other for equal."""
    return pd.where(x <= y, y <= x, x <= y) if x.dtype in FLOATS else NotImplemented


@_rewrites(pd.exp)
def _exp(out: Typed, x: Tensor) -> Tensor:
    """Paddle's stops just under the smallest normal number and is never 0, even at -inf. Its square underflows."""
    x = x.astype(_four_bytes(x.dtype))
    root = pd.exp(x * 0.5)
    return pd.where(x < log(np.finfo(x.dtype).tiny), root * root, pd.exp(x)).astype(out.dtype)


@_rewrites(pd.elementwise_pow)
def _power(out: Typed, x: Tensor, y: Tensor) -> Tensor:
    """Paddle rounds a power of integers to float64. This squares and multiplies."""
    if x.dtype in FLOATS:
        return NotImplemented
    power = pd.where((y < 0) & (pd.abs(x) != 1), pd.full([], 0, x.dtype), 1)
    for _ in range(8 * x.dtype.itemsize - 1):
        power, x, y = power * ((y - y // 2 * 2) * (x - 1) + 1), x * x, y // 2
    return power


@_rewrites(pd.max)
def _max(out: Typed, x: Tensor, axis: tuple[int, ...], keepdim: bool) -> Tensor:
    """Paddle refuses an empty axis."""
    widths = [width for at, size in enumerate(x.shape) for width in (0, int(at in axis and not _at_most(1, size)))]
    return pd.max(pd.pad(x, widths, lowest(x.dtype)), axis, keepdim)


@_rewrites(pd.logcumsumexp)
def _logcumsumexp(out: Typed, x: Tensor, axis: int) -> Tensor:
    """Paddle starts from the lowest finite number, forgets a NaN, and makes one of two infinities."""
    x = x.astype(FLOAT64)
    ordinary = x < inf
    others = pd.cumsum(pd.where(ordinary, 0, x), axis)
    started = pd.cumsum((x > -inf).astype(INT64), axis) > 0
    sums = pd.where(started, pd.logcumsumexp(pd.where(ordinary, x, 0), axis), -inf)
    return pd.where(others == 0, sums, others).astype(out.dtype)


@_rewrites(pd.matmul)
def _matmul(out: Typed, x: Tensor, y: Tensor, transpose_x: bool, transpose_y: bool) -> Tensor:
    """Paddle takes the batch dims from the operand of the higher rank alone, and may then write out of bounds."""
    if min(x.ndim, y.ndim) == 2:
        return NotImplemented
    rank = len(out.shape)
    x, y = (each.reshape([*[1] * (rank - each.ndim), *each.shape]) if each.ndim < rank else each for each in (x, y))
    return pd.matmul(x, y, transpose_x, transpose_y)


@_rewrites(pd.put_along_axis)
def _put_along_axis(out: Typed, arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str) -> Tensor:
    """Paddle's "amax" skips NaN."""
    if reduce != "amax" or arr.dtype not in FLOATS:
        return NotImplemented
    nans = pd.put_along_axis(pd.isnan(arr).astype(INT64), indices, pd.isnan(values).astype(INT64), axis, "add")
    return pd.where(nans > 0, nan, pd.put_along_axis(arr, indices, values, axis, reduce))


@_rewrites(pd.nonzero)
def _nonzero(out: Typed, condition: Tensor) -> Tensor:
    """Paddle refuses a 0-d tensor."""
    return NotImplemented if condition.ndim else pd.nonzero(condition.reshape([1]))[:, :0]


@_rewrites(pd.strided_slice)
def _strided_slice(out: Typed, x: Tensor, axes: tuple[int], starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    if x.ndim <= MOST_SLICED_AXES:
        return NotImplemented
    (axis,) = axes
    merged = x.reshape([prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])])
    return pd.strided_slice(merged, 1, starts, ends, strides).reshape(out.shape)


def _pixels(size: Shape, moves: list[Slide], counts: list[Dim]) -> tuple[Tensor, Dim, Dim]:
    """Where each element of each window lies in the flat, padded image, and that image's height and width."""
    height, width = (length + move.before + move.after for length, move in zip(size, moves, strict=True))
    rows, columns = (
        positions(move.kernel, axis, 4) * move.dilation + positions(count, axis + 2, 4) * move.stride
        for axis, (move, count) in enumerate(zip(moves, counts, strict=True))
    )
    pixels = rows * width + columns
    return pixels.reshape([pixels.size]), height, width


@_rewrites(pd.unfold)
def _unfold(out: Typed, x: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """Paddle's needs floats, and an image with a window in it."""
    moves, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    down, across = moves
    if x.dtype not in FLOATS:
        pixels, height, width = _pixels(x.shape[2:], moves, counts)
        padded = pd.pad(x, [0, 0, 0, 0, down.before, down.after, across.before, across.after], 0)
        return pd.index_select(padded.reshape([*x.shape[:2], height * width]), pixels, 2).reshape(out.shape)
    if all(_at_most(1, count) for count in counts):
        return NotImplemented
    wider = (down.before, across.before, down.after + down.stride, across.after + across.stride)
    with_spare = pd.unfold(x, kernel_sizes, strides, wider, dilations).reshape(
        [*out.shape[:2], *(n + 1 for n in counts)]
    )
    return with_spare[:, :, :-1, :-1].reshape(out.shape)


@_rewrites(pd.fold)
def _fold(
    out: Typed, x: Tensor, output_sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Tensor:
    """Paddle's needs floats, a static image with a window in it, and equal paddings on both sides."""
    moves, counts = plane_slides(output_sizes, kernel_sizes, strides, paddings, dilations)
    fits = is_static(output_sizes) and 0 not in (*counts, *output_sizes)
    if fits and x.dtype in FLOATS and all(move.before == move.after for move in moves):
        return NotImplemented
    pixels, height, width = _pixels(output_sizes, moves, counts)
    planes = prod(out.shape[:2])
    terms = x.reshape([planes, pixels.size]).T
    image = pd.index_add(pd.full([height * width, planes], 0, x.dtype), pixels, terms)
    image = image.T.reshape([*out.shape[:2], height, width])
    for axis, (size, move) in enumerate(zip(output_sizes, moves, strict=True), 2):
        image = narrow(image, axis, move.before, size) if move.before or move.after else image
    return image
