"""Convolutions and pooling as XLA's own ops, and `unfold` and `fold` as slices."""

from collections.abc import Callable, Sequence
from itertools import product
from math import inf, prod
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, HALVES
from ...dialects.core.grad_op import GradOp
from ...dialects.core.schema import Arguments, Call, Schema
from ...dialects.core.tensor import Tensor
from ...dialects.pd.windows import Slide, plane_slides, slides
from ...dialects.shapes.dims import Shape, is_static, static
from .replay import Replay, Size, Sizes, converts, precision, varying_alike, with_shape
from .target import CONVOLUTIONS, POOLS, TRANSPOSED

T = TypeVar("T")
Function = Callable[..., Array]


def _space(shape: Shape, args: Arguments) -> Shape:
    if args["data_format"].endswith("C"):
        return shape[1:-1]
    return shape[2:]


def _layouts(rank: int, args: Arguments) -> tuple[str, str, str]:
    space = "DHW"[-rank:]
    image = f"N{space}C" if args["data_format"].endswith("C") else f"NC{space}"
    return image, f"OI{space}", image


def _padded_to_fit(x: Array, axis: int, move: Slide, before: Size, after: Size) -> Array:
    """Pad an axis to just what its windows cover. A gradient would otherwise need a symbolic padding."""
    covered = (x.shape[axis] + before + after - move.reach) // move.stride * move.stride + move.reach
    widths = [(0, 0, 0)] * x.ndim
    widths[axis] = (before, covered - before - x.shape[axis], 0)
    return lax.pad(x, jnp.zeros((), x.dtype), widths)


def _convolve(replay: Replay, moves: Sequence[Slide], args: Arguments, in_bfloat16: bool) -> Function:
    def convolve(x: Array, filter: Array) -> Array:
        layouts = _layouts(len(moves), args)
        paddings = [(replay.size(move.before), replay.size(move.after)) for move in moves]
        first = layouts[0].index(layouts[1][2])
        for axis, move in enumerate(moves, first):
            if not isinstance(x.shape[axis], int):
                x = _padded_to_fit(x, axis, move, *paddings[axis - first])
                paddings[axis - first] = (0, 0)
        return lax.conv_general_dilated(
            x,
            filter,
            [move.stride for move in moves],
            paddings,
            rhs_dilation=[move.dilation for move in moves],
            dimension_numbers=layouts,
            feature_group_count=args["groups"],
            precision=precision(in_bfloat16),
        )

    return convolve


def _filter_slides(space: Shape, args: Arguments) -> list[Slide]:
    kernel = static(*args["filter"].shape[2:])
    return slides(space, kernel, args["strides"], args["paddings"], args["dilations"], args["padding_algorithm"])


def _convolution(replay: Replay, args: Arguments, in_bfloat16: bool) -> Function:
    space = _space(args["input"].shape, args)
    return _convolve(replay, list(map(Slide.overhanging, _filter_slides(space, args), space)), args, in_bfloat16)


def _transposed(replay: Replay, args: Arguments, out_shape: Sizes, in_bfloat16: bool) -> Function:
    """It is the adjoint of the convolution that takes its result's shape to its input's."""
    convolve = _convolve(replay, _filter_slides(_space(args["x"].shape, args), args), args, in_bfloat16)

    def spread(x: Array, filter: Array) -> Array:
        (image,) = varying_alike([jnp.zeros(out_shape, x.dtype)], [x, filter])
        return jax.linear_transpose(lambda image: with_shape(convolve(image, filter), x.shape), image)(x)[0]

    return spread


def _pooling(replay: Replay, args: Arguments) -> Function | None:
    """Adaptive pooling is left to its body, which is a reshape and a reduction where the sizes divide."""
    if args["adaptive"] or args["global_pooling"] or (args["ceil_mode"] and not args["exclusive"]):
        return None
    space = _space(args["x"].shape, args)
    plain = slides(space, args["kernel_size"], args["strides"], args["paddings"], (), args["padding_algorithm"])
    moves = [move._replace(after=move.after + (move.stride - 1) * args["ceil_mode"]) for move in plain]
    moves = list(map(Slide.overhanging, moves, space))
    if moves != plain and not args["exclusive"]:
        return None

    def laid_out(values: Sequence[T], other: T) -> tuple[T, ...]:
        if args["data_format"].endswith("C"):
            return (other, *values, other)
        return (other, other, *values)

    def reduce(x: Array, initial: float, combine: Function) -> Array:
        kernel = laid_out([move.kernel for move in moves], 1)
        strides = laid_out([move.stride for move in moves], 1)
        paddings = laid_out([(replay.size(move.before), replay.size(move.after)) for move in moves], (0, 0))
        if not is_static([width for move in moves for width in (move.before, move.after)]):
            x = lax.pad(x, jnp.asarray(initial, x.dtype), [(*widths, 0) for widths in paddings])
            paddings = "VALID"
        return lax.reduce_window(x, initial, combine, kernel, strides, paddings)  # pyright: ignore[reportArgumentType]

    def mean(x: Array) -> Array:
        if not args["exclusive"]:
            return reduce(x, 0.0, lax.add) / prod(move.kernel for move in moves)
        ones = jnp.ones(laid_out([replay.size(size) for size in space], 1), x.dtype)
        return reduce(x, 0.0, lax.add) / reduce(ones, 0.0, lax.add)

    if args["pooling_type"] == "max":
        return lambda x: reduce(x, -inf, lax.max)
    return mean


