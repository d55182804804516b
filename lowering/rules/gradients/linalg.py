from math import prod

from ....dialects import pd
from ....dialects.core.tensor import Tensor
from .registry import rule


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape([prod(x.shape[:-1]), x.shape[-1]])


@rule(pd.matmul.grad)
def matmul_grad(x: Tensor, y: Tensor, g: Tensor, transpose_x: bool, transpose_y: bool) -> tuple[Tensor, Tensor]:
    if transpose_x:
        dx = pd.matmul(y, g, transpose_y, True)
    else:
        dx = pd.matmul(g, y, False, not transpose_y)
    if x.ndim > 2 and y.ndim == 2 and not transpose_x:
        # The batch shares one matrix, so it joins the rows, and the product does the summing.
        x = _as_matrix(x)
        g = _as_matrix(g)
    if transpose_y:
        dy = pd.matmul(g, x, True, transpose_x)
    else:
        dy = pd.matmul(x, g, not transpose_x, False)
    return dx, dy
