"""The gradients of softmax and of the normalising layers.

Statistics are computed again from `x`, which keeps them differentiable. They merge with the forward op's.
"""

from types import NotImplementedType

from ....dialects import pd
from ....dialects.core.params import Axes, Axis
from ....dialects.core.tensor import Tensor
from ....dialects.pd.movement import channels_first, in_format
from ....dialects.pd.normalization import (
    Standardized,
    batch_axes,
    per_channel,
    standardize,
    trailing_axes,
    uses_batch_statistics,
)
from .registry import rule


@rule(pd.softmax.grad)
def softmax_grad(out: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return out * (g - pd.sum(g * out, axis, keepdim=True))


@rule(pd.log_softmax.grad)
def log_softmax_grad(out: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return g - pd.exp(out) * pd.sum(g, axis, keepdim=True)


def _standardize_grad(stats: Standardized, g: Tensor, axes: Axes) -> Tensor:
    along_out = stats.out * pd.mean(g * stats.out, axes, keepdim=True)
    return (g - pd.mean(g, axes, keepdim=True) - along_out) * stats.inverse_deviation


def _summed(g: Tensor, axes: Axes, weight: Tensor | None) -> Tensor | None:
    if weight is None:
        return None
    return (pd.sum(g, axes) if axes else g).reshape(weight.shape)


@rule(pd.layer_norm.grad)
def layer_norm_grad(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, g: Tensor, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor | None, ...]:
    axes = trailing_axes(x, begin_norm_axis)
    rows = tuple(range(axes[0]))
    stats = standardize(x, axes, epsilon)
    if scale is None:
        scaled = g
    else:
        scaled = g * scale.astype(g.dtype).reshape(x.shape[axes[0] :])
    return _standardize_grad(stats, scaled, axes), _summed(g * stats.out, rows, scale), _summed(g, rows, bias)


@rule(pd.batch_norm.grad)
def batch_norm_grad(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    g: Tensor,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor | None, ...] | NotImplementedType:
    if not uses_batch_statistics(is_test, use_global_stats, trainable_statistics):
        return NotImplemented
    x = channels_first(x, data_format)
    g = channels_first(g, data_format)
    axes = batch_axes(x)
    stats = standardize(x, axes, epsilon)
    dx = _standardize_grad(stats, g, axes)
    if scale is not None:
        dx = dx * per_channel(scale, x)
    dx = in_format(dx, data_format)
    return dx, None, None, _summed(g * stats.out, axes, scale), _summed(g, axes, bias)
