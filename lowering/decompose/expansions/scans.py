"""Running sums and products, in `log2(n)` passes over the whole tensor."""

from collections.abc import Callable
from math import inf

from ....dialects import pd
from ....dialects.core.handler import current
from ....dialects.core.tensor import Tensor
from ....dialects.pd.constraints import require_at_most
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow
from .registry import expands, precisely

MAX_PASSES = 31  # for an axis whose length has no known bound


def doubling(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Each pass combines an element with the one 1, 2, 4 and so on before it.

    [a, b, c, d]  ->  [a, ab, bc, cd]  ->  [a, ab, abc, abcd]
    """
    length = x.shape[axis]
    for width in (2**step for step in range(MAX_PASSES)):
        if current().facts.at_most(length, width):
            return x
        if isinstance(length, int):
            later = combine(narrow(x, axis, 0, length - width), narrow(x, axis, width, length - width))
            x = pd.concat([narrow(x, axis, 0, width), later], axis)
        else:
            earlier = pd.index_select(x, pd.maximum(positions(length) - width, 0), axis)
            x = pd.where(positions(length, axis, x.ndim) < width, x, combine(earlier, x))
    require_at_most(length, 2**MAX_PASSES)
    return x


@expands(pd.cumsum)
def cumsum(x: Tensor, axis: int) -> Tensor:
    """`log2(n)` passes for an axis of `n`. A dynamic axis takes as many as its bound asks, and 31 if it has none."""
    return doubling(x, axis, pd.add)


@expands(pd.cumprod)
def cumprod(x: Tensor, dim: int) -> Tensor:
    """As many passes as `cumsum`, in float64 where the target has it."""
    return doubling(precisely(x), dim, pd.multiply).astype(x.dtype)


@expands(pd.logcumsumexp, keeps_slopes=False)
def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    """As many passes as `cumsum`, each with an `exp` and a `log1p`, in float64 where the target has it."""
    return doubling(precisely(x), axis, log_add_exp).astype(x.dtype)


def log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    larger = pd.maximum(x, y)
    return pd.where(abs(larger) == inf, larger, larger + pd.log1p(pd.exp(-abs(x - y))))
