"""Ops that make tensors from attributes and shapes."""

import math

import numpy as np

from ..core.dtypes import BOOL, FLOAT32, FLOATS, INT64, DType
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Ints, Number, Numbers, Reference, Scalar, Sizes, wrap_axis
from ..core.tensor import Tensor, as_objects
from ..core.traits import Constant, KeepsHalves, NoGradient, ReadsShapeOnly
from ..errors import Error, need
from ..shapes.dims import Dim
from .constraints import following, replaced
from .movement import expand


def _as_element(value: float, dtype: DType) -> float:
    if dtype in FLOATS:
        return float(value)
    if dtype == BOOL:
        return bool(value)
    if value == 2.0**63:  # Paddle saves the largest int64 as a double
        return 2**63 - 1
    limits = np.iinfo(dtype)
    if not limits.min <= value <= limits.max:
        raise Error(f"{value} is not a value of {dtype}")
    return int(value)


@primitive(Constant, NoGradient)
def full(shape: Sizes, value: Number, dtype: DType = FLOAT32) -> Tensor | ResultType:
    """A tensor of `shape` whose every element is `value`, rounded to `dtype`."""
    if type(element := _as_element(value, dtype)) is not type(value):
        return full(shape, element, dtype)
    if dtype == BOOL and shape in ((), (1,)):  # it may decide a branch
        return ResultType(shape, dtype, as_objects([int(value)], shape))
    return following(current().facts.sizes(shape), dtype, lambda: np.full(shape, value, object))  # pyright: ignore


@primitive(Constant, NoGradient)
def assign_value(shape: Ints, dtype: DType, values: Numbers) -> Tensor | ResultType:
    """A constant. `values` holds its elements in row-major order."""
    need(
        math.prod(current().facts.sizes(shape)) == len(values),
        f"{len(values)} values do not fill the shape {list(shape)}",
    )
    elements = [_as_element(value, dtype) for value in values]
    if list(map(type, elements)) != list(map(type, values)):
        return assign_value(shape, dtype, elements)
    return following(shape, dtype, lambda: values)


@primitive(ReadsShapeOnly, NoGradient)
def shape(input: Tensor, dtype: DType = INT64) -> Tensor | ResultType:
    """The sizes of `input`, as a vector. It reads no element. Core form: int64."""
    if dtype != INT64:
        return shape(input).astype(dtype)
    return ResultType((input.ndim,), INT64, as_objects(input.shape, (input.ndim,)))


@op(NoGradient)
def shape64(input: Tensor) -> Tensor:
    """The sizes of `input`."""
    return shape(input)


@op(NoGradient)
def numel(x: Tensor) -> Tensor:
    """The number of elements of `x`."""
    return size_tensor(x.size)


@op(NoGradient)
def is_empty(x: Tensor) -> Tensor:
    """Whether `x` has no elements."""
    return size_tensor(x.size) == 0


@op(NoGradient)
def full_int_array(value: Numbers, dtype: DType = INT64) -> Tensor:
    """A constant vector."""
    return assign_value([len(value)], dtype, value)


@op(KeepsHalves)
def full_with_tensor(value: Scalar, shape: Sizes, dtype: DType = FLOAT32) -> Tensor:
    """`full` with a value that may be a tensor."""
    if isinstance(value, Tensor):
        return expand(scalar(value, dtype), shape)
    return full(shape, value, dtype)


@op(KeepsHalves)
def full_like(x: Reference, value: Scalar, dtype: DType | None = None) -> Tensor:
    """`value` in the shape of `x`, and by default in its dtype."""
    if dtype is None:
        dtype = x.dtype
    return full_with_tensor(value, x.shape, dtype)


@op(NoGradient)
def full_batch_size_like(
    input: Tensor, shape: Ints, dtype: DType, value: Number, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Tensor:
    """`full`, with one size of `shape` taken from `input`. It is the `1` of `1 / x`, where `x` has a dynamic size."""
    size = input.shape[wrap_axis(input_dim_idx, input.ndim)]
    return full(replaced(shape, wrap_axis(output_dim_idx, len(shape)), size), value, dtype)


@op(NoGradient)
def empty(shape: Sizes, dtype: DType = FLOAT32) -> Tensor:
    """Zeros, where Paddle leaves the elements undefined."""
    return full(shape, 0, dtype)


def scalar(value: Scalar, dtype: DType) -> Tensor:
    """A `Scalar` parameter as a 0-d tensor."""
    if isinstance(value, Tensor):
        if value.ndim:
            value = value.reshape([])
        return value.astype(dtype)
    return full((), value, dtype)


def size_tensor(dim: Dim) -> Tensor:
    return current().sizes((dim,)).reshape([])
