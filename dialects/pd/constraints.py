"""What op bodies use to state and check their constraints."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from ..core.dtypes import FLOAT32, FLOATS, DType
from ..core.handler import ResultType, current
from ..core.tensor import Tensor, as_objects
from ..errors import Error
from ..shapes.dims import Dim, Shape

OnSizes: TypeAlias = Callable[..., "Dim | None"]  # an op on known sizes; None if the result is not known


def require_equal(*dims: Dim) -> Dim:
    facts = current().facts
    for dim in dims[1:]:
        facts.require(dims[0], "==", dim)
    return facts.resolve(dims[0])


def require_at_most(dim: Dim, limit: Dim) -> None:
    if not current().facts.at_most(dim, limit):
        current().facts.require(dim, "<=", limit)


def require_rank(x: Tensor, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise Error(f"{x} must have rank {' or '.join(map(str, ranks))}")


def require_shape(x: Tensor, shape: Sequence[Dim]) -> Shape:
    require_rank(x, len(shape))
    return tuple(map(require_equal, x.shape, shape))


def require_stretches(source: Shape, target: Shape) -> None:
    """Require that `source` broadcasts to `target`."""
    if len(source) > len(target):
        raise Error(f"the shape {list(source)} does not broadcast to {list(target)}")
    for size, full_size in zip(reversed(source), reversed(target), strict=False):
        current().facts.stretch(size, full_size)


def require_float(x: Tensor) -> None:
    if x.dtype not in FLOATS:
        raise Error(f"it needs floating-point values, not {x.dtype}")


def common_dtype(*tensors: Tensor) -> DType:
    for tensor in tensors:
        if tensor.dtype != tensors[0].dtype:
            raise Error(f"the dtypes {tensors[0].dtype} and {tensor.dtype} differ")
    return tensors[0].dtype


def as_float(x: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        return x
    return x.astype(FLOAT32)


def broadcast_shape(first: Shape, *others: Shape) -> Shape:
    for other in others:
        if other and other != first:
            extra = len(other) - len(first)
            first = tuple(map(current().facts.broadcast, (1,) * extra + first, (1,) * -extra + other))
    return first


def replaced(shape: Sequence[Dim], axis: int, *dims: Dim) -> Shape:
    """`shape` with `dims`, or with nothing, in place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def following(shape: Shape, dtype: DType, function: Callable[..., object] | None, *operands: Tensor) -> ResultType:
    """A result type. If the operands hold known sizes, `function` computes on those as on NumPy arrays."""
    if not function or dtype.kind != "i":
        return ResultType(shape, dtype)
    elements = [operand.elements for operand in operands]
    if any(known is None for known in elements) or not Tensor(shape, dtype, current().facts).holds_sizes:
        return ResultType(shape, dtype)
    with np.errstate(all="ignore"):  # NumPy would report the flags that arithmetic on infinite bounds has left set
        dims = np.asarray(function(*elements), object).ravel()
    limits = np.iinfo(dtype)
    wraps = any(dim is None or (isinstance(dim, int) and not limits.min <= dim <= limits.max) for dim in dims)
    return ResultType(shape, dtype, None if wraps else as_objects(dims, shape))


def pointwise(x: Tensor, y: Tensor, on_sizes: OnSizes | None = None) -> ResultType:
    shape = broadcast_shape(x.shape, y.shape)
    dtype = common_dtype(x, y)
    if on_sizes and dtype.kind == "i":
        return following(shape, dtype, np.frompyfunc(on_sizes, 2, 1), x, y)
    return ResultType(shape, dtype)
