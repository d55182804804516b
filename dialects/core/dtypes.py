"""Element types. They are NumPy dtypes everywhere but in the IR."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeAlias, cast

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike
from xdsl.dialects import builtin
from xdsl.ir import Attribute

from ..errors import Error
from ..shapes.dims import Shape

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
DeclaredType: TypeAlias = tuple[tuple[int | None, ...], DType]  # a tensor type in the IR, with None for `?`

BOOL, INT32, INT64, FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("bool", "int32", "int64", "f2", "f4", "f8"))
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = frozenset({FLOAT16, BFLOAT16})
FLOATS = HALVES | {FLOAT32, FLOAT64}
# Added one by one, a longer float32 sum than this drifts, so it is done in float64.
MAX_PLAIN_SUM = 128

ELEMENT_TYPES: dict[DType, Attribute] = {
    BOOL: builtin.i1,
    np.dtype("int8"): builtin.i8,
    np.dtype("uint8"): builtin.IntegerType(8, builtin.Signedness.UNSIGNED),
    np.dtype("int16"): builtin.i16,
    INT32: builtin.i32,
    INT64: builtin.i64,
    FLOAT16: builtin.f16,
    BFLOAT16: builtin.bf16,
    FLOAT32: builtin.f32,
    FLOAT64: builtin.f64,
}
DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}


def as_dtype(name: object) -> DType:
    try:
        if name is not None and (dtype := np.dtype(cast(DTypeLike, name))) in ELEMENT_TYPES:
            return dtype
    except (TypeError, ValueError, SyntaxError):
        pass
    raise Error(f"the dtype {name} is not supported; the choices are {', '.join(map(str, ELEMENT_TYPES))}")


def widened(dtype: DType) -> DType:
    if dtype in HALVES:
        return FLOAT32
    return dtype


def lowest(dtype: DType) -> float:
    """The identity of a maximum."""
    if dtype in FLOATS:
        return -np.inf
    if dtype == BOOL:
        return False
    return int(np.iinfo(dtype).min)


@lru_cache(maxsize=4096)
def tensor_type(shape: Shape, dtype: DType) -> builtin.TensorType[Attribute]:
    sizes = [dim if isinstance(dim, int) else builtin.DYNAMIC_INDEX for dim in shape]
    if any(size >= 2**63 for size in sizes):
        raise Error(f"the shape {list(shape)} does not fit in 64 bits")
    return builtin.TensorType(ELEMENT_TYPES[dtype], sizes)


def read_type(type: Attribute) -> DeclaredType:
    if isinstance(type, builtin.TensorType) and isinstance(type.encoding, builtin.NoneAttr):
        sizes = tuple(None if size == builtin.DYNAMIC_INDEX else size for size in type.get_shape())
        dtype = DTYPES.get(type.element_type)
        if dtype is not None and all(size is None or size >= 0 for size in sizes):
            return sizes, dtype
    raise Error(f"{type} is not a tensor type that pd ops take")


def describe(shape: Iterable[object], dtype: DType) -> str:
    return f"{dtype}[{', '.join('?' if dim is None else str(dim) for dim in shape)}]"
