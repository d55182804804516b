"""Long sums and products that stay right in float32, on systems that accumulate one element at a time.

Each is a rule for its op, so the op that it calls is the system's own.
"""

from collections.abc import Callable, Sequence
from math import inf, log, prod

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT32, FLOATS, HALVES, INT64, MAX_PLAIN_SUM
from ...dialects.core.handler import ResultType, current
from ...dialects.core.params import Ints
from ...dialects.core.schema import widen
from ...dialects.core.tensor import Tensor
from ...dialects.pd.constraints import replaced
from ...dialects.pd.ranges import positions
from ...dialects.pd.reduction import as_rows, reduced
from ...dialects.pd.slicing import narrow
from ...dialects.shapes.dims import Dim, largest, smallest

BLOCK = 32  # this many equal terms, added one by one, are off by about 2e-7
LONGEST_BLOCK = 1024
DYNAMIC_LEVELS = 2  # of blocks, for a length that only run time knows
Along = Callable[[Tensor, int], Tensor]  # an op along one axis
Sum = Callable[[Tensor, Sequence[int]], Tensor]  # which drops those axes


def may_drift(x: Tensor, count: Dim) -> bool:
    """Whether a plain sum of `count` elements of `x` may be inaccurate."""
    return x.dtype in (FLOAT32, *HALVES) and not current().facts.at_most(count, MAX_PLAIN_SUM)


def padded(x: Tensor, axis: int, before: Dim, after: Dim, value: float = 0) -> Tensor:
    return pd.pad(x, [0, 0] * axis + [before, after] + [0, 0] * (x.ndim - axis - 1), value)


