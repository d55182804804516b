"""A 3x3 convolution with a quarter of the multiplications: transforms, 36 products, and the inverse transform.

    result      = inverse(transform(image) @ transform(filter))
    input's     = inverse(transform(cotangent) @ transform(flipped filter)')
    filter's    = inverse(transform(image)' @ transform(cotangent))

It is chosen when a call is planned, where the transforms cost less than they save. Large images go a few bands at a
time, so that the transformed tiles stay in the cache.
"""

from math import gcd

from ...dialects.core.dtypes import FLOAT32
from ..graph.nodes import Convolution, Product
from ..graph.operands import Operand
from ..graph.views import Buffer, View
from . import products
from .launch import KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from .winograd_transforms import FILTER, FLIPPED_FILTER, IMAGE, RESULT, SIDE, Table, write_inverse, write_transform

POINTS = SIDE * SIDE
TILE = 4
# In the time of one multiply-add of a product, for each of the 36 numbers of a tile or of a filter:
TILE_COST = 22
FILTER_COST = 28
CACHED_BYTES = 2**21  # of transformed tiles at a time,
MIN_TILES = 192  # unless that would be too few to repay packing the filters again

_ROUTINES = {
    "result": (Routine(write_transform, (FILTER,)), Routine(write_inverse, (RESULT,))),
    "input": (Routine(write_transform, (FLIPPED_FILTER,)), Routine(write_inverse, (RESULT,))),
    "filter": (Routine(write_transform, (RESULT,)), Routine(write_inverse, (FILTER,))),
}
_OF_IMAGE = Routine(write_transform, (IMAGE,))


def routines(product: Product) -> list[Routine]:
    if product.convolution:
        own = [_OF_IMAGE, *_ROUTINES[product.convolution.gives]]
    else:
        own = []
    return own + products.routines(product)


def launches(product: Product, setting: LaunchContext) -> list[Launch]:
    if product.convolution and (plan := _Plan(product.convolution, setting)).pays():
        return plan.launches()
    return products.launches(product, setting)


class _Plan:
    def __init__(self, convolution: Convolution, setting: LaunchContext):
        self.convolution = convolution
        self.setting = setting
        self.images, self.inputs, *_ = map(setting.size_of, convolution.image.shape)
        _, self.outputs, self.height, self.width = map(setting.size_of, convolution.result.shape)
        self.down = -(-self.height // TILE)
        self.across = -(-self.width // TILE)

    def pays(self) -> bool:
        tiles = self.images * self.down * self.across
        pairs = self.inputs * self.outputs
        cost = POINTS * (tiles * (pairs + (self.inputs + self.outputs) * TILE_COST) + pairs * FILTER_COST)
        return 0 < cost < 9 * self.images * self.height * self.width * pairs

    def _points(self, tiles: int, channels: int) -> View:
        """`[36, tiles, channels]`. An odd number of cache lines lies between two tiles."""
        pitch = rounded_up(channels, 16)
        tile_pitch = POINTS * pitch + 16
        return View(Buffer(FLOAT32, tiles * tile_pitch), (POINTS, tiles, channels), (pitch, tile_pitch, 1))

    def _transform(self, routine: Routine, view: View, points: View, table: Table[int]) -> Launch:
        first = table.first_band
        count = table.end_band - table.first_band
        work = count * table.tiles_in_band * table.channels * POINTS
        parts = [
            KernelArgs(
                [self.setting.place(view), place(points.buffer, start * table.tiles_in_band * table.tile_pitch)],
                table._replace(first_band=first + start, end_band=first + end),
            )
            for start, end in self.setting.ranges(count, work)
        ]
        return Launch(routine, parts, work, table.rows * table.row_pitch * self.setting.cpu.lanes * FLOAT32.itemsize)

    def _of_images(self, routine: Routine, view: View, points: View, bands: range, *, overlap: bool = False) -> Launch:
        size_of = self.setting.size_of
        lanes = self.setting.cpu.lanes
        _, channels, height, width = map(size_of, view.shape)
        top, left = self.convolution.padding if overlap else (0, 0)
        pitch = max(self.across * TILE + 2, left + rounded_up(width, lanes))
        sizes = (
            bands.start,
            bands.stop,
            self.down,
            self.across,
            channels,
            height,
            width,
            *map(size_of, view.strides[:3]),
        )
        layout = top, left, SIDE if overlap else TILE, pitch, pitch, TILE, *map(size_of, points.strides[1::-1])
        return self._transform(routine, view, points, Table._make((*sizes, *layout)))

    def _of_filters(self, routine: Routine, points: View) -> Launch:
        """A few filters of each output channel are taken as an image of one row."""
        view = self.convolution.filter
        size_of = self.setting.size_of
        outputs, inputs, *_ = map(size_of, view.shape)
        few = gcd(inputs, self.setting.cpu.lanes)
        sizes = 0, inputs // few, 1, few, outputs, 1, 9 * few, 9 * few, 9 * inputs, 0
        layout = 0, 0, 1, rounded_up(9 * few, self.setting.cpu.lanes), 3, 9, *map(size_of, points.strides[1::-1])
        return self._transform(routine, view, points, Table._make((*sizes, *layout)))

    def _multiply(self, x: View, y: View, out: View, *, accumulates: bool = False) -> list[Launch]:
        product = Product(out.shape, FLOAT32, [], Operand.of(x), Operand.of(y), Operand.of(out), accumulates)
        return products.launches(product, self.setting)

    def launches(self) -> list[Launch]:
        gives, image, filter, result, _ = self.convolution
        second, inverse = _ROUTINES[gives]
        filters = self._points(*map(self.setting.size_of, filter.shape[1::-1]))
        launches = [] if gives == "filter" else [self._of_filters(second, filters)]
        most = max(MIN_TILES, CACHED_BYTES // (POINTS * (self.inputs + self.outputs) * FLOAT32.itemsize))
        count = self.images * self.down
        at_once = -(-count // max(1, count * self.across // most))
        all_tiles, all_results = (self._points(at_once * self.across, size) for size in (self.inputs, self.outputs))
        multiplications: dict[tuple[int, bool], list[Launch]] = {}
        for first in range(0, count, at_once):
            bands = range(first, min(first + at_once, count))
            tiles, results = (view.narrowed(1, 0, len(bands) * self.across) for view in (all_tiles, all_results))
            accumulates = gives == "filter" and first > 0
            key = len(bands), accumulates
            if key not in multiplications:
                if gives == "filter":
                    multiplications[key] = self._multiply(tiles.mT, results, filters, accumulates=accumulates)
                else:
                    multiplications[key] = self._multiply(tiles, filters.mT if gives == "input" else filters, results)
            launches.append(self._of_images(_OF_IMAGE, image, tiles, bands, overlap=True))
            if gives == "filter":
                launches += self._of_images(second, result, results, bands), *multiplications[key]
            else:
                launches += *multiplications[key], self._of_images(inverse, result, results, bands)
        if gives == "filter":
            return [*launches, self._of_filters(inverse, filters)]
        return launches
