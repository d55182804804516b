"""The gradients of arithmetic. These ops broadcast, so each result is summed to its operand's shape for us."""

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.add.grad)
def add_grad(g: Tensor) -> tuple[Tensor, Tensor]:
    return g, g


@rule(pd.subtract.grad)
def subtract_grad(g: Tensor) -> tuple[Tensor, Tensor]:
    return g, -g


@rule(pd.multiply.grad)
def multiply_grad(x: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return g * y, g * x


@rule(pd.divide.grad)
def divide_grad(y: Tensor, out: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return g / y, -(g / y * out)  # y * y could overflow


@rule(pd.remainder.grad)
def remainder_grad(x: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return g, -(g * (x // y))


@rule(pd.elementwise_pow.grad)
def elementwise_pow_grad(x: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    # At x = 0, x ** 0 does not change with x, and x ** y does not change with a positive y.
    dx = g * (y * x ** pd.where((x == 0) & (y == 0), 0, y - 1))
    dy = g * (x**y * pd.log(pd.where((x == 0) & (y >= 0), 1, x)))
    return dx, dy


@rule(pd.pow.grad)
def pow_grad(x: Tensor, g: Tensor, y: float) -> Tensor | None:
    if y == 0:
        return None
    return g * (y * x ** (y - 1))


@rule(pd.maximum.grad)
def maximum_grad(x: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    tied = pd.where(x == y, g * 0.5, 0)
    return pd.where(x > y, g, tied), pd.where(y > x, g, tied)
