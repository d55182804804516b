"""The gradients of cumulative ops. Partial products are in float64, as they can leave a range that the answer is in."""

import math

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64
from ....dialects.core.tensor import Tensor
from ....dialects.pd.slicing import narrow
from .registry import rule

EXACT_ORDER = 4  # up to which the derivatives of a product are known, however many of its factors are 0
STEEP = 1500  # exp(-STEEP) times the largest float64 is 0


@rule(pd.cumsum.grad)
def cumsum_grad(g: Tensor, axis: int) -> Tensor:
    return pd.cumsum(g, axis, reverse=True)


def unknown_past_exact_order(zeros: Tensor) -> Tensor:
    """Stands for a product of `EXACT_ORDER` or more zeros, given their sum.

    Like that product it is 0, and so are its derivatives below that order. From there on they are not finite.
    """
    return zeros ** (EXACT_ORDER - 0.5)


@rule(pd.cumprod.grad)
def cumprod_grad(x: Tensor, g: Tensor, dim: int) -> Tensor:
    """The sum of the products that hold a factor, each without that factor.

    A zero cannot be divided out, so the products are taken again without it. The first zero of a row has a gradient,
    the second has a second derivative, and so on.
    """
    x = x.astype(FLOAT64)
    g = g.astype(FLOAT64)

    def onward(factors: Tensor) -> Tensor:
        return pd.cumsum(g * pd.cumprod(factors, dim), dim, reverse=True)

    is_zero = x == 0
    dx = onward(x) / pd.where(is_zero, 1, x)
    zeros_so_far = pd.cumsum(is_zero, dim)
    for nth in range(1, EXACT_ORDER + 1):
        chosen = is_zero & (zeros_so_far == nth)
        dx = pd.where(chosen, onward(pd.where(chosen, 1, x)), dx)
    is_later = is_zero & (zeros_so_far > EXACT_ORDER)
    zeros = pd.where(pd.any(is_later, dim, keepdim=True), pd.sum(pd.where(is_zero, x, 0), dim, keepdim=True), 1)
    return pd.where(is_later, unknown_past_exact_order(zeros), dx)


@rule(pd.logcumsumexp.grad)
def logcumsumexp_grad(x: Tensor, g: Tensor, axis: int) -> Tensor:
    # The sum of g[j] * exp(x[i] - out[j]) over j >= i, in logarithms, with g as a difference of positive parts.
    x = x.astype(FLOAT64)
    g = g.astype(FLOAT64)
    floor = 2.0**-500
    masked = x == -math.inf
    out = pd.logcumsumexp(x, axis)
    # A large `out` would swallow log(g). Only its rises matter, and nothing is carried back over a steep one.
    out = pd.where(out == -math.inf, 0, out)
    before = narrow(pd.concat([pd.strided_slice(out, axis, 0, 1, 1), out], axis), axis, 0, x.shape[axis])
    level = pd.cumsum(pd.clip(out - before, -STEEP, STEEP), axis)

    def onward(part: Tensor) -> Tensor:
        return pd.exp(x - out + level + pd.logcumsumexp(pd.log(part + floor) - level, axis, reverse=True))

    return pd.where(masked, 0, onward(pd.where(g < 0, 0, g)) - onward(pd.where(g < 0, -g, 0)))
