"""Ops that write into slices, read or build diagonals, and repeat by counts."""

import builtins
from typing import Any

from ..context import current
from ..dims import largest, smallest
from ..dtypes import INT64
from ..errors import need
from ..params import Axis, Indices, Ints, Numbers, Sizes, wrap_axis
from ..schema import op
from ..tensor import Tensor
from .constraints import require_equal, require_rank, require_shape
from .indexing import FORBIDDEN_INDEX, index_add, index_select, put_along_axis
from .logic import where
from .movement import expand, moves
from .scans import cumsum
from .slicing import narrow, pad
from .sources import assign_value, full, positions, scalar


@moves(grad="shape(values)")
def set_value_with_tensor(
    x: Tensor,
    values: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
) -> Tensor:
    """`x` after `x[start:end:step] = values` along each of `axes`, as in Python.

    `values` broadcasts to the slice without its `decrease_axes`, which hold one element, and with new axes.
    `none_axes` gives the place of each `None` in the subscript.
    """
    need(len(axes) == len(starts) == len(ends) == len(steps), "axes, starts, ends and steps differ in length")
    cuts = {wrap_axis(axis, x.ndim): builtins.slice(*cut) for axis, *cut in zip(axes, starts, ends, steps, strict=True)}
    dropped = {wrap_axis(axis, x.ndim) for axis in decrease_axes}
    need(len(cuts) == len(axes) and dropped <= set(cuts), "axes must differ, and include decrease_axes")
    key: list[Any] = [cuts[a].start if a in dropped else cuts.get(a, builtins.slice(None)) for a in range(x.ndim)]
    for place in sorted(none_axes):
        key.insert(place, None)
    places = positions(x.size).reshape(x.shape)[tuple(key)]
    if (extra := values.ndim - places.ndim) > 0:
        require_equal(1, *values.shape[:extra])
        values = values.reshape(values.shape[extra:])
    updates = expand(values, places.shape).reshape([places.size])
    return put_along_axis(x.reshape([x.size]), places.reshape([places.size]), updates, 0).reshape(x.shape)


@moves(grad="")
def set_value(
    x: Tensor,
    starts: Sizes,
    ends: Sizes,
    steps: Ints,
    axes: Ints,
    decrease_axes: Ints = (),
    none_axes: Ints = (),
    shape: Ints = (),
    values: Numbers = (0,),
) -> Tensor:
    """`set_value_with_tensor` for constant `values` of the given `shape`."""
    constant = assign_value(shape, x.dtype, values)
    return set_value_with_tensor(x, constant, starts, ends, steps, axes, decrease_axes, none_axes)


def _matrices_last(rank: int, first: int, second: int) -> list[int]:
    pair = [wrap_axis(first, rank), wrap_axis(second, rank)]
    need(pair[0] != pair[1], "it needs two different axes")
    return [*(axis for axis in range(rank) if axis not in pair), *pair]


@moves(grad="shape(x)")
def diagonal(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The elements at `i` on `axis1` and `i + offset` on `axis2`, as a new last axis in place of those two."""
    x = x.transpose(_matrices_last(x.ndim, axis1, axis2))
    *batch, rows, columns = x.shape
    top, left = max(-offset, 0), max(offset, 0)
    steps = positions(largest(smallest(rows - top, columns - left), 0))
    return index_select(x.reshape([*batch, rows * columns]), steps * (columns + 1) + (top * columns + left), -1)


@op(grad="shape(x)")
def trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """The sum of each `diagonal`."""
    return diagonal(x, offset, axis1, axis2).sum(-1).astype(x.dtype)


def _on_diagonal(x: Tensor, offset: int, elsewhere: float) -> Tensor:
    need(x.ndim, "it needs a vector, or a batch of them")
    rows = pad(x, [*[0, 0] * (x.ndim - 1), max(-offset, 0), max(offset, 0)])
    size = rows.shape[-1]
    chosen = positions(size) - positions(size, 0, 2) == offset
    return where(chosen, rows.reshape([*rows.shape, 1]), scalar(elsewhere, x.dtype))


@moves(grad="shape(x)")
def diag(x: Tensor, offset: int = 0, padding_value: float = 0.0) -> Tensor:
    """The diagonal of a matrix; or the square with a vector on that diagonal, and `padding_value` elsewhere."""
    require_rank(x, 0, 1, 2)
    return diagonal(x, offset) if x.ndim == 2 else _on_diagonal(x.reshape([x.size]), offset, padding_value)


@moves(grad="shape(input)")
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """The tensor whose `diagonal` over `dim1` and `dim2` is `input`, and which is 0 elsewhere."""
    order = _matrices_last(input.ndim + 1, dim1, dim2)
    return _on_diagonal(input, offset, 0).transpose([order.index(axis) for axis in range(len(order))])


@moves(grad="shape(x), repeats")
def repeat_interleave_with_tensor_index(x: Tensor, repeats: Indices, axis: Axis = 0, output_size: int = -1) -> Tensor:
    """Slice `i` along `axis`, `repeats[i]` times in a row. `output_size`, unless -1, must be their sum."""
    require_shape(repeats, [x.shape[axis]])
    total = largest(current().elements(repeats.sum())[0], 0)
    # A slice's index is the number of runs that have ended by its place.
    ends = where(repeats < 0, FORBIDDEN_INDEX, cumsum(repeats))
    ended = cumsum(index_add(full([total + 1], 0, INT64), ends, full(ends.shape, 1, INT64)))
    sources = narrow(ended, 0, 0, total)
    return index_select(x, sources if output_size == -1 else sources.reshape([output_size]), axis)
