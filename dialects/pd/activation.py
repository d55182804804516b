"""Activation functions. Each body is written so that its own derivative has Paddle's value at the kinks."""

import math
from typing import Literal

from ..core.op import op
from ..core.tensor import Tensor
from .arithmetic import clip
from .constraints import require_float, require_shape
from .logic import where
from .slicing import split_with_num
from .trigonometry import tanh
from .unary import erf, exp, expm1, log, log1p, smooth_abs


@op(saves=["out"])
def relu(x: Tensor) -> Tensor:
    """`max(x, 0)`, with slope 0 at 0."""
    return where(x <= 0, 0, x)


@op(saves=["out"])
def relu6(x: Tensor) -> Tensor:
    """`x` held between 0 and 6, with slope 0 at both."""
    return hardtanh(x, 0, 6)


@op
def hardtanh(x: Tensor, t_min: float = -1.0, t_max: float = 1.0) -> Tensor:
    """`x` held between the bounds, with slope 0 at both."""
    return where(x <= t_min, t_min, where(x >= t_max, t_max, x))


@op(saves=["out"])
def hardsigmoid(x: Tensor, slope: float = 1 / 6, offset: float = 0.5) -> Tensor:
    """`slope * x + offset` held between 0 and 1, with slope 0 at both corners."""
    return hardtanh(x * slope + offset, 0, 1)


@op
def hardswish(x: Tensor) -> Tensor:
    """`x * relu6(x + 3) / 6`, with slope 0 at -3 and 1 at 3."""
    inner = hardtanh(x, -3, 3)
    return where(x >= 3, x, inner * (inner + 3) / 6)


@op
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x`, scaled by `negative_slope` below 0. The slope is 1 at 0."""
    return where(x < 0, x * negative_slope, x)


@op
def prelu(
    x: Tensor,
    alpha: Tensor,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    mode: Literal["all", "channel", "element"] = "all",
) -> Tensor:
    """`x`, scaled by `alpha` at 0 and below. There is one `alpha` in all, for each channel or for each element."""
    if mode == "element":
        slopes = alpha.reshape(x.shape[1:])
    elif mode == "channel" and data_format == "NHWC":
        slopes = alpha.reshape([x.shape[-1]])
    elif mode == "channel":
        slopes = alpha.reshape([x.shape[1], *[1] * (x.ndim - 2)])
    else:
        slopes = alpha.reshape([])
    return where(x > 0, x, where(x > 0, 0, x) * slopes)


@op(saves=["x", "out"])
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and otherwise `alpha * expm1(x)`."""
    return where(x > 0, x, alpha * expm1(where(x > 0, 0, x)))


@op
def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` above 0, and otherwise `alpha * expm1(x / alpha)`."""
    return where(x > 0, x, alpha * expm1(where(x > 0, 0, x) / alpha))


@op(saves=["out"])
def selu(x: Tensor, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return scale * elu(x, alpha)


@op
def hardshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """`x`, or 0 where its magnitude is below `threshold`."""
    return where(abs(x) < threshold, 0, x)


@op
def softshrink(x: Tensor, threshold: float = 0.5) -> Tensor:
    """`x` moved toward 0 by `threshold`, and no further than 0."""
    return where(abs(x) <= threshold, 0, where(x > 0, x - threshold, x + threshold))


@op
def tanh_shrink(x: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    # Near 0 the difference cancels. There `tanh(x)` is `x / (1 + rest)`, by Lambert's continued fraction.
    near = abs(x) < 0.25
    small = where(near, x, 0)
    rest = square = small * small
    for odd in (13, 11, 9, 7, 5, 3):
        rest = square / (odd + rest)
    return where(near, small * rest / (1 + rest), x - tanh(x))


@op
def thresholded_relu(x: Tensor, threshold: float = 1.0, value: float = 0.0) -> Tensor:
    """`x` above `threshold`, and otherwise `value`."""
    return where(x <= threshold, value, x)


@op(saves=["out"])
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    small = exp(-smooth_abs(x))
    return where(x > 0, 1, small) / (1 + small)


@op
def logsigmoid(x: Tensor) -> Tensor:
    """`log(sigmoid(x))`."""
    return -log1p_exp(-x)


@op
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` exceeds `threshold`."""
    return where(x * beta > threshold, x, log1p_exp(x * beta) / beta)


@op
def softsign(x: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    # Far from 0 the quotient rule would cancel, so there it is 1 less a remainder.
    held = hardtanh(x)
    part = held / (1 + abs(x))
    return where(abs(x) < 1, part, held - part)


@op(saves=["x", "out"])
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return x * sigmoid(x)


@op
def swish(x: Tensor) -> Tensor:
    """The same as `silu`."""
    return silu(x)


@op
def swiglu(x: Tensor, y: Tensor | None = None) -> Tensor:
    """`silu(x) * y`. Without `y`, they are the halves of the last axis of `x`."""
    if y is None:
        x, y = split_with_num(x, 2, -1)
    require_shape(y, x.shape)
    return silu(x) * y


@op
def mish(x: Tensor, threshold: float = 20.0) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x, 1, threshold))


@op
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`, or its approximation by tanh."""
    require_float(x)
    if not approximate:
        return x * normal_cdf(x)
    # tanh has reached 1 long before 20, and the cube of a larger number could overflow.
    z = clip(x, -20, 20)
    return x * (0.5 + 0.5 * tanh(z * (math.sqrt(2 / math.pi) * (1 + 0.044715 * z * z))))


def normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


def log1p_exp(x: Tensor) -> Tensor:
    return relu(x) + log1p(exp(-smooth_abs(x)))


@op
def logit(x: Tensor, eps: float = 0.0) -> Tensor:
    """`log(x / (1 - x))`. A positive `eps` first clips `x` to `[eps, 1 - eps]`."""
    if eps:
        x = clip(x, eps, 1 - eps)
    return log(x) - log1p(-x)


@op
def soft_relu(x: Tensor, threshold: float = 40.0) -> Tensor:
    """`log(1 + exp(x))`, of `x` held within the threshold."""
    return log1p_exp(hardtanh(x, -threshold, threshold))
