"""Each movement is linear, so its rule is its adjoint."""

from ....dialects import pd
from ....dialects.core.params import Axis, Ints, ShapeOf
from ....dialects.core.tensor import Tensor
from .registry import rule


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
