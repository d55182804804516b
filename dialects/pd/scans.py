"""Cumulative ops."""

import math

from ..core.dtypes import FLOATS, INT64, DType
from ..core.grad_op import shape_of
from ..core.handler import ResultType
from ..core.op import Op, primitive
from ..core.params import wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Accumulates
from .constraints import as_float
from .slicing import flip, narrow, pad


def _scan(
    scan: Op[Tensor], identity: float, x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool
) -> Tensor | ResultType:
    """Brings a scan to its core form: forward and inclusive, along an axis that is not negative."""
    if flatten or not x.ndim:
        flat = scan(x.reshape([-1]), 0, exclusive=exclusive, reverse=reverse)
        if flatten:
            return flat
        return flat.reshape([])
    if axis != (place := wrap_axis(axis, x.ndim)):
        return scan(x, place, exclusive=exclusive, reverse=reverse)
    if reverse:
        return flip(scan(flip(x, axis), axis, exclusive=exclusive), axis)
    if exclusive:
        widths = [0, 0] * axis + [1, 0] + [0, 0] * (x.ndim - axis - 1)
        return scan(narrow(pad(x, widths, identity), axis, 0, x.shape[axis]), axis)
    if x.dtype in FLOATS or x.dtype == INT64:
        return ResultType(x.shape, x.dtype)
    return scan(x.astype(INT64), axis)


@primitive(Accumulates, saves=[shape_of("x")])
def cumsum(
    x: Tensor,
    axis: int = -1,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: DType | None = None,
) -> Tensor | ResultType:
    """Running sums along `axis`.

    Core form: floating point or int64, no `dtype`, no flag set, and an axis that is not negative.
    """
    if dtype is not None:
        return cumsum(x.astype(dtype), axis, flatten, exclusive, reverse).astype(dtype)
    return _scan(cumsum, 0, x, axis, flatten, exclusive, reverse)


@primitive(Accumulates, saves=["x", "out"])
def cumprod(x: Tensor, dim: int, exclusive: bool = False, reverse: bool = False) -> Tensor | ResultType:
    """Running products along `dim`. Core form: as for `cumsum`."""
    result = _scan(cumprod, 1, x, dim, False, exclusive, reverse)
    if isinstance(result, Tensor):  # `_scan` widens small integers
        return result.astype(x.dtype)
    return result


@primitive(Accumulates, saves=["x", "out"])
def logcumsumexp(
    x: Tensor, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Tensor | ResultType:
    """`log(cumsum(exp(x)))`, with no overflow or underflow on the way. Core form: as for `cumsum`, in floats."""
    if x.dtype not in FLOATS:
        return logcumsumexp(as_float(x), axis, flatten, exclusive, reverse)
    return _scan(logcumsumexp, -math.inf, x, axis, flatten, exclusive, reverse)
