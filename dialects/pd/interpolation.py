"""Ops that resample images. Coordinates are computed one axis at a time, and the pixels are gathered."""

import math
from functools import partial
from typing import Literal

from ..core.dtypes import FLOAT32, FLOAT64, INT64, DType
from ..core.grad_op import shape_of
from ..core.handler import current
from ..core.op import Op, op
from ..core.params import Ints, Numbers, Reference, Sizes
from ..core.tensor import Tensor
from ..errors import need
from ..shapes.dims import Dim, Shape, largest, typical
from .arithmetic import add_n, clip, maximum
from .constraints import common_dtype, require_at_most, require_equal, require_float, require_rank
from .indexing import index_select
from .logic import where
from .movement import move_axis
from .ranges import positions
from .resampling import Filter, Neighbour, cubic, filtered, linear, linear_neighbours, sampled
from .sources import full, scalar, size_tensor
from .unary import floor, round

AnyLayout = Literal["NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"]


def _count(dim: Dim, dtype: DType = FLOAT64) -> Tensor:
    return size_tensor(dim).astype(dtype)


def scaled_size(size: Dim, factor: float | Tensor, dtype: DType = FLOAT64) -> Dim:
    """`int(size * factor)`, computed in `dtype`. Only a short binary fraction gives a product that is never rounded."""
    if not isinstance(factor, Tensor):
        need(0 < factor < math.inf, f"a scale must be positive, not {factor}")
        numerator, denominator = factor.as_integer_ratio()
        if denominator <= 1024:
            return size * numerator // denominator
        if isinstance(size, int):
            return int(dtype.type(size * factor))
    return largest(current().elements((_count(size) * factor).astype(dtype).astype(INT64))[0], 0)


def _step(size: Dim, count: Dim, factor: float | Tensor | None, align_corners: bool) -> Tensor:
    """The distance in the input between neighbours of the output."""
    if align_corners:
        return _count(size - 1) / _count(largest(count - 1, 1))
    if factor is None:
        return _count(size) / _count(largest(count, 1))
    return 1 / scalar(factor, FLOAT64)


def _cubic_weights(t: Tensor) -> dict[int, Tensor]:
    """Keys' kernel, with a = -0.75, at the four nearest pixels."""
    u = 1 - t
    return {
        -1: -0.75 * t * u * u,
        0: (1.25 * t - 2.25) * t * t + 1,
        1: (1.25 * u - 2.25) * u * u + 1,
        2: -0.75 * u * t * t,
    }


def _resample(x: Tensor, axis: int, source: Tensor, method: str) -> Tensor:
    """`x` read at the coordinates `source` along `axis`. The border repeats."""
    below = floor(source)
    last = size_tensor(x.shape[axis] - 1)

    def pixels(offset: int) -> Tensor:
        return index_select(x, clip(below.astype(INT64) + offset, 0, last), axis)

    if method == "nearest":
        return pixels(0)
    require_float(x)
    t = (source - below).reshape([source.size, *[1] * (x.ndim - axis - 1)])
    weights = _cubic_weights(t) if method == "bicubic" else {0: 1 - t, 1: t}
    return add_n([pixels(offset) * weight.astype(x.dtype) for offset, weight in weights.items()])


def _sources(count: Dim, step: Tensor, method: str, align_corners: bool, align_mode: int) -> Tensor:
    """The coordinate in the input of each pixel of the output."""
    if method == "nearest":  # Paddle rounds to float32, which decides the pixel at a boundary
        source = positions(count).astype(FLOAT32) * step.astype(FLOAT32)
        if not align_corners:
            return source
        return source.astype(FLOAT64) + 0.5
    pixel = positions(count).astype(FLOAT64)
    if align_corners or (align_mode == 1 and method != "bicubic"):
        return pixel * step
    source = (pixel + 0.5) * step - 0.5
    if method == "bicubic":
        return source
    return clip(source, 0)


def _new_sizes(
    space: Shape, out_size: Shape | None, sizes: Shape | None, scales: Tensor | None, fixed: Ints, scale: Numbers
) -> tuple[Shape, list[float | Tensor]]:
    """The sizes of the result, from the first of Paddle's many ways to give them that is used, and any scales."""
    rank = len(space)
    factors: list[float | Tensor] = []
    if not sizes and scales is not None:
        factors.extend(scales.reshape([-1]).astype(FLOAT64))
    elif not sizes:
        factors.extend(scale)
    if len(factors) == 1:
        factors *= rank
    need(len(factors) in (0, rank), f"it needs one scale, or {rank}")
    counts: Shape = sizes or out_size or tuple(map(scaled_size, space, factors))
    if not counts:
        counts = fixed[-rank:]
        need(min(fixed[-rank:]) > 0, "it needs a positive size or scale for each axis")
    need(len(counts) == rank, f"it needs {rank} sizes")
    return current().facts.sizes(counts), factors


def _grows(size: Dim, count: Dim) -> bool:
    """A guess. A size that is open may be far above any that is fixed."""
    return isinstance(size, int) == isinstance(count, int) and typical(count) > typical(size)


