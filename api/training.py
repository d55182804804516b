"""`minimize`."""

from numbers import Real

from xdsl.dialects.func import FuncOp

from ..dialects.core.dtypes import Array
from ..dialects.errors import need
from ..lowering.transforms import minimize as minimizing
from ..lowering.transforms.optimizers import Optimizer
from .program import Program
from .transforms import Names, transformed, weight_names
from .weights import Schedule


def minimize(loss: Program, optimizer: Optimizer, wrt: Names | None = None, clip_norm: float | None = None) -> Program:
    """One step of training, as a program with the inputs and outputs of `loss`, and then its updates. See `step`.

    The first floating-point output is what is minimized. `wrt` names the weights to train, by default the trainable
    ones. With `clip_norm`, the gradients are scaled so that their joint norm is at most that. The optimizer's state
    and "learning_rate" are among the result's parameters.
    """
    kind = type(optimizer).__name__
    need(isinstance(optimizer, Optimizer), f"minimize takes pdx.SGD, pdx.Momentum or pdx.AdamW, not this {kind}")
    need(clip_norm is None or (isinstance(clip_norm, Real) and clip_norm > 0), "clip_norm must be a positive number")
    state: dict[str, Array] = {}

    def change(func: FuncOp) -> None:
        state.update(minimizing.minimize(func, optimizer, weight_names(loss, wrt), clip_norm))

    train = transformed(loss, change)
    train.parameters.update(state)
    if callable(optimizer.learning_rate):
        train.weights.schedule = Schedule(minimizing.LEARNING_RATE, optimizer.learning_rate)
    return train
