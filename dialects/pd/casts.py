"""Ops that pass a tensor on, as another dtype or as it is."""

from ..core.dtypes import DType
from ..core.grad_op import shape_of
from ..core.handler import ResultType
from ..core.op import op, primitive
from ..core.tensor import Tensor
from ..core.traits import Elementwise, Exact, MovesData, NoGradient
from .constraints import following
from .logic import isinf, where


@primitive(Elementwise, saves=[shape_of("x")])
def cast(x: Tensor, dtype: DType) -> Tensor | ResultType:
    """`x` as `dtype`. Floats round to the nearest float, truncate to integers, and are true unless they are 0."""
    return following(x.shape, dtype, lambda sizes: sizes, x)


@primitive(Elementwise, Exact, NoGradient)
def share_data(x: Tensor) -> Tensor | ResultType:
    """`x` itself. No gradient passes through, which matters only to a later `vjp`; this is Paddle's `detach`."""
    return ResultType(x.shape, x.dtype, x.elements)


@op(MovesData, saves=[])
def assign(x: Tensor) -> Tensor:
    """A copy of `x`."""
    return x


def with_slope(x: Tensor, slope: Tensor | float) -> Tensor:
    """`x`, with its gradient scaled by a positive `slope`."""
    # An infinity less itself would be NaN. Times the slope, it stays as it is.
    held = share_data(where(isinf(x), 0, x))
    return held + (x - held) * slope
