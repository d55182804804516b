import math

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.lgamma.grad)
def lgamma_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.digamma(x)


@rule(pd.polygamma.grad)
def polygamma_grad(x: Tensor, g: Tensor, n: int) -> Tensor:
    return g * pd.polygamma(x, n + 1)


@rule(pd.i0.grad)
def i0_grad(x: Tensor, g: Tensor) -> Tensor:
    return g * pd.i1(x)


@rule(pd.erfinv.grad)
def erfinv_grad(out: Tensor, g: Tensor) -> Tensor:
    return g * (math.sqrt(math.pi) / 2 * pd.exp(out * out))
