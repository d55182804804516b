"""Evenly spaced numbers."""

import math

import numpy as np

from ..core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType, widened
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Scalar, Size
from ..core.tensor import Tensor
from ..core.traits import Generates, KeepsHalves, NoGradient
from ..errors import need
from ..shapes.dims import Dim, largest, smallest
from .constraints import following
from .logic import where
from .sources import scalar


@primitive(Generates, NoGradient)
def arange(start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: DType = INT64) -> Tensor | ResultType:
    """`start`, `start + step` and so on, up to but not including `end`.

    Core form: `start` is 0, `step` is 1, and `end` and the result are int64. An `end` below 0 gives no elements.
    """
    if end is None:
        return arange(0, start, step, dtype)
    first, last, stride = (_whole(bound) for bound in (start, end, step))
    need(stride != 0, "the step must not be 0")
    is_core = (repr(start), repr(step)) == ("0", "1") and getattr(end, "dtype", type(end)) in (INT64, int)
    if is_core and dtype == INT64 and last is not None:
        count = last if current().facts.at_most(0, last) else largest(last, 0)
        return following((count,), INT64, lambda: range(count))  # pyright: ignore[reportArgumentType]
    counting = FLOAT32 if widened(dtype) == FLOAT32 else FLOAT64  # as in Paddle: 2.1 / 0.3 is 7 only in float32
    if first is not None and last is not None and stride is not None:
        count = -((first - last) // stride)
        work = INT64
    elif isinstance(start, Tensor) or isinstance(end, Tensor) or isinstance(step, Tensor):
        steps = (scalar(end, counting) - scalar(start, counting)) / scalar(step, counting)
        count = (-(-steps // 1)).astype(INT64)
        work = FLOAT64
    else:
        low, high, gap = np.array([start, end, step], counting)
        count = math.ceil((high - low) / gap)
        work = FLOAT64
    return (arange(0, count).astype(work) * scalar(step, work) + scalar(start, work)).astype(dtype)


def _whole(bound: Scalar) -> "Dim | None":
    if isinstance(bound, Tensor):
        if bound.dtype in FLOATS:
            return None
        return current().elements(bound)[0]
    if bound % 1 == 0:
        return int(bound)
    return None


@op(NoGradient)
def eye(num_rows: Size, num_columns: Size = -1, dtype: DType = FLOAT32) -> Tensor:
    """Ones on the diagonal. -1 columns means as many as there are rows."""
    if not current().facts.at_most(0, num_columns):
        num_columns += smallest(largest(-num_columns, 0), 1) * (num_rows + 1)
    return (positions(num_rows, 0, 2) == positions(num_columns)).astype(dtype)


@op(KeepsHalves)
def linspace(start: Scalar, stop: Scalar, number: Size, dtype: DType = FLOAT32) -> Tensor:
    """`number` evenly spaced values from `start` to `stop`, both included."""
    first = scalar(start, FLOAT64)
    last = scalar(stop, FLOAT64)
    steps = largest(number - 1, 1)
    index = positions(number).astype(FLOAT64)
    step = (last - first) / steps
    return where(index * 2 <= steps, first + index * step, last + (index - steps) * step).astype(dtype)


def positions(count: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0 to `count - 1`, laid along one of `rank` axes so that it broadcasts over the others."""
    (count,) = current().facts.sizes((count,))
    steps = arange(0, count)
    shape = (count, *[1] * (rank - axis - 1))
    if steps.shape == shape:
        return steps
    return steps.reshape(shape)
