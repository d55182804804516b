"""Ops that reduce along axes. An empty list of axes means all of them."""

import math

import numpy as np

from ..core.dtypes import BOOL, FLOAT64, FLOATS, INT64, DType
from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Axes, Scalar, ShapeOf, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Accumulates, Exact, NoGradient
from ..shapes.dims import Dim, Shape, smallest
from .arithmetic import maximum
from .casts import share_data
from .constraints import following, require_float, require_stretches
from .logic import isclose, isfinite, mirror, where
from .scans import cumprod
from .slicing import pad
from .sources import full, scalar, size_tensor
from .unary import exp, log, sqrt


def reduced(shape: Shape, axes: Axes, keepdim: bool) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keepdim or axis not in axes)


def count(x: Tensor, axes: Axes) -> Dim:
    return math.prod(x.shape[axis] for axis in axes)


@primitive(Accumulates, saves=[shape_of("x")])
def sum(x: Tensor, axis: Axes = (), dtype: DType | None = None, keepdim: bool = False) -> Tensor | ResultType:
    """The sum along `axis`, which is 0 if there are no elements. Long sums must stay accurate.

    Core form: no `dtype`, and floating point or int64; other integers and booleans are summed as int64.
    """
    if dtype is not None:
        return sum(x.astype(dtype), axis, keepdim=keepdim).astype(dtype)
    if x.dtype not in FLOATS and x.dtype != INT64:
        return sum(x.astype(INT64), axis, keepdim=keepdim)
    return following(reduced(x.shape, axis, keepdim), x.dtype, lambda sizes: np.sum(sizes, axis), x)


