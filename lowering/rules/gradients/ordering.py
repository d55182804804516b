from ....dialects import pd
from ....dialects.core.params import Axis
from ....dialects.core.tape import zeros_like
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.argsort.grad)
def argsort_grad(indices: Tensor, g: Tensor, axis: Axis) -> Tensor:
    return pd.put_along_axis(zeros_like(g), indices, g, axis, reduce="add")
