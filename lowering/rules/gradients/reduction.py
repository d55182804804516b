import math
from types import NotImplementedType

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64
from ....dialects.core.params import Axes, ShapeOf
from ....dialects.core.tensor import Tensor
from ....dialects.pd.reduction import as_rows, norm_axes, norm_unit, reduced, sum_of_powers
from .registry import rule


@rule(pd.sum.grad)
def sum_grad(x: ShapeOf, g: Tensor, axis: Axes) -> Tensor:
    if g.ndim:
        g = g.reshape(reduced(x, axis, keepdim=True))
    return pd.expand(g, x)


@rule(pd.reduce_as.grad)
def reduce_as_grad(x: ShapeOf, g: Tensor) -> Tensor:
    return pd.expand(g, x)


@rule(pd.max.grad)
def max_grad(x: Tensor, out: Tensor, g: Tensor, axis: Axes) -> Tensor:
    kept = reduced(x.shape, axis, keepdim=True)
    wins = x == out.reshape(kept)
    winners = pd.maximum(pd.sum(wins.astype(g.dtype), axis, keepdim=True), 1)  # an empty axis has none
    return pd.where(wins, g.reshape(kept) / winners, 0)


@rule(pd.prod.grad)
def prod_grad(x: Tensor, g: Tensor, axis: Axes, reduce_all: bool) -> Tensor:
    if reduce_all:
        axis = tuple(range(x.ndim))
    rows = as_rows(x.astype(FLOAT64), axis)  # a partial product can leave a range that the answer is in
    others = pd.cumprod(rows, -1, exclusive=True) * pd.cumprod(rows, -1, exclusive=True, reverse=True)
    order = [*(place for place in range(x.ndim) if place not in axis), *axis]
    dx = (g.astype(FLOAT64).reshape([*rows.shape[:-1], 1]) * others).reshape([x.shape[place] for place in order])
    return dx.transpose([order.index(place) for place in range(x.ndim)])


def _norm_grad(x: Tensor, g: Tensor, order: float, axes: Axes) -> Tensor:
    """`g * sign(x) * (abs(x) / norm) ** (order - 1)`, and 0 where the norm is. The powers are taken in a safe unit."""
    x = x / norm_unit(x, order, axes)
    total, vanishes = sum_of_powers(x, order, axes)
    g = pd.where(vanishes, 0, g.reshape(total.shape))
    if order == 2:
        return g / pd.sqrt(total) * x
    g = g * total ** (1 / order - 1)
    if order > 0 and order % 2 == 0:
        return g * x ** (order - 1)
    slope = g * abs(pd.where(vanishes | (x == 0), 1, x)) ** (order - 1)
    return pd.where(x == 0, 0, pd.where(x < 0, -slope, slope))


@rule(pd.p_norm.grad)
def p_norm_grad(x: Tensor, g: Tensor, porder: float, axis: int, asvector: bool) -> Tensor | NotImplementedType:
    if porder in (0, 1, math.inf, -math.inf):
        return NotImplemented
    return _norm_grad(x, g, porder, norm_axes(x, axis, asvector))


@rule(pd.frobenius_norm.grad)
def frobenius_norm_grad(x: Tensor, g: Tensor, axis: Axes, reduce_all: bool) -> Tensor:
    if reduce_all:
        axis = tuple(range(x.ndim))
    return _norm_grad(x, g, 2, axis)