@primitive(Exact, saves=["x", "out"])
def max(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor | ResultType:
    """The largest element along `axis`, or NaN if there is one. Tied elements share the gradient equally.

    With no elements it is the dtype's lowest value, -inf for floats.
    """
    if x.dtype == BOOL:
        return max(x.astype("uint8"), axis, keepdim).astype(BOOL)
    return ResultType(reduced(x.shape, axis, keepdim), x.dtype)


@primitive(Accumulates, saves=[shape_of("x")])
def reduce_as(x: Tensor, target: ShapeOf) -> Tensor | ResultType:
    """`x` summed to the shape `target`, which must broadcast to the shape of `x`.

    It sums the extra leading axes, and each axis on which `target` is 1 at run time.
    Core form: floating point or int64.
    """
    if x.dtype not in FLOATS and x.dtype != INT64:
        return reduce_as(x.astype(INT64), target).astype(x.dtype)
    require_stretches(current().facts.sizes(target), x.shape)
    return ResultType(target, x.dtype)


@op(saves=["x", "out"])
def min(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """The smallest element along `axis`."""
    return mirror(max(mirror(x), axis, keepdim))


@op(saves=["x", "out"])
def amax(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """The same as `max`."""
    return max(x, axis, keepdim)


@op(saves=["x", "out"])
def amin(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """The same as `min`."""
    return min(x, axis, keepdim)


@op(NoGradient)
def any(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """Whether some element along `axis` is not 0."""
    return max(x.astype(BOOL), axis, keepdim)


@op(NoGradient)
def all(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """Whether no element along `axis` is 0."""
    return min(x.astype(BOOL), axis, keepdim)


@op(NoGradient)
def allclose(x: Tensor, y: Tensor, rtol: Scalar = 1e-5, atol: Scalar = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether `isclose` holds everywhere."""
    return all(isclose(x, y, rtol, atol, equal_nan))


@op(NoGradient)
def equal_all(x: Tensor, y: Tensor) -> Tensor:
    """Whether the two have the same shape and the same elements."""
    if x.ndim != y.ndim:
        return full((), False, BOOL)
    common = tuple(slice(0, smallest(a, b)) for a, b in zip(x.shape, y.shape, strict=True))
    part = x[common]
    return all(current().sizes(x.shape) == current().sizes(y.shape)) & all(part == y[common].reshape(part.shape))


@op(saves=[shape_of("x")])
def mean(x: Tensor, axis: Axes = (), keepdim: bool = False) -> Tensor:
    """The mean along `axis`."""
    if x.dtype not in FLOATS:
        return mean(x.astype("float64"), axis, keepdim).astype(x.dtype)
    return sum(x, axis, keepdim=keepdim) / count(x, axis)


@op(saves=[shape_of("x")])
def mean_all(x: Tensor) -> Tensor:
    """The mean of all elements."""
    return mean(x)


def as_rows(x: Tensor, axes: Axes) -> Tensor:
    """`x` with `axes` merged into one last axis."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    return x.transpose([*others, *axes]).reshape([*reduced(x.shape, axes, False), count(x, axes)])


@op(saves=["x", "out"])
def prod(x: Tensor, axis: Axes = (), keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    """The product along `axis`."""
    if reduce_all:
        axis = tuple(range(x.ndim))
    if x.elements is not None and x.ndim == 1 and not keepdim:
        return size_tensor(math.prod(x.elements)).astype(x.dtype)
    rows = as_rows(x, axis)
    # The leading 1 is the product of an empty row.
    products = cumprod(pad(rows, [0, 0] * (rows.ndim - 1) + [1, 0], 1), -1)
    return products[..., -1].reshape(reduced(x.shape, axis, keepdim))


@op(saves=["x", "out"])
def logsumexp(x: Tensor, axis: Axes = (), keepdim: bool = False, reduce_all: bool = False) -> Tensor:
    """`log(sum(exp(x)))` along `axis`. An element of -inf has weight 0."""
    if reduce_all:
        axis = tuple(range(x.ndim))
    top = share_data(max(x, axis, keepdim=True))
    shift = where(isfinite(top), top, 0)
    total = sum(exp(x - shift), axis, keepdim=True)
    result = where(total == 0, -math.inf, log(where(total == 0, 1, total)) + shift)
    return result.reshape(reduced(x.shape, axis, keepdim))


def magnitude(x: Tensor, axes: Axes, at_least: float) -> Tensor:
    """The largest `abs(x)` along `axes`, as a unit in which the powers of `x` stay in range. It has no gradient."""
    top = max(abs(x), axes, keepdim=True)
    if at_least:
        return share_data(maximum(top, at_least))
    return share_data(where((top > 0) & (top < math.inf), top, 1))


def _degrees_of_freedom(x: Tensor, axes: Axes, unbiased: bool, correction: float) -> Tensor:
    size = scalar(0, x.dtype) + count(x, axes)
    if not unbiased:
        return size
    return maximum(size - correction, 0)


@op
def var(x: Tensor, axis: Axes = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1.0) -> Tensor:
    """The variance along `axis`. If `unbiased`, the divisor is less by `correction`."""
    require_float(x)
    size = count(x, axis)
    centred = x - mean(x, axis, keepdim=True)
    # No term exceeds the result, so none overflows before it does.
    biased = sum(centred * (centred / size), axis, keepdim=keepdim)
    return biased * (size / _degrees_of_freedom(x, axis, unbiased, correction))


@op
def std(x: Tensor, axis: Axes = (), keepdim: bool = False, unbiased: bool = True, correction: float = 1.0) -> Tensor:
    """The square root of `var`, even where that is out of range. Its gradient is 0 where it is."""
    require_float(x)
    size = scalar(0, x.dtype) + count(x, axis)
    centred = x - mean(x, axis, keepdim=True)
    biased = frobenius_norm(centred / sqrt(size), axis, keepdim)
    return biased * sqrt(size / _degrees_of_freedom(x, axis, unbiased, correction))


def vector_norm(x: Tensor, order: float, axes: Axes, keepdim: bool) -> Tensor:
    """The vector norm. Its gradient is 0 at a zero vector, and at a zero element."""
    require_float(x)
    if order == 0:
        return sum((x != 0).astype(x.dtype), axes, keepdim=keepdim)
    if order == 1:
        return sum(abs(x), axes, keepdim=keepdim)
    if order == math.inf:
        result = _extreme_norm(x, max(abs(x), axes, keepdim=True), axes)
    elif order == -math.inf:
        result = _extreme_norm(x, min(abs(x), axes, keepdim=True), axes)
    elif order == 2:
        result = _euclidean_norm(x, axes)
    else:
        # The derivative of these steps multiplies the cotangent by the unit before it divides, which takes range.
        unit = norm_unit(x, order, axes).astype(FLOAT64)
        total, vanishes = sum_of_powers(x.astype(FLOAT64) / unit, order, axes)
        result = where(vanishes, 0, total ** (1 / order) * unit).astype(x.dtype)
    return result.reshape(reduced(x.shape, axes, keepdim))


def _euclidean_norm(x: Tensor, axes: Axes) -> Tensor:
    """`sqrt(sum(x * x))`, in steps that stay in range, as do those of their derivative.

    The derivative of `length * unit` would begin with the cotangent times the unit. So the value is that at a detached
    `x0`, and a zero carries the derivatives of every order: `|x| - |x0|` is `(x - x0) . (x + x0) / (|x| + |x0|)`.
    """
    unit = magnitude(x, axes, 0)
    scaled = x / unit
    total, vanishes = sum_of_powers(scaled, 2, axes)
    length = sqrt(total)
    product = sum((x - share_data(x)) * (scaled + share_data(scaled)), axes, keepdim=True)
    change = product / (length + share_data(length))
    return where(vanishes, 0, share_data(length) * unit + where(isfinite(length), change, 0))


def _extreme_norm(x: Tensor, extreme: Tensor, axes: Axes) -> Tensor:
    """`extreme`, with its whole gradient going to each element that ties for it, as in Paddle."""
    extreme = share_data(extreme)
    tied = where((abs(x) == extreme) & isfinite(x), abs(x), 0)
    return maximum(extreme, 0) + sum(tied - share_data(tied), axes, keepdim=True)


def norm_unit(x: Tensor, order: float, axes: Axes) -> Tensor:
    """The magnitude of the element that dominates a norm: the largest, or for a negative order the smallest."""
    if order < 0:
        x = min(where(x == 0, math.inf, abs(x)), axes, keepdim=True)
    return magnitude(x, axes, 0)


def sum_of_powers(x: Tensor, order: float, axes: Axes) -> tuple[Tensor, Tensor]:
    """`sum(abs(x) ** order)` along `axes`, which are kept, and where it makes a norm of 0. There it is given as 1."""
    power_of_zero = 0 if order > 0 else math.inf
    if order > 0 and order % 2 == 0:
        powers = x**order
    else:
        powers = where(x == 0, power_of_zero, abs(where(x == 0, 1, x)) ** order)
    total = sum(powers, axes, keepdim=True)
    vanishes = total == power_of_zero
    return where(vanishes, 1, total), vanishes


def norm_axes(x: Tensor, axis: int, asvector: bool) -> Axes:
    """The axes that `p_norm` reduces."""
    if asvector or not x.ndim:
        return tuple(range(x.ndim))
    return (wrap_axis(axis, x.ndim),)


@op(saves=["x", "out"])
def p_norm(
    x: Tensor,
    porder: float = 2.0,
    axis: int = -1,
    epsilon: float = 1e-12,
    keepdim: bool = False,
    asvector: bool = False,
) -> Tensor:
    """The vector norm along `axis`, or of all of `x` if `asvector`. `epsilon` has no effect, as none is needed."""
    return vector_norm(x, porder, norm_axes(x, axis, asvector), keepdim)


@op(saves=["x", "out"])
def frobenius_norm(x: Tensor, axis: Axes = (), keep_dim: bool = False, reduce_all: bool = False) -> Tensor:
    """The Euclidean norm along `axis`."""
    if reduce_all:
        axis = tuple(range(x.ndim))
    return vector_norm(x, 2, axis, keep_dim)


@op(saves=["x", "y", "out"])
def dist(x: Tensor, y: Tensor, p: float = 2.0) -> Tensor:
    """The norm of `x - y`."""
    return p_norm(x - y, p, asvector=True)


@op
def l1_norm(x: Tensor) -> Tensor:
    """The sum of the magnitudes of all elements."""
    return sum(abs(x))


@op
def nansum(x: Tensor, axis: Axes = (), dtype: DType | None = None, keepdim: bool = False) -> Tensor:
    """The sum of the elements that are not NaN."""
    return sum(where(x == x, x, 0), axis, dtype, keepdim)
