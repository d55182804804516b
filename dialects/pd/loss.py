"""Loss functions."""

import math
from typing import Literal

from ..core.dtypes import FLOATS
from ..core.op import op
from ..core.params import Axis, Indices
from ..core.tensor import Tensor
from ..core.traits import ReturnsStatistics
from ..errors import need
from .activation import log1p_exp, relu
from .arithmetic import clip
from .constraints import replaced, require_float, require_rank, require_shape, require_stretches
from .indexing import from_front_only, index_select, put_along_axis, take_along_axis
from .logic import where
from .normalization import log_softmax
from .sources import scalar
from .trigonometry import acos, cos
from .unary import exp, log, log1p


@op(results=["softmax", "out"])
def cross_entropy_with_softmax(
    input: Tensor,
    label: Tensor,
    soft_label: bool = False,
    use_softmax: bool = True,
    numeric_stable_mode: bool = True,
    ignore_index: int = -100,
    axis: Axis = -1,
) -> tuple[Tensor, Tensor]:
    """The probabilities along `axis`, and their cross-entropy with `label`: a class, or if `soft_label` a distribution.

    Without `use_softmax`, `input` holds the probabilities. It is always computed in the stable way.
    """
    need((label.dtype in FLOATS) == soft_label, "soft labels are floating point, and class labels are integers")
    require_shape(label, input.shape if soft_label else replaced(input.shape, axis, 1))
    if not use_softmax:
        return input, _cross_entropy_of_probabilities(input, label, ignore_index, axis)
    scores = log_softmax(input, axis)
    probabilities = exp(scores)
    if soft_label:  # a class with no weight adds nothing, even if its probability is 0
        logs = where((label == 0) & (scores == -math.inf), 0, scores)
        return probabilities, -(label * logs).sum(axis, keepdim=True)
    ignored = label == ignore_index
    scores = log_softmax(where(ignored, 0, input), axis)  # an ignored row has no gradient, even if all of it is -inf
    picked = take_along_axis(scores, from_front_only(where(ignored, 0, label)), axis)
    return probabilities, where(ignored, 0, -picked)


def _cross_entropy_of_probabilities(input: Tensor, label: Tensor, ignore_index: int, axis: Axis) -> Tensor:
    if label.dtype in FLOATS:
        logs = log(where((label == 0) & (input == 0), 1, input))
        return -(label * logs).sum(axis, keepdim=True)
    ignored = label == ignore_index
    picked = take_along_axis(input, from_front_only(where(ignored, 0, label)), axis)
    return where(ignored, 0, -log(where(ignored, 1, picked)))


def bce_logs(input: Tensor) -> tuple[Tensor, Tensor]:
    """`log(input)` and `log(1 - input)`, each no lower than Paddle's floor of -100. Both are flat at 0 and at 1."""
    is_end = (input == 0) | (input == 1)
    inner = where(is_end, 0.5, input)
    return (
        where(input == 0, -100, where(input == 1, 0, clip(log(inner), -100))),
        where(input == 1, -100, where(input == 0, 0, log1p(-inner))),
    )


@op
def bce_loss(input: Tensor, label: Tensor) -> Tensor:
    """The binary cross-entropy of probabilities. At 0 and 1 the slope is Paddle's `(input - label) * 1e12`."""
    require_shape(label, input.shape)
    end = (input == 1).astype(input.dtype)
    log_yes, log_no = bce_logs(input)
    tangent = where(input == end, input - end, 0) * ((end - label) * 1e12)  # 0, with the slope at the ends
    return (label - 1) * log_no - label * log_yes + tangent


@op
def sigmoid_cross_entropy_with_logits(
    x: Tensor, label: Tensor, pos_weight: Tensor | None = None, normalize: bool = False, ignore_index: int = -100
) -> Tensor:
    """`(1 - label) * x + pos_weight * softplus(-x)`, and 0 where `label` is `ignore_index`.

    `normalize` divides by the number of labels that are not ignored.
    """
    require_shape(label, x.shape)
    ignored = label == ignore_index
    x = where(ignored, 0, x)
    positive = label
    if pos_weight is not None:
        require_stretches(pos_weight.shape, x.shape)
        positive = pos_weight - 1 + label
    # Two terms of one sign, so nothing cancels when the prediction is confident.
    out = where(ignored, 0, _weighted(1 - label, log1p_exp(x)) + _weighted(positive, log1p_exp(-x)))
    if not normalize:
        return out
    return out / clip((~ignored).astype(x.dtype).sum(), 1)


