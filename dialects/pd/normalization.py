"""Softmax, and the ops that normalise by mean and variance."""

import math
from typing import Literal, NamedTuple

from ..errors import need
from ..params import Axes, Axis, wrap_axis
from ..schema import op
from ..tensor import Tensor
from .constraints import require_equal, require_float
from .logic import where
from .movement import channels_first, in_format
from .reduction import count, magnitude, max, mean, sum
from .sources import full, size_tensor
from .unary import exp, log, rsqrt

Layout = Literal["NCHW", "NHWC", "NCL", "NLC", "NCDHW", "NDHWC"]


@op(grad="out")
def softmax(x: Tensor, axis: Axis = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    e = exp(x - max(x, axis, keepdim=True))
    return e / sum(e, axis, keepdim=True)


@op(grad="out")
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
    """Centres before it squares, against cancellation, and scales before it squares, against overflow."""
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
    x = x if scale is None else x * per_channel(scale, x)
    return x if bias is None else x + per_channel(bias, x)


def trailing_axes(x: Tensor, first: int) -> Axes:
    need(x.ndim, "a 0-d tensor cannot be normalised")
    return tuple(range(wrap_axis(first, x.ndim), x.ndim))


@op(results="out, mean, variance", statistics=True)
def layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """`x` standardised over the axes from `begin_norm_axis` on, then scaled and shifted."""
    axes = trailing_axes(x, begin_norm_axis)
    out, centre, variance, _ = standardize(x, axes, epsilon)
    rows, features = x.shape[: axes[0]], x.shape[axes[0] :]
    out = out if scale is None else out * scale.astype(x.dtype).reshape(features)
    out = out if bias is None else out + bias.astype(x.dtype).reshape(features)
    return out, centre.reshape(rows), variance.reshape(rows)


@op(results="out, mean, variance", statistics=True)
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


@op(results="out, saved_mean, saved_variance", statistics=True)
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


@op(results="out, mean_out, variance_out, saved_mean, saved_variance", statistics=True)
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
    centre, spread = per_channel(mean, x), per_channel(variance, x)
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
