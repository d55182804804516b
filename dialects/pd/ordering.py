"""Ops that sort, or pick by order."""

from ..core.dtypes import INT64, DType
from ..core.grad_op import shape_of
from ..core.handler import ResultType
from ..core.op import op, primitive_of_several
from ..core.params import Axis, Size, wrap_axis
from ..core.tensor import Tensor
from ..core.traits import Exact, KeepsHalves, NoGradient
from .constraints import replaced, require_at_most
from .indexing import take_along_axis
from .logic import mirror, where
from .ranges import positions
from .reduction import max
from .slicing import narrow


@primitive_of_several(Exact, KeepsHalves, saves=["indices", shape_of("x")], results=["out", "indices"])
def argsort(
    x: Tensor, axis: Axis = -1, descending: bool = False, stable: bool = False, dtype: DType = INT64
) -> tuple[Tensor | ResultType, ...]:
    """`x` sorted along `axis`, and the indices that sort it, of `dtype`. Core form: int64.

    NaN is the largest value. Equal elements keep their order in both directions, whatever `stable` says.
    """
    if dtype != INT64:
        values, indices = argsort(x, axis, descending)
        return values, indices.astype(dtype)
    return ResultType(x.shape, x.dtype), ResultType(x.shape, INT64)


@op(KeepsHalves, saves=["x", "indices"], results=["out", "indices"])
def topk(x: Tensor, k: Size, axis: Axis = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, always sorted, and their indices. The first tied one wins."""
    require_at_most(0, k)
    indices = narrow(argsort(x, axis, largest)[1], axis, 0, k)
    return take_along_axis(x, indices, axis), indices


@op(KeepsHalves, saves=["x", "indices"], results=["out", "indices"])
def kthvalue(x: Tensor, k: int = 1, axis: Axis = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The `k`-th smallest element along `axis`, counting from 1, and its index."""
    indices = narrow(argsort(x, axis)[1], axis, k - 1, 1)
    shape = indices.shape if keepdim else replaced(x.shape, axis)
    return take_along_axis(x, indices, axis).reshape(shape), indices.reshape(shape)


def is_largest(x: Tensor, axis: int) -> Tensor:
    """Whether an element is the largest along an axis. If there are NaNs, those are."""
    return where(x == x, x == max(x, axis, keepdim=True), True)


@op(NoGradient)
def argmax(x: Tensor, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DType = INT64) -> Tensor:
    """The index of the first largest element, or of the first NaN, along an axis that is not empty."""
    if flatten or not x.ndim:
        index = argmax(x.reshape([-1]), 0, dtype=dtype)
        if keepdims:
            return index.reshape([1] * x.ndim)
        return index.reshape([])
    axis = wrap_axis(axis, x.ndim)
    size = x.shape[axis]
    require_at_most(1, size)
    is_top = is_largest(x, axis)
    return (size - max(where(is_top, size - positions(size, axis, x.ndim), 0), axis, keepdims)).astype(dtype)


@op(NoGradient)
def argmin(x: Tensor, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DType = INT64) -> Tensor:
    """As `argmax`, for the smallest element."""
    return argmax(mirror(x), axis, keepdims, flatten, dtype)
