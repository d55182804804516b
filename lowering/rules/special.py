from ...dialects import pd
from ...dialects.tensor import Tensor
from ..rule import rule


@rule(pd.sinh.grad)
def sinh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.cosh(x)


@rule(pd.cosh.grad)
def cosh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.sinh(x)


@rule(pd.asin.grad)
def asin_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / pd.other_leg(x)


@rule(pd.acos.grad)
def acos_grad(x: Tensor, g: Tensor) -> Tensor:
    return -g / pd.other_leg(x)


@rule(pd.asinh.grad)
def asinh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / pd.hypotenuse(x)


@rule(pd.acosh.grad)
def acosh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / pd.sqrt(x - 1) / pd.sqrt(x + 1)


@rule(pd.atanh.grad)
def atanh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / ((1 - x) * (1 + x))
