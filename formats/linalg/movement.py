"""Primitives that rearrange elements, windows included."""

from functools import partial, reduce
from math import prod
from operator import mul

from xdsl.dialects import tensor

from ...dialects import pd
from ...dialects.core.dtypes import widened
from ...dialects.core.handler import ResultType
from ...dialects.core.params import Ints
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced, require_equal, require_stretches
from ...dialects.pd.slicing import slice_extent
from ...dialects.pd.windows import Slide, plane_slides
from ...dialects.shapes.dims import Dim, Shape
from .checks import check_pending
from .scalars import Scalar, constant, floor_divide, fold_range, guarded, select
from .sizes import as_dim, is_known, size
from .state import conversion, converts
from .tensors import (
    Access,
    at,
    broadcast,
    compute,
    empty,
    generic,
    mixed_sizes,
    moved,
    positions,
    reshape,
    stored,
    type_of,
    wrap,
)


@converts(pd.share_data)
def _share_data(x: Tensor) -> Tensor:
    return x


def _settled(out: ResultType, asked: Shape, meant: list[Scalar]) -> Shape:
    """The result's shape, with a run-time value for each size that may have been given as -1."""
    return tuple(
        dim if dim == given else as_dim(value.maximum(0))
        for dim, given, value in zip(out.shape, asked, meant, strict=True)
    )


@converts(pd.reshape)
def _reshape(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    if all(map(is_known, out.shape)):
        return reshape(x, out.shape)
    asked = [size(dim) for dim in shape]
    for axis, dim in enumerate(x.shape[: len(shape)]):
        asked[axis] = select((asked[axis] == 0) & (size(x.size) != 0), size(dim), asked[axis])
    rest = floor_divide(size(x.size), reduce(mul, (select(each == -1, 1, each) for each in asked)))
    settled = _settled(out, shape, [select(each == -1, rest, each) for each in asked])
    require_equal(prod(settled), x.size)
    check_pending(pd.reshape.name)
    return reshape(x, settled)


@converts(pd.expand)
def _expand(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    if all(map(is_known, out.shape)):
        return broadcast(x, out.shape)
    own = (1,) * (len(shape) - x.ndim) + x.shape
    meant = [select(size(dim) == -1, size(kept), size(dim)) for dim, kept in zip(shape, own, strict=True)]
    settled = _settled(out, shape, meant)
    require_stretches(x.shape, settled)
    check_pending(pd.expand.name)
    return broadcast(x, settled)


@converts(pd.transpose)
def _transpose(out: ResultType, x: Tensor, perm: tuple[int, ...]) -> Tensor:
    source = Access(x, [perm.index(axis) for axis in range(x.ndim)])
    return generic(x.ndim, [source], Access(empty(out.shape, x.dtype), range(x.ndim)), lambda element, _: element)


@converts(pd.concat)
def _concat(out: ResultType, x: list[Tensor], axis: int) -> Tensor:
    parts = [part for part in x if part.shape[axis] != 0]
    # IREE lets two concats that begin alike write into one buffer, so any after the first is a gather.
    if conversion().once((pd.concat, parts[0].value, out.shape), lambda: parts) is parts:
        joined = tensor.ConcatOp([part.value for part in parts], axis, type_of(out.shape, out.dtype))
        return wrap(joined, out.shape, out.dtype)
    parts = list(map(stored, parts))

    def element() -> Scalar:
        place = positions(len(out.shape))
        result = constant(0, out.dtype)
        index = place[axis]
        for part in parts:
            result = guarded(within(index, part.shape[axis]), partial(at, part, moved(place, axis, index)), result)
            index -= size(part.shape[axis])
        return result

    return compute(out.shape, out.dtype, element)


@converts(pd.strided_slice)
def _strided_slice(out: ResultType, x: Tensor, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    (axis,) = axes
    (start,) = starts
    (end,) = ends
    (step,) = strides
    first, _ = slice_extent(x.shape[axis], start, end, step)

    def element() -> Scalar:
        place = positions(x.ndim)
        place[axis] = place[axis] * step + size(first)
        return at(x, place)

    if step != 1:
        return compute(out.shape, x.dtype, element)

    offsets = mixed_sizes(replaced((0,) * x.ndim, axis, first))
    cut = tensor.ExtractSliceOp(x.value, offsets, mixed_sizes(out.shape), [1] * x.ndim, type_of(out.shape, x.dtype))
    return wrap(cut, out.shape, x.dtype)


def _plane(
    image: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> tuple[list[Slide], Shape]:
    """How windows slide over `image`, and their shape `[N, C, kh, kw, rows, columns]`."""
    plane, counts = plane_slides(image[2:], kernel_sizes, strides, paddings, dilations)
    return plane, (*image[:2], *kernel_sizes, *counts)


def within(index: Scalar, length: Dim) -> Scalar:
    return (index >= 0) & (index < size(length))


@converts(pd.unfold)
def _unfold(out: ResultType, x: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    plane, shape = _plane(x.shape, kernel_sizes, strides, paddings, dilations)
    x = stored(x)

    def element() -> Scalar:
        image, channel, *place = positions(6)
        row, column = (place[i] * s.dilation + place[i + 2] * s.stride - size(s.before) for i, s in enumerate(plane))
        if not any(paddings):
            return at(x, [image, channel, row, column])
        inside = within(row, x.shape[2]) & within(column, x.shape[3])
        return guarded(inside, lambda: at(x, [image, channel, row, column]), constant(0, x.dtype))

    return reshape(compute(shape, x.dtype, element), out.shape)


@converts(pd.fold)
def _fold(out: ResultType, x: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """Each pixel sums what the windows over it hold, so nothing is scattered."""
    plane, shape = _plane(out.shape, kernel_sizes, strides, paddings, dilations)
    columns = stored(reshape(x, shape))

    def pixel() -> Scalar:
        image, channel, *place = positions(4)

        def add_along(axis: int, total: Scalar, offsets: list[Scalar], windows: list[Scalar]) -> Scalar:
            if axis == 2:
                return total + at(columns, [image, channel, *offsets, *windows]).widened()
            slide = plane[axis]

            def step(total: Scalar, offset: Scalar) -> Scalar:
                start = place[axis] + size(slide.before) - offset * slide.dilation
                index = start / slide.stride
                covers = within(index, shape[4 + axis]) & (index * slide.stride == start)
                return guarded(covers, lambda: add_along(axis + 1, total, [*offsets, offset], [*windows, index]), total)

            return fold_range(constant(0), constant(slide.kernel), total, step)

        return add_along(0, constant(0, widened(x.dtype)), [], [])

    return compute(out.shape, x.dtype, pixel)
