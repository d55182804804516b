"""Paddle's own kernels for batch norm and layer norm. Unlike ours, their grad ops take the forward op's statistics."""

from math import prod
from types import NotImplementedType

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import DeclaredType
from ....dialects.core.handler import current
from ....dialects.core.schema import Call
from ....dialects.core.table import OpTable
from ....dialects.core.tensor import Tensor
from ....dialects.pd.normalization import trailing_axes, uses_batch_statistics
from ....dialects.pd.sources import size_tensor
from ....dialects.shapes.dims import Dim
from ....lowering.rules.rule import ForwardRule, GradientRule
from ..records import Result
from .recorder import type_of
from .writer import PaddleWriter, writes

# These bring each op to the one form that is written, with a flat scale and a flat bias.
FORMS = OpTable(ForwardRule)
GRADIENTS = OpTable(GradientRule)


def fits(call: Call) -> bool:
    """Whether Paddle's kernel takes this use of an op."""
    args = call.args
    if call.op in (pd.layer_norm, pd.layer_norm.grad):
        return _layer_norm_fits(args["x"], args["scale"], args["bias"], args["begin_norm_axis"])
    if call.op in (pd.batch_norm, pd.batch_norm.grad):
        return _batch_norm_fits(
            args["x"], args["data_format"], *(args[name] for name in ("mean", "variance", "scale", "bias"))
        )
    return True


def _have_one_dtype(x: Tensor, *others: Tensor | None) -> bool:
    return x.dtype.itemsize >= 4 and all(other is None or other.dtype == x.dtype for other in others)


def _layer_norm_fits(x: Tensor, scale: Tensor | None, bias: Tensor | None, first: int) -> bool:
    """It needs an axis of rows, and something to normalise."""
    axes = trailing_axes(x, first)
    has_features = all(current().facts.at_most(1, x.shape[axis]) for axis in axes)
    return _have_one_dtype(x, scale, bias) and axes[0] > 0 and has_features


def _channels(x: Tensor, data_format: str) -> int:
    return x.ndim - 1 if data_format.endswith("C") else 1


def _batch_norm_fits(x: Tensor, data_format: str, *weights: Tensor | None) -> bool:
    """It passes a channel of one element through unchanged, so some size must rule that out."""
    axis = _channels(x, data_format)
    facts = current().facts
    is_never_one = any(facts.at_most(2, size) for other, size in enumerate(x.shape) if other != axis)
    return _have_one_dtype(x, *weights) and x.ndim <= 5 and is_never_one and facts.at_most(1, x.shape[axis])


def _flat(weight: Tensor | None, default: float, size: Dim, like: Tensor) -> Tensor:
    if weight is None:
        return pd.full([size], default, like.dtype)
    if weight.shape == (size,):
        return weight
    return weight.reshape([size])


def _like(gradient: Tensor, weight: Tensor | None) -> Tensor | None:
    if weight is None:
        return None
    return gradient.reshape(weight.shape)


def _layer_norm_form(x: Tensor, scale: Tensor | None, bias: Tensor | None, first: int) -> tuple[Tensor, Tensor, int]:
    first = trailing_axes(x, first)[0]
    size = prod(x.shape[first:])
    return _flat(scale, 1, size, x), _flat(bias, 0, size, x), first


@FORMS.register(pd.layer_norm)
def _layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor, ...]:
    if not _layer_norm_fits(x, scale, bias, begin_norm_axis):
        return NotImplemented
    scale, bias, first = _layer_norm_form(x, scale, bias, begin_norm_axis)
    return pd.layer_norm(x, scale, bias, epsilon, first)


@GRADIENTS.register(pd.layer_norm.grad)
def _layer_norm_grad(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, g: Tensor, epsilon: float, begin_norm_axis: int
) -> tuple[Tensor | None, ...] | NotImplementedType:
    if not _layer_norm_fits(x, scale, bias, begin_norm_axis):
        return NotImplemented
    *weights, first = _layer_norm_form(x, scale, bias, begin_norm_axis)
    dx, dscale, dbias = pd.layer_norm.grad(x, *weights, g, epsilon, first)
    return dx, _like(dscale, scale), _like(dbias, bias)


def _batch_norm_form(x: Tensor, data_format: str, *weights: Tensor | None) -> tuple[list[Tensor], str]:
    """The mean, the variance, the scale and the bias, and the layout by one of the two names that the kernel knows."""
    size = x.shape[_channels(x, data_format)]
    flat = [_flat(weight, default, size, x) for weight, default in zip(weights, (0, 1, 1, 0), strict=True)]
    return flat, "NHWC" if data_format.endswith("C") else "NCHW"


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
    """The kernel gives statistics only in training, and then only for a batch that is not empty."""
    if not _batch_norm_fits(x, data_format, mean, variance, scale, bias):
        return NotImplemented
    weights, layout = _batch_norm_form(x, data_format, mean, variance, scale, bias)
    is_training = uses_batch_statistics(is_test, use_global_stats, trainable_statistics)
    out, *running, centre, inverse_deviation = pd.batch_norm(x, *weights, not is_training, momentum, epsilon, layout)
    if not is_training:
        return out, mean, variance, weights[0], pd.rsqrt(weights[1] + epsilon)
    is_empty = size_tensor(x.size) == 0
    mean, variance = (
        pd.where(is_empty, old, new.reshape(old.shape)) for old, new in zip((mean, variance), running, strict=True)
    )
    return out, mean, variance, centre, inverse_deviation


