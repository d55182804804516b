"""One step of each of Paddle's optimizers. Each gives the new weight and state: `X_out` is the new `X`.

A weight in half precision is stepped in float32, from `master_param` if that is given.
"""

from collections.abc import Callable
from typing import Literal

from ..core.op import Op, op
from ..core.params import Mask, Scalar
from ..core.tensor import Tensor
from ..core.traits import NoGradient, ReturnsStatistics
from .arithmetic import maximum
from .constraints import require_float, require_shape
from .logic import where
from .reduction import frobenius_norm
from .sources import scalar
from .unary import sqrt

Results = tuple[Tensor, ...]


def _optimizer(*state: str) -> Callable[[Callable[..., Results]], Op[Results]]:
    return op(NoGradient, ReturnsStatistics, results=[f"{name}_out" for name in ("param", *state, "master_param")])


def _start(param: Tensor, master: Tensor | None, grad: Tensor, learning_rate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The weight, its gradient and the rate, in the dtype to work in."""
    require_float(param)
    require_shape(grad, param.shape)
    weight = param if master is None else master
    return weight, grad.astype(weight.dtype), scalar(learning_rate, weight.dtype)


def _finish(weight: Tensor, *state: Tensor) -> Results:
    return weight, *state, weight


def _average(old: Tensor, new: Tensor, decay: float | Tensor) -> Tensor:
    return decay * old + (1 - decay) * new


def _unless(skip: Tensor | None, olds: Results, news: Results) -> Results:
    if skip is None:
        return news
    return tuple(where(skip.reshape([]), old, new) for old, new in zip(olds, news, strict=True))


@op
def clip_by_norm(x: Tensor, max_norm: float) -> Tensor:
    """`x`, scaled down so that its Euclidean norm is at most `max_norm`."""
    norm = frobenius_norm(x)
    return x * where(norm > max_norm, max_norm / where(norm > max_norm, norm, 1), 1)


@_optimizer()
def sgd(
    param: Tensor,
    learning_rate: Tensor,
    grad: Tensor,
    master_param: Tensor | None = None,
    multi_precision: bool = False,
) -> Results:
    """`param - learning_rate * grad`."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    return _finish(weight - rate * g)


@_optimizer("velocity")
def momentum(
    param: Tensor,
    grad: Tensor,
    velocity: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None = None,
    mu: float = 0.9,
    use_nesterov: bool = False,
    regularization_method: Literal["", "l2_decay"] = "",
    regularization_coeff: float = 0.0,
    multi_precision: bool = False,
    rescale_grad: float = 1.0,
) -> Results:
    """A step along `velocity`, which is a decaying sum of the gradients."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    g = g * rescale_grad
    if regularization_method:
        g = g + regularization_coeff * weight
    velocity = mu * velocity + g
    if use_nesterov:
        return _finish(weight - rate * (g + mu * velocity), velocity)
    return _finish(weight - rate * velocity, velocity)


@_optimizer("moment1", "moment2", "moment2_max", "beta1_pow", "beta2_pow")
def adamw(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Mask | None = None,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    lr_ratio: float = 1.0,
    coeff: float = 0.01,
    with_decay: bool = False,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Results:
    """`adam`, after the weight has shrunk by the share `learning_rate * coeff`."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    peak = moment2 if moment2_max is None else moment2_max
    before = _finish(weight, moment1, moment2, peak, beta1_pow, beta2_pow)
    decay1 = scalar(beta1, g.dtype)
    decay2 = scalar(beta2, g.dtype)
    rate = rate * lr_ratio
    if with_decay:
        weight = weight * (1 - rate * coeff)
    moment1 = _average(moment1, g, decay1)
    moment2 = _average(moment2, g * g, decay2)
    peak = maximum(peak, moment2) if amsgrad else moment2
    deviation = sqrt(peak) / sqrt(1 - scalar(beta2_pow, g.dtype)) + scalar(epsilon, g.dtype)
    weight = weight - rate / (1 - scalar(beta1_pow, g.dtype)) * moment1 / deviation
    if not use_global_beta_pow:
        beta1_pow = beta1_pow * decay1
        beta2_pow = beta2_pow * decay2
    return _unless(skip_update, before, _finish(weight, moment1, moment2, peak, beta1_pow, beta2_pow))


@_optimizer("moment1", "moment2", "moment2_max", "beta1_pow", "beta2_pow")
def adam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    moment2_max: Tensor | None,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Mask | None = None,
    beta1: Scalar = 0.9,
    beta2: Scalar = 0.999,
    epsilon: Scalar = 1e-8,
    multi_precision: bool = False,
    use_global_beta_pow: bool = False,
    amsgrad: bool = False,
) -> Results:
    """A step along the mean gradient, over its root mean square; with `amsgrad`, over the largest so far."""
    state = (moment1, moment2, moment2_max, beta1_pow, beta2_pow, master_param, skip_update)
    options = {"use_global_beta_pow": use_global_beta_pow, "amsgrad": amsgrad}
    return adamw(param, grad, learning_rate, *state, beta1, beta2, epsilon, **options)


