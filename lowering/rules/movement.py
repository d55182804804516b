"""Each movement is linear, so its rule is its adjoint."""

from typing import Any

from ...dialects import pd
from ...dialects.params import Axis, Ints, ShapeOf, Sizes
from ...dialects.tensor import Tensor
from ..rule import rule


@rule(pd.reshape.grad)
def reshape_grad(x: ShapeOf, g: Tensor) -> Tensor:
    return g.reshape(x)


@rule(pd.transpose.grad)
def transpose_grad(g: Tensor, perm: Ints) -> Tensor:
    return g.transpose([perm.index(axis) for axis in range(len(perm))])


@rule(pd.expand.grad)
def expand_grad(x: ShapeOf, g: Tensor) -> Tensor:
    return pd.reduce_as(g, x)


@rule(pd.concat.grad)
def concat_grad(x: list[Tensor], g: Tensor, axis: Axis) -> list[Tensor]:
    return pd.split(g, [part.shape[axis] for part in x], axis)


@rule(pd.split.grad)
def split_grad(g: list[Tensor], axis: Axis) -> Tensor:
    return pd.concat(g, axis)


@rule(pd.strided_slice.grad)
def strided_slice_grad(x: ShapeOf, g: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Tensor:
    (axis,), (step,) = axes, strides
    first, length = pd.slice_extent(x[axis], starts[0], ends[0], step)
    if abs(step) != 1:
        return pd.index_add(pd.full(x, 0, g.dtype), pd.positions(g.shape[axis]) * step + first, g, axis)
    before = first if step > 0 else first + 1 - length
    widths = pd.replaced([0] * (2 * len(x) - 1), 2 * axis, before, x[axis] - before - length)
    return pd.pad(g if step > 0 else pd.flip(g, axis), widths)


@rule(pd.unfold.grad)
def unfold_grad(x: ShapeOf, g: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Any:
    return pd.fold(g, x[2:], kernel_sizes, strides, paddings, dilations)


@rule(pd.fold.grad)
def fold_grad(g: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Any:
    return pd.unfold(g, kernel_sizes, strides, paddings, dilations)
