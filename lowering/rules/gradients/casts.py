from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.cast.grad)
def cast_grad(g: Tensor) -> Tensor:
    return g  # every gradient is cast to its operand's dtype
