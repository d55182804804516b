"""Reductions, running totals and orderings."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from .....dialects import pd
from .....dialects.core.dtypes import BOOL, FLOAT64, FLOATS, widened
from .....dialects.core.params import wrap_axis
from .....dialects.core.tensor import Tensor
from .....dialects.pd.ranges import positions
from ..registry import Setting, reads
from ..settings import along_axes, axes_in, dims_in, sizes_tensor
from .movement import squeeze

Reduction: TypeAlias = Callable[[Tensor, Sequence[int], bool], Tensor]  # of a tensor, its axes and `keepdim`


def _sum(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    return pd.sum(x, axes, keepdim=keepdim)


def _product(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    out = pd.prod(x, axes, keepdim).astype(x.dtype)
    if x.elements is None or x.ndim != 1:
        return out
    return sizes_tensor([math.prod(x.elements.flat)], out)


def _max(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    if x.dtype == BOOL:
        return pd.any(x, axes, keepdim)
    return pd.max(x, axes, keepdim)


def _min(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
    if x.dtype == BOOL:
        return pd.all(x, axes, keepdim)
    return pd.min(x, axes, keepdim)


def _in_floats(function: Reduction) -> Reduction:
    def reduce(x: Tensor, axes: Sequence[int], keepdim: bool) -> Tensor:
        if x.dtype in FLOATS:
            return function(x, axes, keepdim)
        return function(x.astype(FLOAT64), axes, keepdim)

    return reduce


REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceProd": _product,
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceMean": _in_floats(pd.mean),
    "ReduceL2": _in_floats(pd.frobenius_norm),
    "ReduceLogSumExp": _in_floats(pd.logsumexp),
}


def _reader(function: Reduction) -> Callable[..., Tensor]:
    def read(x: Tensor, axes: Setting | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        if axes is None or axes.size == 0:
            if noop_with_empty_axes:
                return function(x[..., None], [-1], False).astype(x.dtype)
            return function(x, [], bool(keepdims)).astype(x.dtype)
        if not isinstance(axes, Tensor):
            return function(x, axes_in(axes, x.ndim), bool(keepdims)).astype(x.dtype)
        out = along_axes(x, axes, lambda x, axis: function(x, [axis], True).astype(x.dtype))
        if keepdims:
            return out
        return squeeze(out, axes)

    return read


for _op_type, _function in REDUCTIONS.items():
    reads(_op_type)(_reader(_function))


def _composed(before: Callable[[Tensor], Tensor], after: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    """A sum between two functions. The standard's own definitions of these need opset 18."""

    def read(x: Tensor, axes: Setting | None = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Tensor:
        total = _reader(_sum)(before(x), axes, keepdims=keepdims, noop_with_empty_axes=noop_with_empty_axes)
        return after(total).astype(x.dtype)

    return read


reads("ReduceL1")(_composed(pd.abs, Tensor.__pos__))
reads("ReduceSumSquare")(_composed(pd.square, Tensor.__pos__))
reads("ReduceLogSum")(_composed(Tensor.__pos__, pd.log))


def _running(function: Callable[[Tensor, int], Tensor], x: Tensor, axis: Setting) -> Tensor:
    if isinstance(axis, Tensor):
        return along_axes(x, axis, lambda x, axis: function(x, axis).astype(x.dtype))
    return function(x, axis.item()).astype(x.dtype)


@reads("CumSum")
def cumsum(x: Tensor, axis: Setting, *, exclusive: int, reverse: int) -> Tensor:
    return _running(lambda x, axis: pd.cumsum(x, axis, False, bool(exclusive), bool(reverse)), x, axis)


@reads("CumProd")
def cumprod(x: Tensor, axis: Setting, *, exclusive: int, reverse: int) -> Tensor:
    return _running(lambda x, axis: pd.cumprod(x, axis, bool(exclusive), bool(reverse)), x, axis)


@reads("LogCumSumExp")
def logcumsumexp(x: Tensor, *, axis: int) -> Tensor:
    return pd.logcumsumexp(x, axis)


def _index_reader(find: Callable[[Tensor, int, bool], Tensor]) -> Callable[..., Tensor]:
    def read(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return find(x, axis, bool(keepdims))
        return x.shape[axis] - 1 - find(pd.flip(x, axis), axis, bool(keepdims))

    return read


reads("ArgMax")(_index_reader(pd.argmax))
reads("ArgMin")(_index_reader(pd.argmin))


@reads("TopK")
def topk(x: Tensor, k: Setting, *, axis: int, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return pd.topk(x, dims_in(k), axis, bool(largest))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return (pd.argmax(x, axis, True) == positions(x.shape[axis], axis, x.ndim)).astype(x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """A probability near 1 would lose its logarithm to rounding, so that is taken from the others instead."""
    out = pd.log_softmax(x.astype(widened(x.dtype)), axis)
    is_likely = out > math.log(0.75)
    others = pd.where(is_likely, 0, pd.exp(out)).sum(axis, keepdim=True)
    return pd.where(is_likely, pd.log1p(-pd.minimum(others, 0.5)), out).astype(x.dtype)


def _normalizing_reader(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def read(x: Tensor, *, axis: int, opset: int) -> Tensor:
        """Before opset 13, all the axes from `axis` on count as one."""
        axis = wrap_axis(axis, x.ndim)
        if opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        return function(pd.flatten(x, axis), axis).reshape(x.shape)

    return read


reads("Softmax")(_normalizing_reader(pd.softmax))
reads("LogSoftmax")(_normalizing_reader(_log_softmax))
reads("Hardmax")(_normalizing_reader(_hardmax))
