import math

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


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


@rule(pd.erf.grad)
def erf_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * (2 / math.sqrt(math.pi) * pd.exp(-(x * x)))


@rule(pd.floor.grad)
def floor_grad() -> None:
    return None


@rule(pd.abs.grad)
def abs_grad(x: Tensor, g: Tensor) -> Tensor:
    return pd.where(x > 0, g, pd.where(x < 0, -g, 0))
