"""Loss functions."""

import math

from ..dtypes import FLOATS
from ..errors import need
from ..params import Axis
from ..schema import op
from ..tensor import Tensor
from .arithmetic import clip
from .constraints import replaced, require_shape
from .indexing import from_front_only, take_along_axis
from .logic import where
from .normalization import log_softmax
from .unary import exp, log, log1p


@op(results="softmax, out")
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
    scores = log_softmax(input, axis) if use_softmax else input
    probabilities = exp(scores) if use_softmax else input
    if soft_label:
        # A class with no weight adds nothing, even if its probability is 0.
        unused = (label == 0) & (scores == (-math.inf if use_softmax else 0))
        logs = where(unused, 0, scores) if use_softmax else log(where(unused, 1, scores))
        return probabilities, -(label * logs).sum(axis, keepdim=True)
    ignored = label == ignore_index
    if use_softmax:  # an ignored row has no gradient, even if all of it is -inf
        scores = log_softmax(where(ignored, 0, input), axis)
    picked = take_along_axis(scores, from_front_only(where(ignored, 0, label)), axis)
    return probabilities, where(ignored, 0, -(picked if use_softmax else log(where(ignored, 1, picked))))


def bce_logs(input: Tensor) -> tuple[Tensor, Tensor]:
    """`log(input)` and `log(1 - input)`, each no lower than Paddle's floor of -100."""
    return (
        where(input == 0, -100, clip(log(where(input == 0, 1, input)), -100)),
        where(input == 1, -100, log1p(-where(input == 1, 0, input))),
    )


@op
def bce_loss(input: Tensor, label: Tensor) -> Tensor:
    """The binary cross-entropy of probabilities. At 0 and 1 the slope is Paddle's `(input - label) * 1e12`."""
    require_shape(label, input.shape)
    log_yes, log_no = bce_logs(input)
    return (label - 1) * log_no - label * log_yes
