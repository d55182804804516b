"""Convolution and the gradient of its filter, as linalg's named convolutions."""

from collections.abc import Sequence

from xdsl.dialects import tensor
from xdsl.dialects.builtin import DenseIntElementsAttr, DenseIntOrFPElementsAttr, TensorType, i64
from xdsl.dialects.linalg.ops import Conv2DNchwFchwOp, Conv2DNgchwGfchwOp

from ...dialects.core.dtypes import widened
from ...dialects.core.handler import ResultType
from ...dialects.core.params import Ints
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Shape
from .scalars import constant
from .state import converts
from .target import CONVOLUTIONS
from .tensors import cast, dynamic_sizes, filled, reshape, type_of, wrap


def _padded(x: Tensor, paddings: Ints) -> Tensor:
    """`paddings` holds the widths before and after each axis of the image."""
    if not any(paddings):
        return x
    top, bottom, left, right = paddings
    shape = (*x.shape[:2], top + x.shape[2] + bottom, left + x.shape[3] + right)
    zeros = filled(shape, constant(0, x.dtype))
    if 0 in x.shape:
        return zeros
    sizes = type_of(x.shape, x.dtype).get_shape()
    inserted = tensor.InsertSliceOp.get(
        x.value, zeros.value, sizes, [0, 0, top, left], [1] * 4, [], dynamic_sizes(x.shape)
    )
    return wrap(inserted, shape, x.dtype)


def _pair(numbers: Sequence[int]) -> DenseIntElementsAttr:
    return DenseIntOrFPElementsAttr.from_list(TensorType(i64, [2]), numbers)


def _convolved(x: Tensor, filter: Tensor, strides: Ints, dilations: Ints, groups: int, space: Shape) -> Tensor:
    """The first `space` windows of an image that has its padding. Halves are summed in float32."""
    dtype = widened(x.dtype)
    batch = x.shape[0]
    filters, channels, *kernel = filter.shape
    shape = (batch, filters, *space)
    if 0 in x.shape + filter.shape + shape:
        return filled(shape, constant(0, x.dtype))
    operands = [cast(x, dtype), cast(filter, dtype)]
    if groups == 1:
        op = Conv2DNchwFchwOp
        totals = filled(shape, constant(0, dtype))
    else:
        op = Conv2DNgchwGfchwOp
        totals = filled((batch, groups, filters // groups, *space), constant(0, dtype))
        shapes = [(batch, groups, channels, *x.shape[2:]), (groups, filters // groups, channels, *kernel)]
        operands = list(map(reshape, operands, shapes))
    values = [each.value for each in operands]
    sums = op(values, [totals.value], [totals.value.type], strides=_pair(strides), dilations=_pair(dilations))
    return cast(reshape(wrap(sums, totals.shape, dtype), shape), x.dtype)


@converts(*CONVOLUTIONS)
def _convolution(
    out: ResultType, input: Tensor, filter: Tensor, strides: Ints, paddings: Ints, dilations: Ints, groups: int
) -> Tensor:
    return _convolved(_padded(input, paddings), filter, strides, dilations, groups, out.shape[2:])


@converts(*(op.grad for op in CONVOLUTIONS))
def _filter_gradient(
    input: Tensor, filter: Tensor, g: Tensor, strides: Ints, paddings: Ints, dilations: Ints, groups: int
) -> Tensor:
    """The cotangent slides over the image, with the batch for channels. Strides and dilations trade places."""
    x = _padded(input, paddings)
    batch, _, *space = x.shape
    channels = filter.shape[1]
    images = reshape(x, (batch, groups, channels, *space)).transpose([2, 1, 0, 3, 4])
    images = reshape(images, (channels, groups * batch, *space))
    sums = _convolved(images, g.transpose([1, 0, 2, 3]), dilations, strides, groups, filter.shape[2:])
    return sums.transpose([1, 0, 2, 3])
