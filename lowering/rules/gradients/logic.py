from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.where.grad)
def where_grad(condition: Tensor, g: Tensor) -> tuple[Tensor, Tensor]:
    return pd.where(condition, g, 0), pd.where(condition, 0, g)
