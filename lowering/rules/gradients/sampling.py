from ....dialects import pd
from ....dialects.core.params import Scalar
from ....dialects.core.tensor import Tensor
from ....dialects.pd.sampling import dropped
from .registry import rule


@rule(pd.dropout.grad)
def dropout_grad(mask: Tensor, g: Tensor, p: Scalar, is_test: bool, mode: str) -> tuple[Tensor, None]:
    return dropped(g, mask.astype("bool"), p, is_test, mode), None
