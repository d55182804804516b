import math
from types import NotImplementedType

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from ....dialects.pd.activation import normal_cdf
from .registry import rule


@rule(pd.relu.grad)
def relu_grad(out: Tensor, g: Tensor) -> Tensor:
    return pd.where(out > 0, g, 0)


@rule(pd.relu6.grad)
def relu6_grad(out: Tensor, g: Tensor) -> Tensor:
    return pd.where((out > 0) & (out < 6), g, 0)


@rule(pd.hardsigmoid.grad)
def hardsigmoid_grad(out: Tensor, g: Tensor, slope: float) -> Tensor:
    return pd.where((out > 0) & (out < 1), g * slope, 0)


@rule(pd.hardswish.grad)
def hardswish_grad(x: Tensor, g: Tensor) -> Tensor:
    return pd.where(x <= -3, 0, g * pd.where(x >= 3, 1, x / 3 + 0.5))


@rule(pd.leaky_relu.grad)
def leaky_relu_grad(x: Tensor, g: Tensor, negative_slope: float) -> Tensor:
    return pd.where(x < 0, g * negative_slope, g)


@rule(pd.selu.grad)
def selu_grad(out: Tensor, g: Tensor, scale: float, alpha: float) -> Tensor:
    return g * pd.where(out > 0, scale, out + scale * alpha)


@rule(pd.sigmoid.grad)
def sigmoid_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * (out * (1 - out))


@rule(pd.silu.grad)
def silu_grad(x: Tensor, g: Tensor) -> Tensor:
    s = pd.sigmoid(x)
    return g * (s * (1 + x * (1 - s)))


@rule(pd.softsign.grad)
def softsign_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / (1 + abs(x)) / (1 + abs(x))


@rule(pd.gelu.grad)
def gelu_grad(x: Tensor, g: Tensor, approximate: bool) -> Tensor | NotImplementedType:
    if approximate:
        return NotImplemented
    density = pd.exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return g * (normal_cdf(x) + x * density)
