"""Ops that sort, or pick by order."""

from typing import Any

from ..context import Typed
from ..dtypes import INT64, DType
from ..params import Axis, Size, wrap_axis
from ..schema import op, primitive
from ..tensor import Tensor
from .constraints import replaced, require_at_most
from .indexing import take_along_axis
from .logic import mirror, where
from .reduction import max
from .slicing import narrow
from .sources import positions


@primitive(grad="indices, shape(x)", results="out, indices", widens=False)
def argsort(x: Tensor, axis: Axis = -1, descending: bool = False, stable: bool = False) -> Any:
    """`x` sorted along `axis`, and the int64 indices that sort it.

    NaN is the largest value. Equal elements keep their order in both directions, whatever `stable` says.
    """
    return Typed(x.shape, x.dtype), Typed(x.shape, INT64)


@op(grad="x, indices", results="out, indices", widens=False)
def topk(x: Tensor, k: Size, axis: Axis = -1, largest: bool = True, sorted: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis`, always sorted, and their indices. The first tied one wins."""
    require_at_most(0, k)
    indices = narrow(argsort(x, axis, largest)[1], axis, 0, k)
    return take_along_axis(x, indices, axis), indices


@op(grad="x, indices", results="out, indices", widens=False)
def kthvalue(x: Tensor, k: int = 1, axis: Axis = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The `k`-th smallest element along `axis`, counting from 1, and its index."""
    indices = narrow(argsort(x, axis)[1], axis, k - 1, 1)
    shape = indices.shape if keepdim else replaced(x.shape, axis)
    return take_along_axis(x, indices, axis).reshape(shape), indices.reshape(shape)


@op(grad=None)
def argmax(x: Tensor, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DType = INT64) -> Tensor:
    """The index of the first largest element, or of the first NaN, along an axis that is not empty."""
    if flatten or not x.ndim:
        return argmax(x.reshape([-1]), 0, dtype=dtype).reshape([1] * x.ndim if keepdims else [])
    axis = wrap_axis(axis, x.ndim)
    size = x.shape[axis]
    require_at_most(1, size)
    is_top = where(x == x, x == max(x, axis, keepdim=True), True)
    return (size - max(where(is_top, size - positions(size, axis, x.ndim), 0), axis, keepdims)).astype(dtype)


@op(grad=None)
def argmin(x: Tensor, axis: int = -1, keepdims: bool = False, flatten: bool = False, dtype: DType = INT64) -> Tensor:
    """As `argmax`, for the smallest element."""
    return argmax(mirror(x), axis, keepdims, flatten, dtype)
