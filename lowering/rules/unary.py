import math

from ...dialects import pd
from ...dialects.tensor import Tensor
from ..rule import rule


@rule(pd.cast.grad)
def cast_grad(g: Tensor) -> Tensor:
    return g  # every gradient is cast to its operand's dtype


@rule(pd.exp.grad)
def exp_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * out


@rule(pd.expm1.grad)
def expm1_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * (out + 1)


@rule(pd.log.grad)
def log_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / x


@rule(pd.log1p.grad)
def log1p_grad(x: Tensor, g: Tensor) -> Tensor:
    return g / (x + 1)


@rule(pd.sqrt.grad)
def sqrt_grad(out: Tensor, g: Tensor) -> Tensor:
    return g / (2 * out)


@rule(pd.rsqrt.grad)
def rsqrt_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * out * out * (out * -0.5)


@rule(pd.reciprocal.grad)
def reciprocal_grad(out: Tensor, g: Tensor) -> Tensor:
    return -(g * out * out)


@rule(pd.square.grad)
def square_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * x * 2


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


@rule(pd.erf.grad)
def erf_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * (2 / math.sqrt(math.pi) * pd.exp(-(x * x)))


@rule(pd.floor.grad)
def floor_grad() -> None:
    return None


@rule(pd.abs.grad)
def abs_grad(x: Tensor, g: Tensor) -> Tensor:
    return pd.where(x > 0, g, pd.where(x < 0, -g, 0))