def _in_blocks(x: Tensor, axis: int, levels: int) -> Tensor:
    """Split an axis into blocks and their elements. Zeros fill the last block: 1000 becomes 40x25, and 1009 32x32.

    A dynamic axis has only `levels` more splits, so its blocks grow once it is too long for those.
    """
    length = x.shape[axis]
    if isinstance(length, int):
        width = max((size for size in range(8, BLOCK + 1) if length % size == 0), default=BLOCK)
    else:
        width = largest(BLOCK, smallest(length // MAX_PLAIN_SUM**levels, LONGEST_BLOCK))
    count = (length + width - 1) // width
    width = smallest(width, length)
    return padded(x, axis, 0, count * width - length).reshape(replaced(x.shape, axis, count, width))


def _levels_after(length: Dim, levels: int) -> int:
    if isinstance(length, int):
        return levels
    return levels - 1


def _sum_along(x: Tensor, axis: int, plain: Sum, levels: int = DYNAMIC_LEVELS) -> Tensor:
    """Sum each block, then each block of those sums, and so on."""
    length = x.shape[axis]
    if not levels or not may_drift(x, length):
        return plain(x, [axis])
    return _sum_along(plain(_in_blocks(x, axis, levels), [axis + 1]), axis, plain, _levels_after(length, levels))


def sum_in_blocks(x: Tensor, axes: Sequence[int], plain: Sum) -> Tensor:
    """An accurate sum of `plain` ones. Static axes go first, so that little is copied when a dynamic one is padded."""
    static = [axis for axis in sorted(axes) if isinstance(x.shape[axis], int)]
    dynamic = tuple(axis for axis in axes if axis not in static)
    total = widen(x)
    while static:
        together = [static.pop()]
        while static and not may_drift(x, prod(x.shape[axis] for axis in (static[-1], *together))):
            together.insert(0, static.pop())
        shape = reduced(total.shape, tuple(together), keepdim=True)
        if len(together) == 1:
            total = _sum_along(total, together[0], plain).reshape(shape)
        else:
            total = plain(total, together).reshape(shape)
    if len(dynamic) == 1:
        total = _sum_along(total, dynamic[0], plain)
    elif dynamic:
        total = _sum_along(as_rows(total, dynamic), x.ndim - len(dynamic), plain)
    return total.reshape(reduced(x.shape, tuple(axes), keepdim=False)).astype(x.dtype)


def blocked_sum(out: ResultType, x: Tensor, axis: Ints) -> Tensor:
    if not may_drift(x, prod(x.shape[each] for each in axis)):
        return NotImplemented
    return sum_in_blocks(x, axis, pd.sum).reshape(out.shape)


def blocked_cumsum(x: Tensor, axis: int) -> Tensor:
    """Scan each block, and add to it the total of the blocks before it."""

    def scanned(x: Tensor, levels: int) -> Tensor:
        length = x.shape[axis]
        if not levels or not may_drift(x, length):
            return pd.cumsum(x, axis)
        blocks = _in_blocks(x, axis, levels)
        count, width = blocks.shape[axis : axis + 2]
        totals = scanned(blocks.sum(axis + 1, keepdim=True), _levels_after(length, levels))
        sums = pd.cumsum(blocks, axis + 1) + narrow(padded(totals, axis, 1, 0), axis, 0, count)
        return narrow(sums.reshape(replaced(x.shape, axis, count * width)), axis, 0, length)

    if not may_drift(x, x.shape[axis]):
        return NotImplemented
    return scanned(widen(x), DYNAMIC_LEVELS).astype(x.dtype)


def counted_from_front(indices: Tensor, size: Dim) -> Tensor:
    """Looking them up keeps an index that is out of range an error."""
    return pd.index_select(positions(size), indices.reshape([indices.size])).reshape(indices.shape)


def blocked_scatter(x: Tensor, indices: Tensor, axis: int, scatter: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Have `scatter(zeros, indices)` add each run of indices into its own copy of the axis, and sum the copies.

    A run is as long as the axis, or a short sum if that is more, so the copies are no larger than what is added.
    """
    own_axis = axis if indices.ndim > 1 else 0
    count = indices.shape[own_axis]
    size = x.shape[axis]
    if not may_drift(x, count) or current().facts.at_most(count, size):
        return NotImplemented
    run = largest(size, MAX_PLAIN_SUM)
    copies = count // run + 1
    places = counted_from_front(indices, size) + positions(count, own_axis, indices.ndim) // run * size
    sums = scatter(pd.full(replaced(x.shape, axis, copies * size), 0, FLOAT32), places)
    return (widen(x) + sums.reshape(replaced(x.shape, axis, copies, size)).sum(axis)).astype(x.dtype)


def scaled_cumprod(x: Tensor, axis: int, plain: Along) -> Tensor:
    """For a `plain` that multiplies stretches of elements, which can overflow where no running product does.

    Each element is scaled by a power of two so that every running product is near 1, and so is every stretch.

    [2**-100, 2**100, 2**100]  ->  [1, 1, 1], whose running products are scaled by 2**[-100, 0, 100]
    """
    if x.dtype not in FLOATS:
        return plain(x, axis)
    wide = widen(x)
    size = abs(wide)
    logarithms = pd.log(pd.where((size > 0) & (size < inf), size, 1)) / log(2)
    # In fixed point the sums are exact, so the scale never strays from the product.
    steps = pd.floor(logarithms * 2**20 + 0.5).astype(INT64)
    totals = pd.cumsum(steps, axis)
    exponents = totals // 2**20
    products = plain(_times_power_of_two(wide, (totals - steps) // 2**20 - exponents), axis)
    return _times_power_of_two(products, exponents).astype(x.dtype)


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """`x * 2**exponent`, by exact factors that are each in range. Beyond them all, the result is 0 or infinite."""
    top = np.finfo(x.dtype).maxexp // 2
    grows = exponent > 0
    rest = abs(exponent)
    for step in (top, top, *(top >> shift for shift in range(top.bit_length()))):
        is_due = rest >= step
        factor = pd.where(grows, pd.full((), 2.0**step, x.dtype), 2.0**-step)
        x = pd.where(is_due, x * factor, x)
        rest = pd.where(is_due, rest - step, rest)
    return x
