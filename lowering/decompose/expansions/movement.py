"""Constants, slices, broadcasts and windows."""

from collections.abc import Sequence
from math import prod

from ....dialects import pd
from ....dialects.core.dtypes import BOOL, INT64, DType
from ....dialects.core.handler import ResultType, current
from ....dialects.core.params import Ints
from ....dialects.core.tensor import Tensor
from ....dialects.pd.constraints import replaced
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import narrow, slice_extent
from ....dialects.pd.windows import Slide, plane_slides
from ....dialects.shapes.dims import Dim, Shape
from .registry import expands, offered


@expands(pd.full)
def full(shape: Shape, value: float, dtype: DType) -> Tensor:
    """An `assign_value` and an `expand`."""
    if not offered(pd.assign_value) or (shape and not offered(pd.expand)):
        return NotImplemented
    return pd.expand(pd.assign_value([], dtype, [value]), shape)


@expands(pd.assign_value)
def assign_value(shape: Shape, dtype: DType, values: Sequence[float]) -> Tensor:
    """A `full` for each element, and a `concat`."""
    if not offered(pd.full):
        return NotImplemented
    if len(values) < 2:
        return pd.full(shape, values[0] if values else 0, dtype)
    return pd.concat([pd.full([1], value, dtype) for value in values]).reshape(shape)


@expands(pd.arange)
def arange(out: ResultType) -> Tensor:
    """A `cumsum` of ones."""
    if not isinstance(out.shape[0], int) and not offered(pd.cumsum):
        return NotImplemented
    return pd.cumsum(pd.full(out.shape, 1, INT64), 0) - 1


@expands(pd.expand)
def expand(out: ResultType, x: Tensor, shape: Shape) -> Tensor:
    """A `where`, which broadcasts."""
    if shape != out.shape or not offered(pd.full):
        return NotImplemented
    return pd.where(pd.full(shape, True, BOOL), x, x)


@expands(pd.strided_slice)
def strided_slice(out: ResultType, x: Tensor, axes: Ints, starts: Shape, ends: Shape, strides: Ints) -> Tensor:
    """An `index_select`."""
    (axis,) = axes
    (step,) = strides
    first, _ = slice_extent(x.shape[axis], starts[0], ends[0], step)
    return pd.index_select(x, positions(out.shape[axis]) * step + first, axis)


@expands(pd.reduce_as)
def reduce_as(x: Tensor, target: Shape) -> Tensor:
    """A `sum`. An axis on which `target` may or may not be 1 costs two copies more; naming its dims spares them."""
    padded = (1,) * (x.ndim - len(target)) + target
    if axes := [axis for axis, size in enumerate(padded) if size == 1 and x.shape[axis] != 1]:
        x = x.sum(axes, keepdim=True)
    for axis, size in enumerate(padded):
        if size != x.shape[axis]:
            # The sum is put before the elements, and the size decides which are read.
            is_kept = (current().sizes((size,)) != 1).astype(INT64)
            x = pd.index_select(pd.concat([x.sum(axis, keepdim=True), x], axis), positions(size) + is_kept, axis)
    return x.reshape(target)


def _pixels(move: Slide, count: Dim) -> Tensor:
    """Along one padded axis, the pixel under each element of the kernel in each window."""
    pixels = positions(move.kernel, 0, 2) * move.dilation + positions(count) * move.stride
    return pixels.reshape([move.kernel * count])


def _padded(x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    return pd.pad(x, [0, 0] * axis + [before, after] + [0, 0] * (x.ndim - axis - 1))


@expands(pd.unfold)
def unfold(out: ResultType, x: Tensor, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints) -> Tensor:
    """Two `index_select`, or without them a slice for each row and each column of the kernel, and a transpose."""
    moves, counts = plane_slides(x.shape[2:], kernel_sizes, strides, paddings, dilations)
    for axis, (move, count) in enumerate(zip(moves, counts, strict=True), 2):
        x = _padded(x, axis, move.before, move.after)
        if offered(pd.index_select, pd.take_along_axis):
            x = pd.index_select(x, _pixels(move, count), axis)
        else:
            starts = range(0, move.reach, move.dilation)
            cuts = (pd.strided_slice(x, axis, start, start + count * move.stride, move.stride) for start in starts)
            x = pd.concat([cut.reshape(replaced(x.shape, axis, count)) for cut in cuts], axis)
    x = x.reshape([prod(x.shape[:2]), kernel_sizes[0], counts[0], kernel_sizes[1], counts[1]])
    return x.transpose([0, 1, 3, 2, 4]).reshape(out.shape)


@expands(pd.fold)
def fold(
    out: ResultType, x: Tensor, output_sizes: Shape, kernel_sizes: Ints, strides: Ints, paddings: Ints, dilations: Ints
) -> Tensor:
    """A transpose and two `index_add`, or without them a padded sum for each row and each column of the kernel."""
    moves, counts = plane_slides(output_sizes, kernel_sizes, strides, paddings, dilations)
    planes = prod(out.shape[:2])
    x = x.reshape([planes, *kernel_sizes, *counts]).transpose([0, 1, 3, 2, 4])
    x = x.reshape([planes, kernel_sizes[0] * counts[0], kernel_sizes[1] * counts[1]])
    for axis, (move, count, size) in enumerate(zip(moves, counts, output_sizes, strict=True), 1):
        if offered(pd.index_add, pd.put_along_axis):
            zeros = pd.full(replaced(x.shape, axis, size + move.before + move.after), 0, x.dtype)
            x = pd.index_add(zeros, _pixels(move, count), x, axis)
        else:
            x = pd.add_n([_spread(x, axis, move, count, element) for element in range(move.kernel)])
        x = narrow(x, axis, move.before, size)
    return x.reshape(out.shape)


def _spread(x: Tensor, axis: int, move: Slide, count: Dim, element: int) -> Tensor:
    """What one element of the kernel adds to the padded image: its value in each window, with zeros between."""
    part = pd.unsqueeze(narrow(x, axis, element * count, count), axis + 1)
    spaced = _padded(part, axis + 1, 0, move.stride - 1).reshape(replaced(x.shape, axis, count * move.stride))
    return _padded(spaced, axis, element * move.dilation, move.reach - 1 - element * move.dilation)


@expands(pd.seed_of_call)
def seed_of_call(dtype: DType) -> Tensor:
    """One draw of 24 bits. The halves of a `split` agree with each other, but not with the whole program."""
    return (pd.uniform([], seed=-1) * 2**24).astype(dtype)