@op(results=["out", "residual"])
def huber_loss(input: Tensor, label: Tensor, delta: float = 1.0) -> tuple[Tensor, Tensor]:
    """Half the square of `residual = label - input`, continued as a line where its magnitude exceeds `delta`."""
    require_float(input)
    require_shape(label, input.shape)
    need(delta >= 0, "delta must not be negative")
    residual = label - input
    slope = clip(residual, -delta, delta)
    return slope * (residual - 0.5 * slope), residual


@op
def kldiv_loss(
    x: Tensor, label: Tensor, reduction: Literal["none", "batchmean", "mean", "sum"] = "mean", log_target: bool = False
) -> Tensor:
    """`p * (log(p) - x)`, and 0 where `p` is not positive. `p` is `label`, or if `log_target` its exponential."""
    require_shape(label, x.shape)
    absent = label == -math.inf if log_target else label <= 0
    x = where(absent, 0, x)
    label = where(absent, 1, label)
    if log_target:
        out = where(absent, 0, exp(label) * (label - x))
    else:
        out = where(absent, 0, label * (log(label) - x))
    if reduction == "batchmean" and x.ndim:
        return out.sum() / x.shape[0]
    if reduction == "none":
        return out
    if reduction == "mean":
        return out.mean()
    return out.sum()


@op(ReturnsStatistics, results=["out", "total_weight"])
def nll_loss(
    input: Tensor,
    label: Indices,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: Literal["none", "mean", "sum"] = "mean",
) -> tuple[Tensor, Tensor]:
    """Minus the element of `input` on axis 1 that `label` names, times that class's weight; and the weights' sum.

    The mean divides by that sum, unless it is 0.
    """
    require_float(input)
    need(input.ndim >= 2, "it needs a class axis")
    shape = require_shape(label, replaced(input.shape, 1))
    ignored = label == ignore_index
    classes = from_front_only(where(ignored, 0, label))
    out = -take_along_axis(input, classes.reshape(replaced(input.shape, 1, 1)), 1).reshape(shape)
    weights = (~ignored).astype(input.dtype)
    if weight is not None:
        require_shape(weight, [input.shape[1]])
        weights = where(ignored, 0, index_select(weight, classes.reshape([label.size])).reshape(shape))
        out = _weighted(weights, out)
    out = where(ignored, 0, out)
    total = weights.sum()
    if reduction == "mean":
        return out.sum() / where(total == 0, 1, total), total
    if reduction == "sum":
        return out.sum(), total
    return out, total


@op
def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """The binary cross-entropy of probabilities, with `epsilon` added inside each logarithm."""
    require_shape(label, input.shape)
    return (label - 1) * log(1 - input + epsilon) - label * log(input + epsilon)


@op
def label_smooth(label: Tensor, prior_dist: Tensor | None = None, epsilon: float = 0.0) -> Tensor:
    """`label` mixed with a share `epsilon` of a distribution over its last axis, by default the uniform one."""
    require_float(label)
    need(label.ndim, "it needs a class axis")
    classes = label.shape[-1]
    if prior_dist is not None:
        return (1 - epsilon) * label + epsilon * prior_dist.reshape([classes])
    return (1 - epsilon) * label + epsilon / clip(scalar(0, label.dtype) + classes, 1)


def _weighted(weight: Tensor, loss: Tensor) -> Tensor:
    """`weight * loss`, which is 0 at a weight of 0 even if the loss is infinite."""
    return weight * where((weight == 0) & (loss == math.inf), 0, loss)


@op
def hinge_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """`relu(1 - logits * (2 * labels - 1))`."""
    require_shape(labels, logits.shape)
    return relu(1 - logits * (2 * labels - 1))


@op
def identity_loss(x: Tensor, reduction: Literal[0, 1, 2] = 1) -> Tensor:
    """The sum of `x` for 0, its mean for 1, and `x` itself for 2."""
    if reduction == 2:
        return x
    if reduction == 1:
        return x.mean()
    return x.sum()


@op(results=["softmax", "out"])
def margin_cross_entropy(
    logits: Tensor,
    label: Indices,
    return_softmax: bool = False,
    ring_id: int = 0,
    rank: Literal[0] = 0,
    nranks: Literal[1] = 1,
    margin1: float = 1.0,
    margin2: float = 0.5,
    margin3: float = 0.0,
    scale: float = 64.0,
) -> tuple[Tensor, Tensor]:
    """ArcFace: the cross-entropy of scaled cosines, with `cos(margin1 * angle + margin2) - margin3` for the label's."""
    require_rank(logits, 2)
    classes = from_front_only(label).reshape([logits.shape[0], 1])
    own = take_along_axis(logits, classes, 1)
    if (margin1, margin2) != (1, 0):
        own = cos(margin1 * acos(own) + margin2)
    return cross_entropy_with_softmax(put_along_axis(logits, classes, own - margin3, 1) * scale, classes)
