"""Softmax and the norms, in the forms that ONNX has. It has no grad ops, so their gradients are primitives.

ONNX's ops give the normalised tensor alone. Statistics come from sums, which are dead code where nothing reads them.
"""

from types import NotImplementedType
from typing import NamedTuple

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT32
from ....dialects.core.handler import current
from ....dialects.core.params import Axes
from ....dialects.core.schema import Call
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.pd.movement import channels_first, in_format
from ....dialects.pd.normalization import batch_axes, per_channel, trailing_axes, uses_batch_statistics
from ....dialects.pd.reduction import count
from ....dialects.pd.sources import size_tensor
from ....dialects.shapes.dims import Shape
from ....lowering.rules.rule import ForwardRule, GradientRule

FORMS = OpTable(ForwardRule)
GRADIENTS = OpTable(GradientRule)
LONGEST_EXACT_ROW = 2**12  # a runtime's own sum drifts over a longer one


def fits(call: Call) -> bool:
    """Whether ONNX has this use of an op. `LayerNormalization` needs something to normalise."""
    if call.op in (pd.softmax, pd.log_softmax):
        return call.args["x"].ndim > 0
    if call.op is pd.layer_norm:
        return _has_features(call.args["x"], call.args["begin_norm_axis"])
    return True


def _has_features(x: Tensor, first: int) -> bool:
    return all(current().facts.at_most(1, x.shape[axis]) for axis in trailing_axes(x, first))


def _are_float32(*tensors: Tensor | None) -> bool:
    return all(x is None or x.dtype == FLOAT32 for x in tensors)


def _may_drift(x: Tensor, axis: int) -> bool:
    return _are_float32(x) and x.ndim > 0 and not current().facts.at_most(x.shape[axis], LONGEST_EXACT_ROW)


@FORMS.register(pd.softmax)
def _softmax(x: Tensor, axis: int) -> Tensor:
    """A row that may be long is scaled again, by an accurate sum."""
    if not _may_drift(x, axis):
        return NotImplemented
    out = pd.softmax(x, axis)
    return out / out.sum(axis, keepdim=True)


@FORMS.register(pd.log_softmax)
def _log_softmax(x: Tensor, axis: int) -> Tensor:
    if not _may_drift(x, axis):
        return NotImplemented
    out = pd.log_softmax(x, axis)
    return out - pd.log(pd.exp(out).sum(axis, keepdim=True))


class Moments(NamedTuple):
    mean: Tensor
    centred: Tensor
    variance: Tensor


def _moments(x: Tensor, axes: Axes) -> Moments:
    mean = pd.mean(x, axes, keepdim=True)
    centred = x - mean
    return Moments(mean, centred, pd.mean(centred * centred, axes, keepdim=True))


def _shaped(weight: Tensor | None, shape: Shape, default: float) -> Tensor:
    if weight is None:
        return pd.full(shape, default, FLOAT32)
    return weight.reshape(shape)


@FORMS.register(pd.layer_norm)
def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, ...]:
    if not _are_float32(x, scale, bias) or not _has_features(x, begin_norm_axis):
        return NotImplemented
    axes = trailing_axes(x, begin_norm_axis)
    rows = x.shape[: axes[0]]
    features = x.shape[axes[0] :]
    out, _, _ = pd.layer_norm(x, _shaped(scale, features, 1), _shaped(bias, features, 0), epsilon, axes[0])
    mean, _, variance = _moments(x, axes)
    return out, mean.reshape(rows), variance.reshape(rows)


@FORMS.register(pd.batch_norm)
def _batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor, ...]:
    """`BatchNormalization` in inference mode, which every runtime has. Training gives it the batch's moments."""
    if not _are_float32(x, mean, variance, scale, bias):
        return NotImplemented
    x = channels_first(x, data_format)
    channels = x.shape[1:2]
    centre = mean.reshape(channels)
    spread = variance.reshape(channels)
    shift = centre
    if uses_batch_statistics(is_test, use_global_stats, trainable_statistics):
        centre, x, spread = _moments(x, batch_axes(x))
        centre = centre.reshape(channels)
        spread = spread.reshape(channels)
        shift = pd.full(channels, 0, FLOAT32)
        is_empty = size_tensor(count(x, batch_axes(x))) == 0
        mean, variance = (
            pd.where(is_empty, old, momentum * old + (1 - momentum) * new.reshape(old.shape))
            for old, new in ((mean, centre), (variance, spread))
        )
    scale = _shaped(scale, channels, 1)
    bias = _shaped(bias, channels, 0)
    out, *_ = pd.batch_norm(x, shift, spread, scale, bias, is_test=True, epsilon=epsilon)
    return in_format(out, data_format), mean, variance, centre, pd.rsqrt(spread + epsilon)


def _like(total: Tensor, weight: Tensor | None) -> Tensor | None:
    if weight is None:
        return None
    return total.reshape(weight.shape)


@GRADIENTS.register(pd.batch_norm.grad)
def _batch_norm_grad(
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
    """It shares the forward op's moments. Each node is a pass over the tensor, so the factors are multiplied first."""
    if not _are_float32(x, scale, bias) or not uses_batch_statistics(is_test, use_global_stats, trainable_statistics):
        return NotImplemented
    x = channels_first(x, data_format)
    g = channels_first(g, data_format)
    axes = batch_axes(x)
    _, centred, variance = _moments(x, axes)
    number = count(x, axes)
    inverse_deviation = pd.where(size_tensor(number) == 0, 0, pd.rsqrt(variance + epsilon))
    dbias = g.sum(axes, keepdim=True)
    dscale = pd.sum(g * centred, axes, keepdim=True) * inverse_deviation
    gain = inverse_deviation
    if scale is not None:
        gain = gain * per_channel(scale, x)
    dx = (g - dbias / number - centred * (dscale * inverse_deviation / number)) * gain
    return in_format(dx, data_format), None, None, _like(dscale, scale), _like(dbias, bias)
