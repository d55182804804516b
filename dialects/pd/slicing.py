"""Ops that cut tensors, and those that pad them."""

from itertools import accumulate

from ..core.grad_op import shape_of
from ..core.handler import ResultType, current
from ..core.op import op, primitive
from ..core.params import Axis, Ints, Scalar, Sizes, wrap_axis
from ..core.tape import reshaped
from ..core.tensor import END, Tensor
from ..core.traits import MovesData
from ..errors import need
from ..shapes.dims import Dim, Expr, holds_any_integer, is_static, largest, smallest, static
from .constraints import following, replaced, require_at_most, require_equal
from .logic import where
from .movement import concat
from .sources import full_with_tensor

MAX_PARTS = 10_000


def from_front(index: Dim, size: Dim) -> Dim:
    facts = current().facts
    if facts.at_most(0, index):
        return index
    if facts.at_most(index, -1):
        return index + size
    is_negative = smallest(largest(-index, 0), 1)
    return index + is_negative * size


def slice_extent(size: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim]:
    """The first index and the length of `[start:end:step]`.

    For the length, each bound is clamped on one side only: beyond the other, the slice is empty anyway. That keeps
    it simple, so that `[1:-1]`, `[2:]` and `[:-2]` all have the length `max(size - 2, 0)`.
    """
    facts = current().facts
    if step > 0:
        low = 0
        high = size
    else:
        low = -1
        high = size - 1

    def place(bound: Dim) -> Dim:
        if isinstance(bound, int) and abs(bound) >= END:
            return high if bound > 0 else low
        return from_front(bound, size)

    if step > 0:
        lower = place(start)
        upper = place(end)
    else:
        lower = place(end)
        upper = place(start)
    span = facts.larger(facts.smaller(upper, high) - facts.larger(lower, low), 0)
    return facts.smaller(facts.larger(place(start), low), high), (span + abs(step) - 1) // abs(step)


def _opened(bound: Dim) -> Dim:
    """Paddle writes "to the end" as the limit of an int32."""
    if bound == 2**31 - 1:
        return END
    return -END if bound == -(2**31) else bound


@primitive(MovesData, saves=[shape_of("x")])
def strided_slice(x: Tensor, axes: Ints, starts: Sizes, ends: Sizes, strides: Ints) -> Tensor | ResultType:
    """`x[start:end:stride]` along each of `axes`, as in Python: bounds may be negative, and are clamped.

    Core form: one axis, which is not negative.
    """
    need(len(axes) == len(starts) == len(ends) == len(strides), "axes, starts, ends and strides differ in length")
    need(x.ndim and 0 not in strides, "it needs an axis to cut, and strides that are not 0")
    open_starts = tuple(map(_opened, starts))
    open_ends = tuple(map(_opened, ends))
    if len(axes) != 1 or axes[0] != wrap_axis(axes[0], x.ndim) or (starts, ends) != (open_starts, open_ends):
        for axis, start, end, stride in zip(axes, open_starts, open_ends, strides, strict=True):
            x = strided_slice(x, wrap_axis(axis, x.ndim), start, end, stride)
        return x
    _, length = slice_extent(x.shape[axes[0]], starts[0], ends[0], strides[0])
    key = (*[slice(None)] * axes[0], slice(starts[0], ends[0], strides[0]))
    cut = (lambda sizes: sizes[key]) if is_static(starts + ends) else None
    return following(replaced(x.shape, axes[0], length), x.dtype, cut, x)


@op(MovesData, saves=[shape_of("x")])
def split(x: Tensor, sections: Sizes, axis: Axis = 0) -> list[Tensor]:
    """`x` cut along `axis` into parts of the given sizes. One may be -1, for whatever is left."""
    need(sections.count(-1) <= 1, "only one section may be -1")
    spare = x.shape[axis] - sum(sections)
    if holds_any_integer(*sections):
        # Which one is -1 shows only at run time. Arithmetic on tensors settles that, and keeps the dims short.
        given = current().sizes(sections)
        sizes = list(current().elements(where(given < 0, given + spare, given)))
    else:
        sizes = [from_front(size, spare) if isinstance(size, Expr) or size == -1 else size for size in sections]
    require_equal(sum(current().facts.sizes(tuple(sizes))), x.shape[axis])
    return [narrow(x, axis, start, size) for start, size in zip(accumulate(sizes, initial=0), sizes, strict=False)]


@op(MovesData, saves=[shape_of("x")])
def split_with_num(x: Tensor, num: int, axis: Axis = 0) -> list[Tensor]:
    """`x` cut along `axis` into `num` equal parts."""
    need(0 < num <= MAX_PARTS, f"num must be between 1 and {MAX_PARTS}")
    return split(x, [x.shape[axis] // num] * num, axis)


@op(MovesData, saves=[shape_of("input")])
def unbind(input: Tensor, axis: Axis = 0) -> list[Tensor]:
    """The slices of `input` along a static axis."""
    (count,) = static(input.shape[axis])
    return [part.reshape(replaced(input.shape, axis)) for part in split_with_num(input, count, axis)]


@op(MovesData, saves=[shape_of("x")])
def unstack(x: Tensor, axis: Axis = 0, num: int = 0) -> list[Tensor]:
    """The `num` slices of `x` along `axis`; with 0, as many as that static axis has."""
    if num:
        x = x.reshape(replaced(x.shape, axis, num))
    return unbind(x, axis)


@op(MovesData, saves=[])
def flip(x: Tensor, axis: Ints) -> Tensor:
    """`x` reversed along each of `axis`."""
    if not x.ndim:
        return x
    for place in axis:
        x = strided_slice(x, place, -1, -END, -1)
    return x


@op(MovesData, saves=[shape_of("x")])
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


@op(MovesData, saves=[shape_of("x")])
def pad(x: Tensor, paddings: Sizes, pad_value: Scalar = 0.0) -> Tensor:
    """`x` with a constant border. `paddings` gives the widths before and after each axis in turn."""
    need(len(paddings) == 2 * x.ndim, "paddings must hold two widths for each axis")
    for axis in range(x.ndim):
        before, after = paddings[2 * axis : 2 * axis + 2]
        pieces = [x]
        if before != 0:
            pieces.insert(0, full_with_tensor(pad_value, replaced(x.shape, axis, before), x.dtype))
        if after != 0:
            pieces.append(full_with_tensor(pad_value, replaced(x.shape, axis, after), x.dtype))
        if len(pieces) > 1:
            x = concat(pieces, axis)
    return x


def narrow(x: Tensor, axis: int, start: Dim, length: Dim) -> Tensor:
    """`length` slices from `start` on, which must all exist."""
    require_at_most(0, start)
    require_at_most(start + length, x.shape[axis])
    # Where the bounds depend on data, the reshape is what checks them.
    return reshaped(strided_slice(x, axis, start, start + length, 1), replaced(x.shape, axis, length))
