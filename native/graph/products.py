"""Products. A convolution arrives as `unfold` and `matmul`, and its product reads the windows where they lie."""

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS, INT64, widened
from ...dialects.core.tensor import Tensor
from . import depthwise
from .builder import Factors, GraphBuilder, lowers
from .nodes import Load, Node, Product
from .operands import Operand
from .views import View


@lowers(pd.matmul)
def _matmul(builder: GraphBuilder, out: Tensor, x: Node, y: Node, transpose_x: bool, transpose_y: bool) -> Node:
    dtype = widened(out.dtype) if out.dtype in FLOATS else INT64
    factors = Factors(builder.cast(x, dtype), builder.cast(y, dtype), transpose_x, transpose_y)
    # A batch axis that only y has joins the columns, so it goes beside them.
    x_batch = (1,) * (out.ndim - len(x.shape)) + x.shape[:-2]
    of_columns = [axis for axis, size in enumerate(x_batch) if size == 1]
    others = [axis for axis in range(out.ndim - 1) if axis not in of_columns]
    result = multiply(builder, factors, View.new(out.shape, dtype, (*others, *of_columns, out.ndim - 1)))
    builder.factors[result] = factors
    return builder.cast(result, out.dtype)


def multiply(builder: GraphBuilder, factors: Factors, out: View) -> Node:
    """Writes the product to `out`, summed to its shape."""
    if not (depthwise.add_convolution(builder, factors, out) or depthwise.add_filter_gradient(builder, factors, out)):
        x = _operand(builder, factors.x)
        y = _operand(builder, factors.y)
        if factors.transpose_x:
            x = x.mT
        if factors.transpose_y:
            y = y.mT
        add_product(builder, x, y, Operand.of(out))
    return Load.of(out)


def add_product(builder: GraphBuilder, x: Operand, y: Operand, out: Operand) -> None:
    rank = max(len(x.ranks), len(y.ranks))
    x = x.with_rank(rank)
    y = y.with_rank(rank)
    out = out.with_rank(rank)
    builder.add(Product(out.view.shape, out.view.buffer.dtype, [], x, y, out))


def _operand(builder: GraphBuilder, node: Node) -> Operand:
    """A node as the operand of a product. Behind a reshape that would copy, it is read where it lay before."""
    if node in builder.before_reshape:
        original = builder.before_reshape[node]
        if original in builder.windows:
            whole = builder.windows[original].operand()
        elif builder.view(original).buffer is not builder.view(node).buffer:
            whole = Operand.of(builder.view(original))
        else:
            return Operand.of(builder.view(node))
        if grouped := whole.grouped(node.shape):
            return grouped
    return Operand.of(builder.view(node))