@_optimizer("moment")
def adagrad(
    param: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None = None,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> Results:
    """A step along the gradient, over the root of the sum of all squared gradients."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    moment = moment + g * g
    return _finish(weight - rate * g / (sqrt(moment) + epsilon), moment)


@_optimizer("avg_squared_grad", "avg_squared_update")
def adadelta(
    param: Tensor,
    grad: Tensor,
    avg_squared_grad: Tensor,
    avg_squared_update: Tensor,
    learning_rate: Tensor,
    master_param: Tensor | None = None,
    rho: float = 0.95,
    epsilon: float = 1e-6,
    multi_precision: bool = False,
) -> Results:
    """A step along the gradient, scaled by the ratio of recent steps to recent gradients."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    avg_squared_grad = _average(avg_squared_grad, g * g, rho)
    update = sqrt((avg_squared_update + epsilon) / (avg_squared_grad + epsilon)) * g
    return _finish(weight - rate * update, avg_squared_grad, _average(avg_squared_update, update * update, rho))


@_optimizer("moment", "inf_norm")
def adamax(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment: Tensor,
    inf_norm: Tensor,
    beta1_pow: Tensor,
    master_param: Tensor | None = None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    multi_precision: bool = False,
) -> Results:
    """`adam`, with a decaying maximum in place of the root mean square."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    moment = _average(moment, g, beta1)
    inf_norm = maximum(abs(g), beta2 * inf_norm + epsilon)
    return _finish(weight - rate / (1 - scalar(beta1_pow, g.dtype)) * moment / inf_norm, moment, inf_norm)


@_optimizer("moment", "mean_square", "mean_grad")
def rmsprop(
    param: Tensor,
    mean_square: Tensor,
    grad: Tensor,
    moment: Tensor,
    learning_rate: Tensor,
    mean_grad: Tensor,
    master_param: Tensor | None = None,
    epsilon: float = 1e-10,
    decay: float = 0.9,
    momentum: float = 0.0,
    centered: bool = False,
    multi_precision: bool = False,
) -> Results:
    """A step along the gradient, over its root mean square, or if `centered` its standard deviation."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    spread = mean_square = _average(mean_square, g * g, decay)
    if centered:
        mean_grad = _average(mean_grad, g, decay)
        spread = mean_square - mean_grad * mean_grad
    moment = momentum * moment + rate * g / sqrt(spread + epsilon)
    return _finish(weight - moment, moment, mean_square, mean_grad)


@_optimizer("moment1", "moment2", "beta1_pow", "beta2_pow")
def lamb(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    master_param: Tensor | None = None,
    skip_update: Mask | None = None,
    weight_decay: float = 0.01,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-6,
    always_adapt: bool = False,
    multi_precision: bool = False,
) -> Results:
    """The step of `adamw`, scaled to the norm of the weight."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    before = _finish(weight, moment1, moment2, beta1_pow, beta2_pow)
    moment1 = _average(moment1, g, beta1)
    moment2 = _average(moment2, g * g, beta2)
    mean = moment1 / (1 - scalar(beta1_pow, g.dtype))
    square = moment2 / (1 - scalar(beta2_pow, g.dtype))
    step = mean / (sqrt(square) + epsilon) + weight_decay * weight
    if weight_decay > 0 or always_adapt:
        weight_norm = frobenius_norm(weight)
        step_norm = frobenius_norm(step)
        step = step * where((weight_norm > 0) & (step_norm > 0), weight_norm / step_norm, 1)
    after = _finish(weight - rate * step, moment1, moment2, beta1_pow * beta1, beta2_pow * beta2)
    return _unless(skip_update, before, after)


@_optimizer("momentum_decay_pow", "beta2_pow", "mu_product", "moment1", "moment2")
def nadam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    momentum_decay_pow: Tensor,
    beta2_pow: Tensor,
    mu_product: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor | None = None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    momentum_decay: float = 0.004,
    multi_precision: bool = False,
) -> Results:
    """`adam` with Nesterov's momentum, which warms up as `momentum_decay_pow` falls by 4% a step."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    momentum_decay_pow = momentum_decay_pow * 0.96
    beta2_pow = beta2_pow * beta2
    mu, next_mu = (beta1 * (1 - 0.5 * x**momentum_decay) for x in (momentum_decay_pow, momentum_decay_pow * 0.96))
    moment1 = _average(moment1, g, beta1)
    moment2 = _average(moment2, g * g, beta2)
    mu_product = mu_product * mu
    mean = next_mu * moment1 / (1 - mu_product * next_mu) + (1 - mu) * g / (1 - mu_product)
    weight = weight - rate * mean / (sqrt(moment2 / (1 - beta2_pow)) + epsilon)
    return _finish(weight, momentum_decay_pow, beta2_pow, mu_product, moment1, moment2)


@_optimizer("beta1_pow", "beta2_pow", "rho", "moment1", "moment2")
def radam(
    param: Tensor,
    grad: Tensor,
    learning_rate: Tensor,
    beta1_pow: Tensor,
    beta2_pow: Tensor,
    rho: Tensor,
    moment1: Tensor,
    moment2: Tensor,
    master_param: Tensor | None = None,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    multi_precision: bool = False,
) -> Results:
    """`adam`, which uses the mean square only once that has seen enough gradients, and then damps it."""
    weight, g, rate = _start(param, master_param, grad, learning_rate)
    beta1_pow = beta1_pow * beta1
    beta2_pow = beta2_pow * beta2
    rho = (rho * (beta2 - beta2_pow) + beta2_pow) / (1 - beta2_pow)
    moment1 = _average(moment1, g, beta1)
    moment2 = _average(moment2, g * g, beta2)
    limit = 2 / (1 - beta2) - 1
    seen = limit - 2 * rho
    damping = sqrt((seen - 4) * (seen - 2) * limit / ((limit - 4) * (limit - 2) * seen))
    scale = where(seen > 5, damping * sqrt(1 - beta2_pow) / (sqrt(moment2) + epsilon), 1)
    weight = weight - rate * moment1 / (1 - beta1_pow) * scale
    return _finish(weight, beta1_pow, beta2_pow, rho, moment1, moment2)
