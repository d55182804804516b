"""`matmul` becomes a product, unless its matrices are too small to repay packing."""

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOATS, INT64, DType, widened
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Shape
from .builder import Factors, GraphBuilder, lowers
from .nodes import Load, Node
from .products import multiply
from .reductions import reduce
from .views import View

MAX_TINY_SIDE = 4  # as of the matrices that turn and move points


@lowers(pd.matmul)
def _matmul(builder: GraphBuilder, out: Tensor, x: Node, y: Node, transpose_x: bool, transpose_y: bool) -> Node:
    dtype = widened(out.dtype) if out.dtype in FLOATS else INT64
    if out.dtype != BFLOAT16:  # which the kernels read as it is
        x = builder.cast(x, dtype)
        y = builder.cast(y, dtype)
    factors = Factors(x, y, transpose_x, transpose_y)
    if _is_batch_of_tiny(factors, out.shape):
        return builder.cast(_as_sum_of_terms(builder, factors, out.shape, dtype), out.dtype)
    # A batch axis that only y has joins the columns, so it goes beside them.
    x_batch = (1,) * (out.ndim - len(x.shape)) + x.shape[:-2]
    of_columns = [axis for axis, size in enumerate(x_batch) if size == 1]
    others = [axis for axis in range(out.ndim - 1) if axis not in of_columns]
    result = multiply(builder, factors, View.new(out.shape, dtype, (*others, *of_columns, out.ndim - 1)))
    builder.factors[result] = factors
    return builder.cast(result, out.dtype)


def _is_batch_of_tiny(factors: Factors, shape: Shape) -> bool:
    """Whether it is a batch of tiny matrices, or of vectors that meet in a dot product or a scaling.

    It is not if only one factor has some axis of the batch, since that axis would make a product's rows or columns.
    """
    x, y, transpose_x, _ = factors
    x_axes, y_axes = ({axis for axis in range(-len(each.shape), -2) if each.shape[axis] != 1} for each in (x, y))
    if not x_axes or x_axes != y_axes:
        return False
    depth = x.shape[-2] if transpose_x else x.shape[-1]
    sides = [*shape[-2:], depth]
    return sides.count(1) >= 2 or all(isinstance(side, int) and side <= MAX_TINY_SIDE for side in sides)


def _as_sum_of_terms(builder: GraphBuilder, factors: Factors, shape: Shape, dtype: DType) -> Node:
    """`(x[..., :, :, None] * y[..., None, :, :]).sum(-2)`, which a fused kernel computes."""
    x = builder.view(builder.cast(factors.x, dtype))
    y = builder.view(builder.cast(factors.y, dtype))
    if factors.transpose_x:
        x = x.mT
    if factors.transpose_y:
        y = y.mT
    left = builder.reshape(Load.of(x), (*x.shape, 1))
    right = builder.reshape(Load.of(y), (*y.shape[:-2], 1, *y.shape[-2:]))
    terms = builder.compute(pd.multiply, (*shape[:-1], x.shape[-1], shape[-1]), dtype, left, right)
    return builder.reshape(reduce(builder, pd.sum, terms, [len(shape) - 1]), shape)
