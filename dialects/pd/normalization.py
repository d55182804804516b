"""Softmax, and the ops that normalise by mean and variance, or by a norm."""

import math
from typing import Literal, NamedTuple

from ..core.op import op
from ..core.params import Axes, Axis, Ints, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import KeepsPrecision, ReturnsStatistics
from ..errors import need
from .arithmetic import add_n
from .constraints import require_equal, require_float, require_rank
from .logic import where
from .movement import channels_first, in_format
from .reduction import count, frobenius_norm, magnitude, max, mean, sum, vector_norm
from .slicing import narrow, pad
from .sources import full, size_tensor
from .unary import exp, log, rsqrt, sqrt

Layout = Literal["NCHW", "NHWC", "NCL", "NLC", "NCDHW", "NDHWC"]


@op(saves=["out"])
def softmax(x: Tensor, axis: Axis = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    e = exp(x - max(x, axis, keepdim=True))
    return e / sum(e, axis, keepdim=True)


@op(saves=["out"])
def log_softmax(x: Tensor, axis: Axis = -1) -> Tensor:
    """The logarithm of `softmax`."""
    shifted = x - max(x, axis, keepdim=True)
    return shifted - log(sum(exp(shifted), axis, keepdim=True))


class Standardized(NamedTuple):
    out: Tensor
    mean: Tensor
    variance: Tensor
    inverse_deviation: Tensor


def standardize(x: Tensor, axes: Axes, epsilon: float) -> Standardized:
    """`x` less its mean, over its deviation, and those statistics.

    It centres before it squares, against cancellation, and scales before it squares, against overflow.
    """
    require_float(x)
    centre = mean(x, axes, keepdim=True)
    centred = x - centre
    unit = magnitude(centred, axes, 1)
    shrink = 1 / unit
    spread = mean((centred * shrink) ** 2, axes, keepdim=True)
    inverse_deviation = rsqrt(spread + epsilon * shrink * shrink) * shrink
    return Standardized(centred * inverse_deviation, centre, spread * unit * unit, inverse_deviation)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """A vector laid along axis 1 of `x`."""
    return vector.astype(x.dtype).reshape([require_equal(x.shape[1], vector.size), *[1] * (x.ndim - 2)])


def _affine(x: Tensor, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    if scale is not None:
        x = x * per_channel(scale, x)
    if bias is None:
        return x
    return x + per_channel(bias, x)


def trailing_axes(x: Tensor, first: int) -> Axes:
    need(x.ndim, "a 0-d tensor cannot be normalised")
    return tuple(range(wrap_axis(first, x.ndim), x.ndim))


@op(ReturnsStatistics, results=["out", "mean", "variance"])
def layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` standardised over the axes from `begin_norm_axis` on, then scaled and shifted."""
    axes = trailing_axes(x, begin_norm_axis)
    out, centre, variance, _ = standardize(x, axes, epsilon)
    rows = x.shape[: axes[0]]
    features = x.shape[axes[0] :]
    if scale is not None:
        out = out * scale.astype(x.dtype).reshape(features)
    if bias is not None:
        out = out + bias.astype(x.dtype).reshape(features)
    return out, centre.reshape(rows), variance.reshape(rows)


@op(ReturnsStatistics, results=["out", "mean", "variance"])
def group_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    groups: int = 1,
    data_format: Layout = "NCHW",
) -> tuple[Tensor, Tensor, Tensor]:
    """Each group of channels of each sample standardised, then each channel scaled and shifted."""
    need(x.ndim >= 2 and groups > 0, "it needs a channel axis and at least one group")
    x = channels_first(x, data_format)
    batch, channels, *space = x.shape
    require_equal(channels // groups * groups, channels)
    grouped = x.reshape([batch, groups, channels // groups * math.prod(space)])
    out, centre, variance = layer_norm(grouped, epsilon=epsilon, begin_norm_axis=2)
    return in_format(_affine(out.reshape(x.shape), scale, bias), data_format), centre, variance


@op(ReturnsStatistics, results=["out", "saved_mean", "saved_variance"])
def instance_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5
) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel of each sample standardised, scaled and shifted. As in Paddle, the last result is 1 / deviation."""
    need(x.ndim >= 2, "it needs a channel axis")
    if x.ndim == 2:  # as in Paddle, a channel of one element passes through
        return _affine(x, scale, bias), full([x.size], 0, x.dtype), full([x.size], 1, x.dtype)
    out, centre, variance = layer_norm(x, epsilon=epsilon, begin_norm_axis=2)
    return _affine(out, scale, bias), centre.reshape([-1]), rsqrt(variance + epsilon).reshape([-1])


def uses_batch_statistics(is_test: bool, use_global_stats: bool, trainable_statistics: bool) -> bool:
    return not use_global_stats and (trainable_statistics or not is_test)


def batch_axes(x: Tensor) -> Axes:
    return (0, *range(2, x.ndim))


@op(ReturnsStatistics, results=["out", "mean_out", "variance_out", "saved_mean", "saved_variance"])
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: Layout = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Each channel standardised, by the batch's statistics in training and otherwise by `mean` and `variance`.

    `mean_out` and `variance_out` are the new running statistics, which an empty batch leaves as they are. The last
    two results are the mean and the 1 / deviation that were used.
    """
    need(x.ndim >= 2, "it needs a channel axis")
    x = channels_first(x, data_format)
    centre = per_channel(mean, x)
    spread = per_channel(variance, x)
    if uses_batch_statistics(is_test, use_global_stats, trainable_statistics):
        out, centre, spread, inverse_deviation = standardize(x, batch_axes(x), epsilon)
        is_empty = size_tensor(count(x, batch_axes(x))) == 0
        mean, variance = (
            where(is_empty, old, momentum * old + (1 - momentum) * new.reshape(old.shape).astype(old.dtype))
            for old, new in ((mean, centre), (variance, spread))
        )
    else:
        inverse_deviation = rsqrt(spread + epsilon)
        out = (x - centre) * inverse_deviation
    out = in_format(_affine(out, scale, bias), data_format)
    return out, mean, variance, centre.reshape([-1]), inverse_deviation.reshape([-1])


@op
def squared_l2_norm(x: Tensor) -> Tensor:
    """The sum of squares, as a vector of one element."""
    return (x * x).sum().reshape([1])


@op(ReturnsStatistics, results=["out", "invvar"])
def rms_norm(
    x: Tensor, scale: Tensor | None = None, normalized_shape: Ints = (), epsilon: float = 1e-5
) -> tuple[Tensor, Tensor]:
    """`x` times `invvar = rsqrt(mean(x * x) + epsilon)`, then scaled.

    The mean is over the trailing axes whose sizes are `normalized_shape`, by default the last.
    """
    require_float(x)
    first = x.ndim - (len(normalized_shape) or 1)
    need(first >= 0, "it has too few axes")
    for size, expected in zip(x.shape[first:], normalized_shape, strict=False):
        require_equal(size, expected)
    axes = tuple(range(first, x.ndim))
    unit = magnitude(x, axes, 1)  # against overflow in the square
    shrunk = x / unit
    inverse = rsqrt((shrunk * shrunk).mean(axes, keepdim=True) + epsilon / unit / unit)
    out = shrunk * inverse
    if scale is not None:
        out = out * scale.astype(x.dtype).reshape(x.shape[first:])
    return out, (inverse / unit).reshape(x.shape[:first])


@op(KeepsPrecision)
def spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, dim: Axis = 0, power_iters: int = 1, eps: float = 1e-12
) -> Tensor:
    """`weight` over its largest singular value, as a matrix whose rows lie along `dim`.

    The value is estimated by `power_iters` steps of power iteration from `u` and `v`. The gradient passes through them.
    """
    need(weight.ndim >= 2, "it needs at least two axes")
    need(0 <= power_iters <= 1000, "power_iters must be between 0 and 1000, as the steps are unrolled")
    others = [axis for axis in range(weight.ndim) if axis != dim]
    rows = require_equal(weight.shape[dim], u.size)
    columns = v.size
    matrix = weight.transpose([dim, *others]).reshape([rows, columns])
    u = u.reshape([1, rows])
    v = v.reshape([columns, 1])
    for _ in range(power_iters):
        v = (u @ matrix).T
        v = v / (frobenius_norm(v) + eps)
        u = (matrix @ v).T
        u = u / (frobenius_norm(u) + eps)
    return weight / (u @ matrix @ v).reshape([])


@op(results=["out", "length"])
def norm(x: Tensor, axis: Axis = -1, epsilon: float = 1e-10, is_test: bool = False) -> tuple[Tensor, Tensor]:
    """`x` over `length = sqrt(sum(x * x) + epsilon)` along `axis`."""
    unit = magnitude(x, (axis,), 1)  # against overflow in the square
    shrunk = x / unit
    length = sqrt(sum(shrunk * shrunk, axis, keepdim=True) + epsilon / unit / unit)
    return shrunk / length, length * unit


@op
def renorm(x: Tensor, p: float, axis: Axis, max_norm: float) -> Tensor:
    """Each slice along `axis`, scaled down to `max_norm` if its `p`-norm exceeds that."""
    others = tuple(place for place in range(x.ndim) if place != axis)
    if others:
        length = vector_norm(x, p, others, keepdim=True)
    else:
        length = abs(x)
    return where(length > max_norm, x * (max_norm / where(length > max_norm, length, 1)), x)


@op
def affine_channel(
    x: Tensor, scale: Tensor, bias: Tensor, data_layout: Literal["NCHW", "NHWC", "AnyLayout"] = "AnyLayout"
) -> Tensor:
    """Each channel scaled and shifted. As in Paddle, only "NCHW" has the channels first."""
    layout = "NCHW" if data_layout == "NCHW" else "NHWC"
    return in_format(_affine(channels_first(x, layout), scale, bias), layout)


@op
def lrn(
    x: Tensor,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: Literal["NCHW", "NHWC", "AnyLayout"] = "AnyLayout",
) -> Tensor:
    """`x / (k + alpha * s) ** beta`, where `s` sums the squares over `n` neighbouring channels."""
    require_rank(x, 4)
    need(0 < n <= 1000, "n must be between 1 and 1000")
    x = channels_first(x, data_format)
    squares = pad(x * x, [0, 0, (n - 1) // 2, n // 2, 0, 0, 0, 0])
    total = add_n([narrow(squares, 1, start, x.shape[1]) for start in range(n)])
    return in_format(x * (k + alpha * total) ** -beta, data_format)
