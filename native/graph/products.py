"""Products. A convolution arrives as `unfold` and `matmul`, and its product reads the windows where they lie."""

from dataclasses import replace

from . import casts, depthwise
from .builder import Factors, GraphBuilder
from .nodes import Load, Node, Product
from .operands import Operand
from .views import View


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
    product = Product(out.view.shape, out.view.buffer.dtype, [], x, y, out)
    if (narrow_x := _in_bfloat16(builder, x)) and (narrow_y := _in_bfloat16(builder, y)):
        product = replace(product, x=narrow_x, y=narrow_y, in_bfloat16=True)
    builder.add(product)


def _in_bfloat16(builder: GraphBuilder, operand: Operand) -> Operand | None:
    buffer = casts.in_bfloat16(builder, operand.view.buffer)
    if buffer is None:
        return None
    if operand.image is None:  # windows overlap, so they would be rounded many times
        buffer = casts.before_rounding(builder, buffer)
    return operand.in_buffer(buffer)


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
