from ....dialects import pd
from ....dialects.core.tensor import Tensor
from ....dialects.pd.trigonometry import hypotenuse, other_leg
from .registry import rule


@rule(pd.sinh.grad)
def sinh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.cosh(x)


@rule(pd.cosh.grad)
def cosh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.sinh(x)


@rule(pd.asin.grad)
def asin_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / other_leg(x)


@rule(pd.acos.grad)
def acos_grad(x: Tensor, g: Tensor) -> Tensor:
    return -g / other_leg(x)


@rule(pd.asinh.grad)
def asinh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / hypotenuse(x)


@rule(pd.acosh.grad)
def acosh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / pd.sqrt(x - 1) / pd.sqrt(x + 1)


@rule(pd.atanh.grad)
def atanh_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / ((1 - x) * (1 + x))


@rule(pd.sin.grad)
def sin_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.cos(x)


@rule(pd.cos.grad)
def cos_grad(x: Tensor, g: Tensor) -> Tensor:
    return -(g * pd.sin(x))


@rule(pd.atan.grad)
def atan_grad(x: Tensor, g: Tensor) -> Tensor:
    far = abs(x) > 1
    unit = pd.where(far, x, 1)  # x * x could overflow
    return g / unit / (1 / unit + x * pd.where(far, 1, x))


@rule(pd.tanh.grad)
def tanh_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * (1 - out * out)


@rule(pd.atan2.grad)
def atan2_grad(x: Tensor, y: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    # Measured in the larger coordinate, the squares stay in range.
    larger = pd.share_data(pd.maximum(abs(x), abs(y)))
    unit = pd.where(larger == 0, 1, larger)
    x, y = (pd.where(pd.isinf(side), pd.sign(side), side / unit) for side in (x, y))
    slope = g / pd.where(larger == 0, 1, x * x + y * y)
    return slope * y / unit, -(slope * x / unit)
