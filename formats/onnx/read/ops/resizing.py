"""Ops that resample images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from .....dialects import pd
from .....dialects.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64
from .....dialects.core.params import lift, wrap_axis
from .....dialects.core.tensor import Tensor
from .....dialects.errors import Error, need
from .....dialects.pd.interpolation import scaled_size
from .....dialects.pd.ranges import positions
from .....dialects.pd.resampling import Filter, cubic, filtered, linear
from .....dialects.pd.sources import size_tensor
from .....dialects.shapes.dims import Dim, largest
from ..registry import Setting, Value, reads
from ..settings import chosen, dims_in

ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: pd.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: pd.floor(x + 0.5),
    "floor": pd.floor,
    "ceil": pd.ceil,
}


@dataclass(frozen=True)
class Stretch:
    """One axis goes from `size` pixels to `count`. `scale` is their ratio before `count` was rounded."""

    axis: int
    size: Dim
    count: Dim
    scale: Tensor
    keeps_pixels: bool


def _real(dim: Dim) -> Tensor:
    return size_tensor(dim).astype(FLOAT64)


def _by_scales(x: Tensor, axes: Sequence[int], scales: Value) -> list[Stretch]:
    need(scales.shape == (len(axes),), f"it needs {len(axes)} scales")
    stretches: list[Stretch] = []
    for place, axis in enumerate(axes):
        size = x.shape[axis]
        if isinstance(scales, Tensor):
            scale = scales[place].astype(FLOAT64)
            count = largest(dims_in((_real(size) * scale).astype(FLOAT32).astype(INT64))[0], 0)
            stretches.append(Stretch(axis, size, count, scale, False))
        else:
            factor = float(scales[place])
            count = scaled_size(size, factor, FLOAT32)
            stretches.append(Stretch(axis, size, count, pd.full([], factor, FLOAT64), factor == 1))
    return stretches


def _by_sizes(x: Tensor, axes: Sequence[int], sizes: Value, policy: str) -> list[Stretch]:
    counts = dims_in(sizes)
    need(len(counts) == len(axes), f"it needs {len(axes)} sizes")
    stretches = [
        Stretch(axis, x.shape[axis], count, _real(count) / _real(x.shape[axis]), count == x.shape[axis])
        for axis, count in zip(axes, counts, strict=True)
    ]
    pick = chosen("policy", policy, {"stretch": None, "not_larger": pd.minimum, "not_smaller": pd.maximum})
    if pick is None:
        return stretches
    scale = reduce(pick, (each.scale for each in stretches))
    counts = [dims_in((scale * _real(each.size) + 0.5).astype(INT64))[0] for each in stretches]
    return [Stretch(axis, x.shape[axis], count, scale, False) for axis, count in zip(axes, counts, strict=True)]


def _sources(stretch: Stretch, mode: str, region: tuple[Tensor, Tensor] | None) -> Tensor:
    """The coordinate in the input of each pixel of the output."""
    pixel = positions(stretch.count).astype(FLOAT64)
    size = _real(stretch.size)
    length = size * stretch.scale
    is_single = _real(stretch.count) == 1
    centred = (pixel + 0.5) / stretch.scale - 0.5
    fraction = pixel / pd.where(is_single, 1, _real(stretch.count) - 1)
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + size / 2 * (1 - _real(stretch.count) / length)
        case "pytorch_half_pixel":
            return pd.where(is_single, 0, centred)
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return pixel / stretch.scale
        case "align_corners":
            return fraction * (size - 1)
        case "tf_crop_and_resize" if region:
            start, end = region
            return (start + pd.where(is_single, 0.5, fraction) * (end - start)) * (size - 1)
        case _:
            raise Error(f"the coordinate_transformation_mode {mode!r:.40} is not supported")


@reads("Resize")
def resize(
    x: Tensor,
    roi: Setting | None = None,
    scales: Setting | None = None,
    sizes: Setting | None = None,
    *,
    opset: int,
    mode: str,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    """The defaults are for opset 10, which has none of these attributes, and no `roi`."""
    if opset < 11:
        scales = roi
    axes = [wrap_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    if sizes is not None and sizes.size != 0:
        stretches = _by_sizes(x, axes, sizes, keep_aspect_ratio_policy)
    elif scales is not None:
        stretches = _by_scales(x, axes, scales)
    else:
        raise Error("it needs scales or sizes")
    filters = {"nearest": None, "linear": Filter(linear, 1), "cubic": Filter(partial(cubic, a=cubic_coeff_a), 2)}
    filter = chosen("mode", mode, filters)
    need(filter is None or x.dtype in FLOATS, f"only the mode nearest is supported for {x.dtype}")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    for place, stretch in enumerate(stretches):
        if stretch.keeps_pixels and not crops:
            continue
        region = None
        if crops and roi is not None:
            bounds = lift(roi).astype(FLOAT64)
            region = (bounds[place], bounds[len(axes) + place])
        # Rounding to float32 puts a coordinate that is whole, or half, but for rounding, on the right side.
        source = _sources(stretch, coordinate_transformation_mode, region)
        rounded = source.astype(FLOAT32)
        if filter is None:
            nearest = chosen("nearest_mode", nearest_mode, ROUNDINGS)(rounded)
            if opset < 11:  # which rounds up where it shrinks
                nearest = pd.where(stretch.scale < 1, pd.ceil(rounded), nearest)
            x = pd.index_select(x, pd.clip(nearest.astype(INT64), 0, size_tensor(stretch.size - 1)), stretch.axis)
        else:
            widening = pd.maximum(1 / stretch.scale, 1) if antialias else None
            x = filtered(x, stretch.axis, source, filter, widening, repeats_border=not exclude_outside)
        if crops:
            is_outside = (rounded < 0) | (rounded > stretch.size - 1)
            x = pd.where(
                is_outside.reshape([stretch.count, *[1] * (x.ndim - stretch.axis - 1)]), extrapolation_value, x
            )
    return x


@reads("Upsample")
def upsample(x: Tensor, scales: Setting, *, mode: str) -> Tensor:
    return resize(x, scales, opset=10, mode=mode)


@reads("GridSample")
def grid_sample(x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int) -> Tensor:
    mode = chosen("mode", mode, {"linear": "bilinear", "bilinear": "bilinear", "nearest": "nearest"})
    return pd.grid_sample(x, grid.astype(x.dtype), mode, padding_mode, bool(align_corners))


@reads("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    """`pd.roi_align` takes the boxes image by image, so they are sorted, and the results put back."""
    chosen("mode", mode, {"avg": None})
    aligned = chosen("mode", coordinate_transformation_mode, {"half_pixel": True, "output_half_pixel": False})
    order = pd.argsort(images)[1]
    counts = pd.index_add(pd.full([x.shape[0]], 0, INT32), images, pd.full(images.shape, 1, INT32))
    boxes = pd.index_select(boxes, order)
    out = pd.roi_align(x, boxes, counts, output_height, output_width, spatial_scale, sampling_ratio, aligned)
    return pd.index_select(out, pd.argsort(order)[1])
