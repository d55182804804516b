"""The optimizers that `minimize` takes. Each has the arguments and the arithmetic of Paddle's class of its name."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Protocol

from ...dialects import pd
from ...dialects.core.tensor import Tensor
from ...dialects.errors import need
from ...dialects.shapes.dims import Shape


class State(Protocol):
    """The optimizer's buffers for one weight. One that is `shared` serves all weights of that dtype."""

    def read(self, name: str, shape: Shape, initial: float = 0.0, *, shared: bool = False) -> Tensor: ...

    def write(self, old: Tensor, new: Tensor) -> None: ...


@dataclass(frozen=True)
class Optimizer(ABC):
    """`learning_rate` is a number, or a function that gives the present one, such as a Paddle `LRScheduler`."""

    learning_rate: float | Callable[[], float] = 0.001

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            may_be_function = field.name in ("learning_rate", "apply_decay_param_fun")
            if not (may_be_function and callable(value)) and not (value is None and field.default is None):
                is_number = isinstance(value, Real) and 0 <= float(value) < float("inf")
                need(is_number, f"{field.name} must be a number that is not negative, and not {value!r:.40}")

    @abstractmethod
    def step(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor, state: State) -> Tensor:
        """Return the new weight, and write the new state."""


@dataclass(frozen=True)
class SGD(Optimizer):
    """A step along the gradient, to which `weight_decay` times the weight is added."""

    _: KW_ONLY
    weight_decay: float | None = None

    def step(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor, state: State) -> Tensor:
        if self.weight_decay:
            gradient = gradient + self.weight_decay * weight
        return pd.sgd(weight, rate, gradient)[0]


@dataclass(frozen=True)
class Momentum(Optimizer):
    """A step along a decaying sum of the gradients."""

    momentum: float = 0.9
    _: KW_ONLY
    use_nesterov: bool = False
    weight_decay: float | None = None
    rescale_grad: float = 1.0

    def step(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor, state: State) -> Tensor:
        velocity = state.read("velocity", weight.shape)
        weight, new_velocity, _ = pd.momentum(
            weight,
            gradient,
            velocity,
            rate,
            mu=self.momentum,
            use_nesterov=bool(self.use_nesterov),
            regularization_method="l2_decay" if self.weight_decay else "",
            regularization_coeff=self.weight_decay or 0.0,
            rescale_grad=self.rescale_grad,
        )
        state.write(velocity, new_velocity)
        return weight


@dataclass(frozen=True)
class AdamW(Optimizer):
    """Adam with decoupled weight decay, which spares the weights for whose names `apply_decay_param_fun` is false."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    _: KW_ONLY
    weight_decay: float = 0.01
    apply_decay_param_fun: Callable[[str], bool] | None = None
    amsgrad: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        need(self.beta1 < 1 and self.beta2 < 1, "beta1 and beta2 must be less than 1")

    def step(self, name: str, weight: Tensor, gradient: Tensor, rate: Tensor, state: State) -> Tensor:
        old = [
            state.read("moment1", weight.shape),
            state.read("moment2", weight.shape),
            state.read("moment2_max", weight.shape) if self.amsgrad else None,
            state.read("beta1_pow", (), self.beta1, shared=True),
            state.read("beta2_pow", (), self.beta2, shared=True),
        ]
        decays = self.apply_decay_param_fun is None or self.apply_decay_param_fun(name)
        weight, *new, _ = pd.adamw(
            weight,
            gradient,
            rate,
            *old,
            beta1=self.beta1,
            beta2=self.beta2,
            epsilon=self.epsilon,
            coeff=self.weight_decay,
            with_decay=bool(decays and self.weight_decay),
            amsgrad=bool(self.amsgrad),
        )
        for before, after in zip(old, new, strict=True):
            if before is not None:
                state.write(before, after)
        return weight
