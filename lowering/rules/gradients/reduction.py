from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64
from ....dialects.core.params import Axes, ShapeOf
from ....dialects.core.tensor import Tensor
from ....dialects.pd.reduction import as_rows, reduced
from .registry import rule


@rule(pd.sum.grad)
def sum_grad(x: ShapeOf, g: Tensor, axis: Axes) -> Tensor:
    return pd.expand(g if not g.ndim else g.reshape(reduced(x, axis, keepdim=True)), x)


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
