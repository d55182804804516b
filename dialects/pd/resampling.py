"""Reading an image between its pixels: along an axis through a filter, or at scattered points."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from ..core.dtypes import INT64
from ..core.handler import current
from ..core.tensor import Tensor
from ..shapes.dims import largest
from .arithmetic import add_n, clip, maximum, multiply
from .constraints import replaced, require_float
from .indexing import index_select
from .logic import where
from .movement import move_axis
from .ranges import positions
from .slicing import pad
from .sources import size_tensor
from .unary import ceil, floor


class Filter(NamedTuple):
    weight: Callable[[Tensor], Tensor]  # of a pixel at a distance
    radius: int  # from which on the weight is 0


def linear(distance: Tensor) -> Tensor:
    return maximum(1 - distance, 0)


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' filter, whose slope at a distance of 1 is `a`."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return where(distance < 1, near, where(distance < 2, far, 0))


def filtered(
    x: Tensor, axis: int, source: Tensor, filter: Filter, widening: Tensor | None, *, repeats_border: bool
) -> Tensor:
    """`x` read at the coordinates `source` along `axis`: a weighted mean of the pixels around each.

    Against aliasing, the filter is stretched by `widening`. Pixels outside repeat the border, or else do not count.
    """
    require_float(x)
    radius = filter.radius
    if widening is not None:
        radius = largest(current().elements(ceil(widening * radius).astype(INT64))[0], 1)
    pixels = floor(source).astype(INT64)[:, None] + (positions(2 * radius) + 1 - radius)
    distance = abs(pixels.astype(source.dtype) - source[:, None])
    if widening is not None:
        distance = distance / widening
    inside = clip(pixels, 0, size_tensor(x.shape[axis] - 1))
    weights = filter.weight(distance)
    if not repeats_border:
        weights = where(pixels == inside, weights, 0)
    weights = (weights / weights.sum(1, keepdim=True)).astype(x.dtype)
    weights = weights.reshape([*pixels.shape, *[1] * (x.ndim - axis - 1)])
    if widening is None:
        return add_n([index_select(x, inside[:, tap], axis) * weights[:, tap] for tap in range(2 * filter.radius)])
    taps = index_select(x, inside.reshape([pixels.size]), axis).reshape(replaced(x.shape, axis, *pixels.shape))
    return (taps * weights).sum(axis + 1)


class Neighbour(NamedTuple):
    """Along one axis, a pixel near each point, and its weight. Both are floats of `[N, points]`."""

    pixel: Tensor
    weight: Tensor


def linear_neighbours(place: Tensor) -> list[Neighbour]:
    below = floor(place)
    return [Neighbour(below, 1 - (place - below)), Neighbour(below + 1, place - below)]


def sampled(x: Tensor, neighbours: Sequence[Sequence[Neighbour]]) -> Tensor:
    """`[N, C, *space]` read at some points, as `[N, points, C]`, given their neighbours along each axis of space.

    The channels of a pixel become a row of a table, so that one index serves them all. Pixels outside read a last
    row, of zeros.
    """
    batch, channels, *space = x.shape
    outside = batch * math.prod(space)
    table = pad(move_axis(x, 1, -1).reshape([outside, channels]), [0, 1, 0, 0])
    terms: list[Tensor] = []
    for corner in itertools.product(*neighbours):
        row = positions(batch, 0, 2)
        inside: Tensor | bool = True
        for (pixel, _), size in zip(corner, space, strict=True):
            within = (pixel >= 0) & (pixel < size)
            row = row * size + where(within, pixel, 0).astype(INT64)
            inside = within & inside
        values = index_select(table, where(inside, row, size_tensor(outside)).reshape([row.size]))
        weight = reduce(multiply, (each.weight for each in corner))
        terms.append(values * weight.reshape([row.size, 1]))
    return add_n(terms).reshape([*neighbours[0][0].pixel.shape, channels])
