"""Finds the bfloat16 values behind a product's operands, so that the casts before it need no memory.

For `cast(cast(x, bfloat16), float32)`, the product reads a copy in bfloat16. If `x` is an argument, such as a weight,
it reads `x` itself, and rounds it as it packs it. Views are not disturbed: they move to a buffer of the same layout.
"""

from ...dialects import pd
from ...dialects.core.dtypes import BFLOAT16, FLOAT32, DType
from .builder import GraphBuilder
from .nodes import Compute, Load, Node, Store
from .views import Buffer, View


def in_bfloat16(builder: GraphBuilder, buffer: Buffer) -> Buffer | None:
    """A buffer of bfloat16 with the same values in the same places, if they are known to fit one."""
    if buffer.dtype == BFLOAT16:
        return buffer
    store = builder.copies.get(buffer)
    if buffer.dtype != FLOAT32 or not store or not (narrow := _cast_from(store, BFLOAT16)):
        return None
    if _lies_as(narrow, store.view):
        return builder.view(narrow).buffer
    key = narrow, store.view.strides
    if key not in builder.narrow_copies:
        view = store.view._replace(buffer=Buffer(BFLOAT16, buffer.size))
        builder.copies[view.buffer] = builder.add(Store(view.shape, BFLOAT16, [narrow], view))
        builder.narrow_copies[key] = view.buffer
    return builder.narrow_copies[key]


def narrowest(builder: GraphBuilder, view: View) -> View:
    return view._replace(buffer=in_bfloat16(builder, view.buffer) or view.buffer)


def before_rounding(builder: GraphBuilder, buffer: Buffer) -> Buffer:
    """The argument of which a buffer of bfloat16 is the rounded copy, or else that buffer."""
    store = builder.copies.get(buffer)
    wide = store and _cast_from(store, FLOAT32)
    if store and isinstance(wide, Load) and wide.view.buffer in builder.inputs and _lies_as(wide, store.view):
        return wide.view.buffer
    return buffer


def _cast_from(store: Store, dtype: DType) -> Node | None:
    """The value of that dtype whose cast is stored."""
    match store.operands:
        case [Compute(op=pd.cast, operands=[source])] if source.dtype == dtype:
            return source
    return None


def _lies_as(node: Node, view: View) -> bool:
    """Whether a value is in memory, in the places that `view` has in its own buffer."""
    if not isinstance(node, Load):
        return False
    own = node.view.broadcast(view.shape)
    strides_agree = all(size == 1 or a == b for size, a, b in zip(view.shape, own.strides, view.strides, strict=True))
    return strides_agree and own.offset == view.offset
