"""Ops that cut tensors, and those that pad them."""

import builtins
from itertools import accumulate
from typing import Any

from ..context import current
from ..dims import Dim, Expr, is_static, largest, smallest
from ..errors import Error, need
from ..params import Axis, Ints, Scalar, Sizes, wrap_axis
from ..schema import primitive
from ..tensor import Tensor
from .constraints import following, replaced, require_at_most, require_equal, static
from .logic import where
from .movement import concat, moves, unsqueeze
from .sources import full_with_tensor, positions

END = 2**63 - 1
MOST_PARTS = 10_000


def _from_front(index: Dim, size: Dim) -> Dim:
    facts = current().facts
    negative = 0 if facts.at_most(0, index) else 1 if facts.at_most(index, -1) else smallest(largest(-index, 0), 1)
    return index + negative * size


def slice_extent(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """The first index and the length of `[start:end:step]`."""
    facts = current().facts
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= END:
            return high if bound > 0 else low
        return facts.clamp(_from_front(bound, size), low, high)

    first = place(start)
    span = place(end) - first if step > 0 else first - place(end)
    return first, ((span if facts.at_most(0, span) else largest(span, 0)) + abs(step) - 1) // abs(step)


@primitive(grad="shape(x)", widens=False)
def strided_slice(x: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Any:
    """`x[start:end:stride]` along each of `axes`, as in Python: bounds may be negative, and are clamped.

    Core form: one axis, which is not negative.
    """
    need(len(axes) == len(starts) == len(ends) == len(strides), "axes, starts, ends and strides differ in length")
    need(x.ndim and 0 not in strides, "it needs an axis to cut, and strides that are not 0")
    # Paddle writes "to the end" as the limit of an int32.
    open_starts, open_ends = (
        tuple({2**31 - 1: END, -(2**31): -END}.get(bound, bound) for bound in side)  # pyright: ignore
        for side in (starts, ends)
    )
    if len(axes) != 1 or axes[0] != wrap_axis(axes[0], x.ndim) or (starts, ends) != (open_starts, open_ends):
        for axis, start, end, stride in zip(axes, open_starts, open_ends, strides, strict=True):
            x = strided_slice(x, wrap_axis(axis, x.ndim), start, end, stride)
        return x
    _, length = slice_extent(x.shape[axes[0]], starts[0], ends[0], strides[0])
    key = (*[builtins.slice(None)] * axes[0], builtins.slice(starts[0], ends[0], strides[0]))
    cut = (lambda sizes: sizes[key]) if is_static(starts + ends) else None
    return following(replaced(x.shape, axes[0], length), x.dtype, cut, x)


@moves(grad="shape(input)")
def slice(input: Tensor, axes: Ints, starts: Sizes, ends: Sizes, decrease_axis: Ints = ()) -> Tensor:
    """`input[start:end]` along each of `axes`. Those in `decrease_axis` hold one element, and are dropped."""
    need(len(axes) == len(starts) == len(ends), "axes, starts and ends differ in length")
    dropped = {wrap_axis(axis, input.ndim) for axis in decrease_axis}
    for axis, start, end in zip(axes, starts, ends, strict=True):
        if wrap_axis(axis, input.ndim) in dropped:
            input = narrow(input, axis % input.ndim, _from_front(start, input.shape[axis]), 1)
        else:
            input = strided_slice(input, axis, start, end, 1)
    for axis in dropped:
        require_equal(input.shape[axis], 1)
    return input.reshape([dim for axis, dim in enumerate(input.shape) if axis not in dropped]) if dropped else input


@moves(grad="shape(x)")
def split(x: Tensor, sections: Sizes, axis: Axis = 0) -> list[Tensor]:
    """`x` cut along `axis` into parts of the given sizes. One may be -1, for whatever is left."""
    spare = x.shape[axis] - sum(sections)
    sizes = [_from_front(size, spare) if isinstance(size, Expr) or size == -1 else size for size in sections]
    need(sections.count(-1) <= 1, "only one section may be -1")
    require_equal(sum(current().facts.sizes(tuple(sizes))), x.shape[axis])
    return [narrow(x, axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)]


@moves(grad="shape(x)")
def split_with_num(x: Tensor, num: int, axis: Axis = 0) -> list[Tensor]:
    """`x` cut along `axis` into `num` equal parts."""
    need(0 < num <= MOST_PARTS, f"num must be between 1 and {MOST_PARTS}")
    return split(x, [x.shape[axis] // num] * num, axis)


@moves(grad="shape(input)")
def unbind(input: Tensor, axis: Axis = 0) -> list[Tensor]:
    """The slices of `input` along a static axis."""
    (count,) = static(input.shape[axis])
    return [part.reshape(replaced(input.shape, axis)) for part in split_with_num(input, count, axis)]


@moves(grad="shape(x)")
def unstack(x: Tensor, axis: Axis = 0, num: int = 0) -> list[Tensor]:
    """The `num` slices of `x` along `axis`; with 0, as many as that static axis has."""
    return unbind(x.reshape(replaced(x.shape, axis, num)) if num else x, axis)


@moves(grad="")
def flip(x: Tensor, axis: Ints) -> Tensor:
    """`x` reversed along each of `axis`."""
    for place in axis if x.ndim else ():
        x = strided_slice(x, place, -1, -END, -1)
    return x


@moves(grad="shape(x)")
def roll(x: Tensor, shifts: Sizes, axis: Ints = ()) -> Tensor:
    """`x` shifted along each of `axis`, wrapping around. With no axis it is shifted as a flat vector."""
    if not axis:
        return roll(x.reshape([-1]), shifts, 0).reshape(x.shape)
    need(len(shifts) == len(axis), "shifts and axis differ in length")
    for shift, place in zip(shifts, axis, strict=True):
        size = x.shape[wrap_axis(place, x.ndim)]
        cut = -shift % largest(size, 1)
        x = concat([strided_slice(x, place, cut, END, 1), strided_slice(x, place, 0, cut, 1)], place).reshape(x.shape)
    return x


@moves(grad="shape(x)")
def pad(x: Tensor, paddings: Sizes, pad_value: Scalar = 0.0) -> Tensor:
    """`x` with a constant border. `paddings` gives the widths before and after each axis in turn."""
    need(len(paddings) == 2 * x.ndim, "paddings must hold two widths for each axis")
    for axis in range(x.ndim):
        before, after = (
            [full_with_tensor(pad_value, replaced(x.shape, axis, width), x.dtype)] if width != 0 else []
            for width in paddings[2 * axis : 2 * axis + 2]
        )
        x = concat([*before, x, *after], axis) if before or after else x
    return x


def _diagonal_offsets(x: Tensor) -> Tensor:
    need(x.ndim >= 2, "it needs a matrix, or a batch of them")
    return positions(x.shape[-1]) - positions(x.shape[-2], 0, 2)


@moves(grad="")
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal."""
    return where(_diagonal_offsets(x) <= diagonal, x, 0)


@moves(grad="")
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal."""
    return where(_diagonal_offsets(x) >= diagonal, x, 0)


def narrow(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """`length` slices from `start` on, which must all exist."""
    require_at_most(0, start)
    require_at_most(start + length, x.shape[axis])
    part, shape = strided_slice(x, axis, start, start + length, 1), replaced(x.shape, axis, length)
    # Where the bounds depend on data, the reshape is what checks them.
    return part if part.shape == shape else part.reshape(shape)


def subscript(x: Tensor, key: Any) -> Tensor:
    """`x[key]`, for integers, slices, None and an ellipsis."""
    items = list(key) if isinstance(key, tuple) else [key]
    used = sum(item is not None and item is not ... for item in items)
    need(used <= x.ndim, f"too many indices for {x}")
    axis, skipped = 0, x.ndim - used
    for item in items:
        if item is ...:
            axis, skipped = axis + skipped, 0
        elif item is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(item, builtins.slice):
            step = 1 if item.step is None else item.step
            start, end = (0, END) if step > 0 else (-1, -END)
            start, end = start if item.start is None else item.start, end if item.stop is None else item.stop
            is_whole = item.start is item.stop is item.step is None
            x, axis = x if is_whole else strided_slice(x, axis, start, end, step), axis + 1
        elif isinstance(item, int | Expr):
            x = slice(x, axis, item, item + 1, axis)
        else:
            raise Error(f"a traced tensor cannot be indexed with {item!r:.40}; use ops.gather or ops.masked_select")
    return x