def _interpolation(method: str, *ranks: int) -> Op[Tensor]:
    def interpolate(
        x: Tensor,
        out_size: Sizes | None = None,
        size_tensor: Sizes | None = None,
        scale_tensor: Reference | None = None,
        data_format: AnyLayout = "NCHW",
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: Numbers = (),
        interp_method: str = method,
        align_corners: bool = True,
        align_mode: int = 1,
    ) -> Tensor:
        """`x` resized to the first that is given of `size_tensor`, `out_size`, a scale, and `out_d` to `out_w`.

        `align_corners` maps the centres of the corner pixels onto each other. Otherwise the outer edges are mapped,
        except that linear interpolation with `align_mode` 1, like "nearest", maps only the first pixel's centre.
        """
        require_rank(x, *(rank + 2 for rank in ranks))
        need(interp_method == method and align_mode in (0, 1), f"interp_method must be {method}, and align_mode 0 or 1")
        first = 1 if data_format.endswith("C") else 2
        space = x.shape[first : first + x.ndim - 2]
        counts, factors = _new_sizes(space, out_size, size_tensor, scale_tensor, (out_d, out_h, out_w), scale)
        axes = list(enumerate(zip(space, counts, strict=True)))
        if _grows(space[0], counts[0]):  # the last axis is the dearest, so it goes where the image is smaller
            axes.reverse()
        for axis, (size, count) in axes:
            require_at_most(1, size)
            step = _step(size, count, factors[axis] if factors else None, align_corners)
            if method in ("bilinear", "bicubic"):  # Paddle takes a lone pixel from the start, in these two only
                step = where(_count(count) == 1, 0, step)
            if factors:  # a scale that changes no size leaves the image as it is
                change = sum(largest(a - b, b - a) for a, b in zip(space, counts, strict=True))
                step = where(_count(change) == 0, 1, step)
            x = _resample(x, first + axis, _sources(count, step, method, align_corners, align_mode), method)
        return x

    return op(name=f"pd.{method}_interp", saves=[shape_of("x"), "scale_tensor"])(interpolate)


nearest_interp = _interpolation("nearest", 2, 3)
bicubic_interp = _interpolation("bicubic", 2)
linear_interp = _interpolation("linear", 1)
bilinear_interp = _interpolation("bilinear", 2)
trilinear_interp = _interpolation("trilinear", 3)


@op(saves=[shape_of("x"), "scale_tensor"])
def interp_antialias(
    x: Tensor,
    out_size: Sizes | None = None,
    size_tensor: Sizes | None = None,
    scale_tensor: Reference | None = None,
    data_format: Literal["NCHW", "NHWC"] = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Numbers = (),
    interp_method: Literal["bilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
    align_mode: int = 1,
) -> Tensor:
    """`x` resized as Pillow does it: where the image shrinks, the filter widens, so that every pixel counts.

    The sizes are given as for `bilinear_interp`. `align_corners` changes only the step, and `align_mode` nothing.
    """
    require_rank(x, 4)
    first = 1 if data_format == "NHWC" else 2
    space = x.shape[first : first + 2]
    counts, factors = _new_sizes(space, out_size, size_tensor, scale_tensor, (out_h, out_w), scale)
    filter = Filter(linear, 1) if interp_method == "bilinear" else Filter(partial(cubic, a=-0.5), 2)
    for axis, (size, count) in enumerate(zip(space, counts, strict=True)):
        require_at_most(1, size)
        step = _step(size, count, factors[axis] if factors else None, align_corners)
        if align_corners:
            step = where(_count(count) == 1, 0, step)
        source = (positions(count).astype(FLOAT64) + 0.5) * step - 0.5
        x = filtered(x, first + axis, source, filter, maximum(step, 1), repeats_border=False)
    return x


def _pixel_coordinate(relative: Tensor, size: Dim, padding_mode: str, align_corners: bool) -> Tensor:
    """From -1 to 1 across the image, to a place among its pixels."""
    if align_corners:
        span = size - 1
        margin = 0
    else:
        span = size
        margin = 0.5
    place = (relative + 1) * span / 2
    if padding_mode == "reflection":
        place = place % largest(2 * span, 1)
        place = where(place > span, 2 * span - place, place)
    place = place - margin
    if padding_mode == "zeros":  # far outside all is zeros, and bounding the place keeps its weights finite
        low = -2
        high = size + 1
    else:
        low = 0
        high = size - 1
    return where(place < low, low, where(place >= high, _count(high, place.dtype), place))


@op
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Tensor:
    """`x`, which is `[N, C, *space]`, read at the points of `grid`, which is `[N, *points, axes of space]`.

    A point's coordinates run from -1 to 1, and the one for the last axis comes first.
    """
    require_rank(x, 4, 5)
    require_rank(grid, x.ndim)
    require_float(x)
    common_dtype(x, grid)
    require_equal(grid.shape[-1], x.ndim - 2)
    batch = require_equal(x.shape[0], grid.shape[0])
    channels = x.shape[1]
    space = x.shape[2:]
    count = math.prod(grid.shape[1:-1])
    points = grid.reshape([batch, count, len(space)])
    neighbours: list[list[Neighbour]] = []
    for axis, size in enumerate(space):
        require_at_most(1, size)
        place = _pixel_coordinate(points[..., -1 - axis], size, padding_mode, align_corners)
        if mode == "nearest":
            neighbours.append([Neighbour(round(place), full(place.shape, 1, x.dtype))])
        else:
            neighbours.append(linear_neighbours(place))
    return move_axis(sampled(x, neighbours).reshape([batch, *grid.shape[1:-1], channels]), -1, 1)