@GRADIENTS.register(pd.batch_norm.grad)
def _batch_norm_grad(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    g: Tensor,
    is_test: bool,
    epsilon: float,
    data_format: str,
    use_global_stats: bool,
    trainable_statistics: bool,
) -> tuple[Tensor | None, ...] | NotImplementedType:
    is_training = uses_batch_statistics(is_test, use_global_stats, trainable_statistics)
    if not is_training or not _batch_norm_fits(x, data_format, mean, variance, scale, bias):
        return NotImplemented
    weights, layout = _batch_norm_form(x, data_format, mean, variance, scale, bias)
    dx, dscale, dbias = pd.batch_norm.grad(
        x, *weights, g, epsilon=epsilon, data_format=layout, wrt=["x", "scale", "bias"]
    )
    return dx, None, None, _like(dscale, scale), _like(dbias, bias)


def _layer_norm_attributes(epsilon: float, begin_norm_axis: int) -> dict[str, object]:
    return {"epsilon": np.float32(epsilon), "begin_norm_axis": begin_norm_axis}


@writes(pd.layer_norm)
def _write_layer_norm(
    writer: PaddleWriter, x: Result, scale: Result, bias: Result, epsilon: float, begin_norm_axis: int
) -> list[Result]:
    sizes, dtype = type_of(x)
    rows = sizes[:begin_norm_axis], dtype
    attributes = _layer_norm_attributes(epsilon, begin_norm_axis)
    results = writer.add("layer_norm", [x, scale, bias], [type_of(x), rows, rows], attributes)
    writer.statistics[pd.layer_norm, x, epsilon, begin_norm_axis] = results[1:]
    return results


@writes(pd.layer_norm.grad)
def _write_layer_norm_grad(
    writer: PaddleWriter,
    types: list[DeclaredType],
    x: Result,
    scale: Result,
    bias: Result,
    g: Result,
    epsilon: float,
    begin_norm_axis: int,
) -> list[Result]:
    key = pd.layer_norm, x, epsilon, begin_norm_axis
    if key not in writer.statistics:
        _write_layer_norm(writer, x, scale, bias, epsilon, begin_norm_axis)
    operands = [x, scale, bias, *writer.statistics[key], g]
    return writer.add("layer_norm_grad", operands, types, _layer_norm_attributes(epsilon, begin_norm_axis))


def _batch_norm_attributes(is_test: bool, momentum: float, epsilon: float, data_format: str) -> dict[str, object]:
    numbers = {"momentum": np.float32(momentum), "epsilon": np.float32(epsilon)}
    flags = {"is_test": is_test, "use_global_stats": is_test, "trainable_statistics": False}
    return {**numbers, **flags, "data_format": data_format}


@writes(pd.batch_norm)
def _write_batch_norm(
    writer: PaddleWriter,
    x: Result,
    mean: Result,
    variance: Result,
    scale: Result,
    bias: Result,
    is_test: bool,
    momentum: float,
    epsilon: float,
    data_format: str,
) -> list[Result]:
    """The kernel overwrites the running statistics, so it is given copies. Its last result is cuDNN's scratch space."""
    operands = [x, writer.copy(mean), writer.copy(variance), scale, bias]
    types = [type_of(x), *[type_of(mean)] * 4, ((None,), np.dtype("uint8"))]
    results = writer.add("batch_norm", operands, types, _batch_norm_attributes(is_test, momentum, epsilon, data_format))
    if not is_test:
        writer.statistics[pd.batch_norm, x, epsilon, data_format] = results[1:]
    return results[:-1]


@writes(pd.batch_norm.grad)
def _write_batch_norm_grad(
    writer: PaddleWriter,
    types: list[DeclaredType],
    x: Result,
    mean: Result,
    variance: Result,
    scale: Result,
    bias: Result,
    g: Result,
    momentum: float,
    epsilon: float,
    data_format: str,
) -> list[Result]:
    key = pd.batch_norm, x, epsilon, data_format
    if key not in writer.statistics:
        _write_batch_norm(writer, x, mean, variance, scale, bias, False, momentum, epsilon, data_format)
    operands = [x, scale, bias, *writer.statistics[key], g]
    return writer.add("batch_norm_grad", operands, types, _batch_norm_attributes(False, momentum, epsilon, data_format))