def _function(replay: Replay, op: Schema, args: Arguments, out_shape: Sizes, in_bfloat16: bool) -> Function | None:
    """Return the op as a function of its operands, or None to leave it to its body."""
    operands = list(Call(op, args).tensors())
    is_empty = 0 in out_shape or any(0 in x.shape for x in operands)
    if is_empty or operands[0].dtype not in FLOATS:
        return None
    if op in POOLS:
        return _pooling(replay, args)
    if op in TRANSPOSED:
        return _transposed(replay, args, out_shape, in_bfloat16)
    return _convolution(replay, args, in_bfloat16)


def _value(x: Tensor) -> Array:
    return jnp.asarray(x.value, "float32" if x.dtype in HALVES else x.dtype)


@converts(*CONVOLUTIONS, *TRANSPOSED, *POOLS)
def _forward(replay: Replay, call: Call, out_shape: Sizes) -> Array:
    function = _function(replay, call.op, call.args, out_shape, replay.in_bfloat16(call))
    if function is None:
        return NotImplemented
    return function(*varying_alike([_value(x) for x in call.tensors()]))


@converts(*(op.grad for op in (*CONVOLUTIONS, *TRANSPOSED, *POOLS)))
def _gradients(replay: Replay, call: Call) -> list[Array]:
    """JAX's own rules give XLA the forms that it knows."""
    op = call.op
    assert isinstance(op, GradOp)
    primals = op.primals(call)
    g = _value(call.args["g"])
    function = _function(replay, op.forward, primals, g.shape, replay.in_bfloat16(call))
    if function is None:
        return NotImplemented
    g, *operands = varying_alike([g, *(_value(primals[name]) for name in op.operands)])
    out, pull_back = jax.vjp(function, *operands)
    gradients = dict(zip(op.operands, pull_back(with_shape(g, out.shape)), strict=True))
    return [gradients[name] for name in op.wanted(call, primals)]


def _plane(replay: Replay, space: Shape, args: Arguments) -> tuple[list[Slide], Sizes]:
    """Return how windows slide over an image, and their counts."""
    moves, counts = plane_slides(space, args["kernel_sizes"], args["strides"], args["paddings"], args["dilations"])
    return moves, tuple(map(replay.size, counts))


@converts(pd.unfold)
def _unfold(replay: Replay, call: Call, x: Array, out_shape: Sizes) -> Array:
    if 0 in out_shape:
        return jnp.zeros(out_shape, x.dtype)
    (down, across), (rows, columns) = _plane(replay, call.args["x"].shape[2:], call.args)
    x = jnp.pad(x, [(0, 0), (0, 0), static(down.before, down.after), static(across.before, across.after)])
    taps = []
    for top, left in product(range(0, down.reach, down.dilation), range(0, across.reach, across.dilation)):
        tap = lax.slice_in_dim(x, top, top + (rows - 1) * down.stride + 1, down.stride, 2)
        taps.append(lax.slice_in_dim(tap, left, left + (columns - 1) * across.stride + 1, across.stride, 3))
    return jnp.stack(taps, 2).reshape(out_shape)


@converts(pd.fold)
def _fold(replay: Replay, call: Call, x: Array, out_shape: Sizes) -> Array:
    """Each element of the kernel is spread over the image, and those images are added."""
    image = jnp.zeros(out_shape, x.dtype)
    if 0 in (*x.shape, *out_shape):
        return image
    moves, counts = _plane(replay, call.args["output_sizes"], call.args)
    taps = x.reshape((*out_shape[:2], *(move.kernel for move in moves), *counts))
    for place in product(*(range(move.kernel) for move in moves)):
        widths = [(0, 0, 0), (0, 0, 0)]
        for move, index, count, size in zip(moves, place, counts, out_shape[2:], strict=True):
            first = index * move.dilation - replay.size(move.before)
            widths.append((first, size - first - (count - 1) * move.stride - 1, move.stride - 1))
        image += lax.pad(taps[:, :, *place], jnp.zeros((), x.dtype), widths)
    return image
