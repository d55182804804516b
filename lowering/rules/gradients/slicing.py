from ....dialects import pd
from ....dialects.core.params import Axis, Ints, ShapeOf, Sizes
from ....dialects.core.tensor import Tensor
from ....dialects.pd.constraints import replaced
from ....dialects.pd.ranges import positions
from ....dialects.pd.slicing import slice_extent
from .registry import rule


@rule(pd.split.grad)
def split_grad(g: list[Tensor], axis: Axis) -> Tensor:
    return pd.concat(g, axis)


@rule(pd.strided_slice.grad)
def strided_slice_grad(x: ShapeOf, g: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Tensor:
    (axis,) = axes
    (step,) = strides
    first, length = slice_extent(x[axis], starts[0], ends[0], step)
    if abs(step) != 1:
        return pd.index_add(pd.full(x, 0, g.dtype), positions(g.shape[axis]) * step + first, g, axis)
    before = first if step > 0 else first + 1 - length
    widths = replaced([0] * (2 * len(x) - 1), 2 * axis, before, x[axis] - before - length)
    return pd.pad(g if step > 0 else pd.flip(g, axis), widths)
