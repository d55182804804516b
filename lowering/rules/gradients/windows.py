from ....dialects import pd
from ....dialects.core.params import Ints, ShapeOf
from ....dialects.core.tensor import Tensor
from .registry import rule


@rule(pd.unfold.grad)
def unfold_grad(x: ShapeOf, g: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    return pd.fold(g, x[2:], kernel_sizes, strides, paddings, dilations)


@rule(pd.fold.grad)
def fold_grad(g: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    return pd.unfold(g, kernel_sizes, strides, paddings, dilations)
