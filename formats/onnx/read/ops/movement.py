"""Ops that rearrange, cut or pad tensors."""

import math
from collections.abc import Sequence

import numpy as np

from .....dialects import pd
from .....dialects.core.dtypes import INT64
from .....dialects.core.handler import current
from .....dialects.core.params import lift, wrap_axis
from .....dialects.core.tensor import END, Tensor
from .....dialects.errors import need
from .....dialects.pd.constraints import replaced, require_equal
from .....dialects.pd.ranges import positions
from .....dialects.pd.sources import size_tensor
from .....dialects.shapes.dims import Dim, holds_any_integer, largest
from ..registry import Setting, Value, reads
from ..settings import axes_in, axis_mask, chosen, dims_in, per_axis, sizes_tensor, unmasked_axes


@reads("Identity", "OptionalGetElement")
def identity(x: Setting) -> Value:
    return x


@reads("Reshape")
def reshape(x: Tensor, shape: Setting, *, allowzero: int = 0) -> Tensor:
    """Unless `allowzero`, a 0 copies that dim of `x`. `pd.reshape` does that only where `x` is not empty."""
    dims = dims_in(shape)
    if allowzero:
        if 0 in dims:
            require_equal(x.size, 0)
            return pd.full(dims, 0, x.dtype)
        return x.reshape(dims)
    if holds_any_integer(*dims):
        own = current().sizes((x.shape + (0,) * len(dims))[: len(dims)])
        return x.reshape(pd.where(lift(shape) == 0, own, shape))
    return x.reshape([x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(dims)])


