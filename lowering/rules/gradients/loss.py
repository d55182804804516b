from ....dialects import pd
from ....dialects.core.tensor import Tensor
from ....dialects.pd.loss import bce_logs
from .registry import rule


@rule(pd.bce_loss.grad)
def bce_loss_grad(input: Tensor, label: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    slope = (input - label) / pd.where(input == 0, 1e-12, input) / pd.where(input == 1, 1e-12, 1 - input)
    log_yes, log_no = bce_logs(input)
    is_floored = (input > 0) & (log_yes <= -100)  # there the loss no longer changes with log(input)
    slope = pd.where(is_floored, (1 - label) / pd.where(is_floored, 1 - input, 1), slope)
    return g * slope, g * (log_no - log_yes)
