"""Unsigned integers of 16 bits or more, which no `pd` tensor holds. ONNX shifts no others, so hashes are made of them.

Between the casts that make it and read it, such a value is the signed tensor that has the same bits.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import FLOAT64, FLOATS, INT64, DType
from ....dialects.core.params import lift
from ....dialects.core.tensor import Tensor
from ....dialects.errors import need
from .records import Node
from .registry import Value
from .tensors import UNSIGNED, dtype_of

# These give the same bits, whether or not the first bit is a sign.
_KEEP_TYPE = {"Add", "Sub", "Mul", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Where", "Identity"}
_KEEP_TYPE |= {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"}
_DROP_TYPE = {"Equal", "Shape", "Size"}


class Unsigned(Tensor):
    __slots__ = ("bits",)

    def __init__(self, bits: Tensor):
        super().__init__(bits.shape, np.dtype(f"uint{8 * bits.dtype.itemsize}"), bits.facts)
        self.bits = bits


def involves_unsigned(node: Node, inputs: Sequence[Value | None]) -> bool:
    dtypes = [value.dtype for value in inputs if value is not None]
    if node.op_type == "Cast":
        dtypes.append(_target(node))
    return not UNSIGNED.isdisjoint(dtypes)


def read_unsigned(
    node: Node, inputs: Sequence[Value | None], read: Callable[[Sequence[Value | None]], list[Value]]
) -> list[Value]:
    """The node's results. `read` gives them for other inputs."""
    bits = [value if value is None else _bits(value) for value in inputs]
    if node.op_type == "Cast":
        return [_cast(lift(bits[0]), inputs[0] is not None and inputs[0].dtype in UNSIGNED, _target(node))]
    if node.op_type == "BitShift" and node.attributes["direction"].value == "RIGHT":
        return [Unsigned(pd.bitwise_right_shift(*bits, is_arithmetic=False))]
    if node.op_type in _DROP_TYPE:
        return read(bits)
    need(node.op_type in (*_KEEP_TYPE, "BitShift"), "it is not supported for uint16, uint32 and uint64")
    return [Unsigned(lift(result)) for result in read(bits)]


def _target(node: Node) -> DType:
    return dtype_of(node.attributes["to"].proto.i)


def _signed(dtype: DType) -> DType:
    return np.dtype(f"int{8 * dtype.itemsize}")


def _bits(value: Value) -> Value:
    if isinstance(value, Unsigned):
        return value.bits
    if isinstance(value, np.ndarray) and value.dtype in UNSIGNED:
        return value.view(_signed(value.dtype))
    return value


def _cast(x: Tensor, is_unsigned: bool, dtype: DType) -> Tensor:
    if is_unsigned and x.dtype != INT64:
        x = x.astype(INT64) % 2 ** (8 * x.dtype.itemsize)
    elif is_unsigned and dtype in FLOATS:
        high = pd.bitwise_right_shift(x, 32, is_arithmetic=False)
        x = high.astype(FLOAT64) * 2**32 + (x % 2**32).astype(FLOAT64)
    if dtype not in UNSIGNED:
        return x.astype(dtype)
    if x.dtype in FLOATS:
        x = x.astype(FLOAT64)
        x = pd.where(x >= 2.0**63, x - 2.0**64, x)
    return Unsigned(x.astype(INT64).astype(_signed(dtype)))
