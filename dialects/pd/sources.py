"""Ops that make tensors from attributes and shapes, and those that pass a tensor on."""

import math
from typing import Any

import numpy as np

from ..context import Typed, current
from ..dims import Dim, largest, smallest
from ..dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT64, DType
from ..errors import need
from ..params import Ints, Number, Numbers, Reference, Scalar, Size, Sizes
from ..schema import op, primitive
from ..tensor import Tensor, as_objects
from .constraints import following
from .movement import expand


def _as_element(value: float, dtype: DType) -> float:
    if dtype in FLOATS or dtype == BOOL:
        return float(value) if dtype in FLOATS else bool(value)
    if value == 2.0**63:  # Paddle saves the largest int64 as a double
        return 2**63 - 1
    need(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max, f"{value} is not a value of {dtype}")
    return int(value)


@primitive(grad=None)
def full(shape: Sizes, value: Number, dtype: DType = FLOAT32) -> Any:
    """A tensor of `shape` whose every element is `value`, rounded to `dtype`."""
    if type(element := _as_element(value, dtype)) is not type(value):
        return full(shape, element, dtype)
    return following(current().facts.sizes(shape), dtype, lambda: np.full(shape, value, object))  # pyright: ignore


@primitive(grad=None)
def assign_value(shape: Ints, dtype: DType, values: Numbers) -> Any:
    """A constant. `values` holds its elements in row-major order."""
    need(
        math.prod(current().facts.sizes(shape)) == len(values),
        f"{len(values)} values do not fill the shape {list(shape)}",
    )
    elements = [_as_element(value, dtype) for value in values]
    if list(map(type, elements)) != list(map(type, values)):
        return assign_value(shape, dtype, elements)
    return following(shape, dtype, lambda: values)


@primitive(grad=None)
def shape(input: Tensor) -> Any:
    """The sizes of `input`, as an int64 vector. It reads no element."""
    return Typed((input.ndim,), INT64, as_objects(input.shape, (input.ndim,)))


@primitive(grad=None)
def arange(start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: DType = INT64) -> Any:
    """`start`, `start + step` and so on, up to but not including `end`.

    Core form: `start` is 0, `step` is 1, and `end` and the result are int64. An `end` below 0 gives no elements.
    """
    if end is None:
        return arange(0, start, step, dtype)
    bounds = [_whole(bound) for bound in (start, end, step)]
    need(bounds[2] != 0, "the step must not be 0")
    if dtype == INT64 and (repr(start), repr(step)) == ("0", "1") and getattr(end, "dtype", type(end)) in (INT64, int):
        count = bounds[1] if current().facts.at_most(0, bounds[1]) else largest(bounds[1], 0)
        return following((count,), INT64, lambda: range(count))  # pyright: ignore[reportArgumentType]
    if None not in bounds:
        count, work = -((bounds[0] - bounds[1]) // bounds[2]), INT64
    elif isinstance(start, Tensor) or isinstance(end, Tensor) or isinstance(step, Tensor):
        steps = (scalar(end, FLOAT64) - scalar(start, FLOAT64)) / scalar(step, FLOAT64)
        count, work = (-(-steps // 1)).astype(INT64), FLOAT64
    else:
        count, work = math.ceil((end - start) / step), FLOAT64
    return (arange(0, count).astype(work) * scalar(step, work) + scalar(start, work)).astype(dtype)


def _whole(bound: Scalar) -> Any:
    if isinstance(bound, Tensor):
        return None if bound.dtype in FLOATS else current().elements(bound)[0]
    return int(bound) if bound % 1 == 0 else None


@primitive(grad="shape(x)", elementwise=True)
def cast(x: Tensor, dtype: DType) -> Any:
    """`x` as `dtype`. Floats round to the nearest float, truncate to integers, and are true unless they are 0."""
    return following(x.shape, dtype, lambda sizes: sizes, x)


@primitive(grad=None, elementwise=True)
def share_data(x: Tensor) -> Any:
    """`x` itself. No gradient passes through, which matters only to a later `vjp`; this is Paddle's `detach`."""
    return Typed(x.shape, x.dtype, x.elements)


@op(grad="", widens=False)
def assign(x: Tensor) -> Tensor:
    """A copy of `x`."""
    return x


@op(grad=None)
def shape64(input: Tensor) -> Tensor:
    """The sizes of `input`."""
    return shape(input)


@op(grad=None)
def numel(x: Tensor) -> Tensor:
    """The number of elements of `x`."""
    return size_tensor(x.size)


@op(grad=None)
def full_int_array(value: Numbers, dtype: DType = INT64) -> Tensor:
    """A constant vector."""
    return assign_value([len(value)], dtype, value)


@op(widens=False)
def full_with_tensor(value: Scalar, shape: Sizes, dtype: DType = FLOAT32) -> Tensor:
    """`full` with a value that may be a tensor."""
    return expand(scalar(value, dtype), shape) if isinstance(value, Tensor) else full(shape, value, dtype)


@op(widens=False)
def full_like(x: Reference, value: Scalar, dtype: DType | None = None) -> Tensor:
    """`value` in the shape of `x`, and by default in its dtype."""
    return full_with_tensor(value, x.shape, x.dtype if dtype is None else dtype)


@op(grad=None)
def empty(shape: Sizes, dtype: DType = FLOAT32) -> Tensor:
    """Zeros, where Paddle leaves the elements undefined."""
    return full(shape, 0, dtype)


@op(grad=None)
def eye(num_rows: Size, num_columns: Size = -1, dtype: DType = FLOAT32) -> Tensor:
    """Ones on the diagonal. -1 columns means as many as there are rows."""
    if not current().facts.at_most(0, num_columns):
        num_columns += smallest(largest(-num_columns, 0), 1) * (num_rows + 1)
    return (positions(num_rows, 0, 2) == positions(num_columns)).astype(dtype)


@op(widens=False)
def linspace(start: Scalar, stop: Scalar, number: Size, dtype: DType = FLOAT32) -> Tensor:
    """`number` evenly spaced values from `start` to `stop`, both included."""
    from .logic import where  # which is written with the ops of this module

    first, last, steps = scalar(start, FLOAT64), scalar(stop, FLOAT64), largest(number - 1, 1)
    index, step = positions(number).astype(FLOAT64), (last - first) / steps
    return where(index * 2 <= steps, first + index * step, last + (index - steps) * step).astype(dtype)


def scalar(value: Scalar, dtype: DType) -> Tensor:
    """A `Scalar` parameter as a 0-d tensor."""
    if isinstance(value, Tensor):
        return (value.reshape([]) if value.ndim else value).astype(dtype)
    return full((), value, dtype)


def size_tensor(dim: Dim) -> Tensor:
    return current().sizes((dim,)).reshape([])


def zeros_like(x: Tensor) -> Tensor:
    return full(x.shape, 0, x.dtype)


def positions(count: Dim, axis: int = 0, rank: int = 1) -> Tensor:
    """0 to `count - 1`, laid along one of `rank` axes so that it broadcasts over the others."""
    (count,) = current().facts.sizes((count,))
    steps = arange(0, count)
    shape = (count, *[1] * (rank - axis - 1))
    return steps if steps.shape == shape else steps.reshape(shape)