@reads("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    need(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@reads("Squeeze")
def squeeze(x: Tensor, axes: Setting | None = None) -> Tensor:
    if axes is None or axes.size == 0:
        for size in x.shape:
            if not isinstance(size, int):  # were it 1, the rank would be another
                current().facts.require(1, "<=", largest(size - 1, 1 - size))
        return x.reshape([size for size in x.shape if size != 1])
    if isinstance(axes, Tensor):
        kept = unmasked_axes(axis_mask(axes, x.ndim), x.ndim - axes.size)
        return x.reshape(pd.index_select(pd.shape(x), kept))
    dropped = axes_in(axes, x.ndim)
    require_equal(1, *(x.shape[axis] for axis in dropped))
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@reads("Unsqueeze")
def unsqueeze(x: Tensor, axes: Setting) -> Tensor:
    rank = x.ndim + len(dims_in(axes))
    if isinstance(axes, Tensor):
        kept = unmasked_axes(axis_mask(axes, rank), x.ndim)
        return x.reshape(per_axis(pd.shape(x), kept, pd.full([rank], 1, INT64)))
    added = axes_in(axes, rank)
    need(len(set(added)) == len(added), "it names an axis twice")
    sizes = iter(x.shape)
    return x.reshape([1 if axis in added else next(sizes) for axis in range(rank)])


@reads("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    if perm is None:
        perm = list(reversed(range(x.ndim)))
    out = x.transpose(perm)
    if x.elements is None:
        return out
    return sizes_tensor(x.elements.transpose(perm).flat, out)


@reads("Expand")
def expand(x: Tensor, shape: Setting) -> Tensor:
    """Both sides broadcast, so a 1 in `shape` keeps that dim of `x`."""
    dims = current().facts.sizes(tuple(dims_in(shape)))
    return pd.broadcast_tensors([x, pd.full(dims, 0, x.dtype)])[0]


@reads("Tile")
def tile(x: Tensor, repeats: Setting) -> Tensor:
    return pd.tile(x, dims_in(repeats))


@reads("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    return pd.concat(list(inputs), axis)


@reads("Split")
def split(
    x: Tensor, split: Setting | None = None, *, axis: int, output_count: int, num_outputs: int | None = None
) -> list[Tensor]:
    if split is not None:
        return pd.split(x, dims_in(split), axis)
    count = num_outputs or output_count
    size = x.shape[wrap_axis(axis, x.ndim)]
    need(count == output_count, f"num_outputs is {count}, and it has {output_count} outputs")
    part = (size + count - 1) // count  # only the last may be shorter
    return [pd.strided_slice(x, axis, place * part, (place + 1) * part, 1) for place in range(count)]


@reads("Slice")
def strided_slice(
    x: Tensor, starts: Setting, ends: Setting, axes: Setting | None = None, steps: Setting | None = None
) -> Tensor:
    firsts = dims_in(starts)
    if axes is None:
        axes = np.arange(len(firsts))
    if steps is None:
        steps = np.ones(len(firsts), INT64)
    if isinstance(axes, Tensor) or isinstance(steps, Tensor):
        return _slice_at_run_time(x, starts, ends, axes, steps)
    for axis, start, end, step in zip(axes_in(axes, x.ndim), firsts, dims_in(ends), steps.tolist(), strict=True):
        if step < 0 and start != -1:  # a start before the axis is its first element, where Python takes none
            start = largest(start, -x.shape[axis])
        x = pd.strided_slice(x, axis, _opened(start), _opened(end), step)
    return x


def _opened(bound: Dim) -> Dim:
    """Exporters write "to the end" as any very large number."""
    if isinstance(bound, int) and abs(bound) >= 2**62:
        return END if bound > 0 else -END
    return bound


def _slice_at_run_time(x: Tensor, starts: Value, ends: Value, axes: Value, steps: Value) -> Tensor:
    """Gather along every axis, since which are cut, and in what direction, is not known yet."""
    sizes = pd.shape(x)
    step = per_axis(steps, axes, pd.full([x.ndim], 1, INT64))
    back = (step < 0).astype(INT64)
    start = per_axis(starts, axes, pd.full([x.ndim], 0, INT64))
    start = pd.minimum(pd.maximum(pd.where(start < 0, start + sizes, start), 0), sizes - back)
    end = per_axis(ends, axes, sizes)
    end = pd.minimum(pd.maximum(pd.where(end < 0, end + sizes, end), -back), sizes - back)
    counts = -((start - end) // step)
    for axis in range(x.ndim):
        x = pd.index_select(x, start[axis] + pd.arange(counts[axis]) * step[axis], axis)
    return x


@reads("Pad")
def pad(x: Tensor, pads: Setting, value: Setting | None = None, axes: Setting | None = None, *, mode: str) -> Tensor:
    count = len(dims_in(pads)) // 2
    if isinstance(axes, Tensor):
        none = pd.full([x.ndim], 0, INT64)
        befores, afters = (dims_in(per_axis(half, axes, none)) for half in pd.split_with_num(pads, 2))
        return padded(x, range(x.ndim), befores, afters, mode, value)
    if axes is None:
        axes = np.arange(x.ndim)
    widths = dims_in(pads)
    return padded(x, axes_in(axes, x.ndim), widths[:count], widths[count:], mode, value)


def padded(
    x: Tensor,
    axes: Sequence[int],
    befores: Sequence[Dim],
    afters: Sequence[Dim],
    mode: str = "constant",
    value: Value | None = None,
) -> Tensor:
    """`x` with a border along each of `axes`. A negative width crops that side."""
    source_of = chosen("mode", mode, {"constant": None, "edge": _edge, "reflect": _reflected, "wrap": pd.remainder})
    fill = 0 if value is None else lift(value).astype(x.dtype)
    for axis, before, after in zip(axes, befores, afters, strict=True):
        widths = (largest(before, 0), largest(after, 0))
        if source_of is None:
            if widths != (0, 0):
                x = pd.pad(x, replaced((0,) * (2 * x.ndim - 1), 2 * axis, *widths), fill)
            x = _cropped(x, axis, before, after)
            continue
        x = _cropped(x, axis, before, after)
        if widths != (0, 0):
            size = x.shape[axis]
            x = pd.index_select(x, source_of(positions(size + sum(widths)) - widths[0], size_tensor(size)), axis)
    return x


def _cropped(x: Tensor, axis: int, before: Dim, after: Dim) -> Tensor:
    if largest(-before, -after, 0) == 0:
        return x
    return pd.strided_slice(x, axis, largest(-before, 0), x.shape[axis] - largest(-after, 0), 1)


def _edge(place: Tensor, size: Tensor) -> Tensor:
    return pd.clip(place, 0, size - 1)


def _reflected(place: Tensor, size: Tensor) -> Tensor:
    period = pd.maximum(2 * size - 2, 1)
    return pd.minimum(place % period, period - place % period)


@reads("Trilu")
def triangle(x: Tensor, k: Setting | None = None, *, upper: int) -> Tensor:
    diagonal = positions(x.shape[-1]) - positions(x.shape[-2], 0, 2)
    offset = 0 if k is None else lift(k).reshape([])
    if upper:
        return pd.where(diagonal >= offset, x, 0)
    return pd.where(diagonal <= offset, x, 0)


@reads("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if chosen("mode", mode, {"DCR": True, "CRD": False}):
        x = pd.channel_shuffle(x, blocksize**2)
    return pd.pixel_shuffle(x, blocksize)


@reads("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    out = pd.pixel_unshuffle(x, blocksize)
    if not chosen("mode", mode, {"DCR": True, "CRD": False}):
        return out
    batch, _, *space = out.shape
    return out.reshape([batch, x.shape[1], blocksize**2, *space]).transpose([0, 2, 1, 3, 4]).reshape(out.shape)
