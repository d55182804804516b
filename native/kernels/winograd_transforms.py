"""The transforms of Winograd's F(4x4, 3x3), after Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks".

A tile of an image, or a filter, becomes 36 numbers, `M t M'`, or is made from them. A vector holds one element of
several channels, so rows go through the scratch, transposed. The 36 numbers lie as `[tile, 36, channel]`.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ...dialects.core.dtypes import FLOAT32
from ..codegen.floats import multiply_add
from ..codegen.function import KernelFunction, Pointer
from ..codegen.values import Value, larger, smaller
from ..cpu import Cpu
from .packing import transposed

T = TypeVar("T")
Matrix = tuple[tuple[float, ...], ...]
SIDE = 6
# With infinity, these are where the polynomials are evaluated. They lose fewer bits than 0, 1, -1, 2 and -2.
POINTS = (Fraction(0), Fraction(2, 3), Fraction(-2, 3), Fraction(3, 2), Fraction(-3, 2))


def _matrix(rows: Sequence[Sequence[Fraction | int]]) -> Matrix:
    return tuple(tuple(map(float, row)) for row in rows)


def _powers(count: int, scales: Sequence[Fraction | int]) -> Matrix:
    at_infinity = [0] * (count - 1) + [1]
    return _matrix(
        [*([p**n / scale for n in range(count)] for p, scale in zip(POINTS, scales, strict=True)), at_infinity]
    )


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of that polynomial, from the constant term up."""
    coefficients = reduce(np.convolve, (np.array([-root, 1]) for root in roots)).tolist()
    return coefficients + [0] * (SIDE - len(coefficients))


IMAGE = _matrix([*(_with_roots([q for q in POINTS if q != p]) for p in POINTS), _with_roots(POINTS)])
FILTER = _powers(3, [prod(p - q for q in POINTS if q != p) for p in POINTS])
FLIPPED_FILTER = tuple(row[::-1] for row in FILTER)
RESULT = _powers(4, [1] * len(POINTS))


class Table(NamedTuple, Generic[T]):
    first_band: T  # a band is a row of tiles, counted through all the images
    end_band: T
    bands_in_image: T
    tiles_in_band: T
    channels: T
    height: T
    width: T
    image_stride: T
    channel_stride: T
    row_stride: T
    top: T  # the padding
    left: T
    rows: T  # that a band covers
    row_pitch: T  # in the scratch, in vectors: from one of those rows to the next,
    tile_row_pitch: T  # from one row of a tile to the next,
    tile_step: T  # and from one tile to the next
    tile_pitch: T  # among the transformed numbers
    point_pitch: T


def _combined(weights: Sequence[float], terms: Sequence[Value]) -> Value:
    (first, total), *rest = sorted(
        ((w, x) for w, x in zip(weights, terms, strict=True) if w), key=lambda pair: pair[0] != 1
    )
    total = total if first == 1 else total * first
    for weight, term in rest:
        if weight == 1:
            total = total + term
        else:
            total = multiply_add(term, weight, total)
    return total


def _forward(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """`matrix @ values`. The rows for `p` and `-p` differ only in the sign of every other term."""
    results = [_combined(matrix[0], values)]
    for plus, minus in (matrix[1:3], matrix[3:5]):
        same, opposite = (
            _combined([(a + sign * b) / 2 for a, b in zip(plus, minus, strict=True)], values) for sign in (1, -1)
        )
        results += same + opposite, same - opposite
    return [*results, _combined(matrix[5], values)]


def _backward(matrix: Matrix, values: Sequence[Value]) -> list[Value]:
    """`matrix' @ values`."""
    terms = [values[0], values[5]]
    rows = [matrix[0], matrix[5]]
    for index in (1, 3):
        terms += values[index] + values[index + 1], values[index] - values[index + 1]
        rows += (tuple((a + sign * b) / 2 for a, b in zip(*matrix[index : index + 2], strict=True)) for sign in (1, -1))
    return [_combined(weights, terms) for weights in zip(*rows, strict=True)]


class _Writer(KernelFunction):
    def __init__(self, cpu: Cpu):
        super().__init__([FLOAT32] * 2)
        self.images, self.points = self.operands
        self.sizes = Table._make(self.entries(len(Table._fields)))
        self.lanes = cpu.lanes
        self.staged, self.between = self.scratch.of(FLOAT32), self.local(FLOAT32, SIDE * SIDE * cpu.lanes)
        self.zeros = self.number(0, FLOAT32).spread(cpu.lanes)

    def row_of(self, band: Value, row: Value) -> Value:
        return band % self.sizes.bands_in_image * 4 + row - self.sizes.top

    def channel_rows(self, band: Value, channel: Value, y: Value) -> list[Pointer]:
        """Past the last channel, it is repeated."""
        sizes = self.sizes
        first = self.images.at(band / sizes.bands_in_image * sizes.image_stride + y * sizes.row_stride)
        return [
            first.at(smaller(channel + lane, sizes.channels - 1) * sizes.channel_stride) for lane in range(self.lanes)
        ]

    def places(self, band: Value, channel: Value, tile: Value) -> tuple[Pointer, Pointer]:
        """Of a tile in the scratch, and of its transform."""
        sizes = self.sizes
        number = (band - sizes.first_band) * sizes.tiles_in_band + tile
        return self.staged.at(tile * sizes.tile_step * self.lanes), self.points.at(number * sizes.tile_pitch + channel)

    def get(self, vectors: Pointer, index: Value | int) -> Value:
        return vectors.vector(index * self.lanes, self.lanes).load()

    def put(self, vectors: Pointer, index: Value | int, vector: Value) -> None:
        vectors.vector(index * self.lanes, self.lanes).store(vector)


def write_transform(cpu: Cpu, matrix: Matrix) -> str:
    f = _Writer(cpu)
    side = len(matrix[0])
    sizes = f.sizes
    lanes = f.lanes
    with f.loop(0, sizes.rows * sizes.row_pitch) as index:
        f.put(f.staged, index, f.zeros)
    with f.loop(sizes.first_band, sizes.end_band) as band, f.loop(0, sizes.channels, lanes) as channel:
        with f.loop(0, sizes.rows) as row:
            y = f.row_of(band, row)
            staged = f.staged.at((row * sizes.row_pitch + sizes.left) * lanes)
            with f.either((y >= 0) & (y < sizes.height)) as (inside, outside):
                with inside:
                    rows = f.channel_rows(band, channel, y)
                    with f.loop(0, sizes.width, lanes) as x:
                        mask = f.first_lanes(sizes.width - x, lanes)
                        square = [source.vector(x, lanes).load(mask, f.zeros) for source in rows]
                        for lane, vector in enumerate(transposed(square)):
                            f.put(staged, x + lane, vector)
                with outside, f.loop(0, sizes.width) as x:
                    f.put(staged, x, f.zeros)
        with f.loop(0, sizes.tiles_in_band) as tile:
            staged, points = f.places(band, channel, tile)
            with f.loop(0, side) as j:
                column = [f.get(staged, sizes.tile_row_pitch * i + j) for i in range(side)]
                for i, vector in enumerate(_forward(matrix, column)):
                    f.put(f.between, j + i * SIDE, vector)
            with f.loop(0, SIDE) as i:
                for j, vector in enumerate(_forward(matrix, [f.get(f.between, i * SIDE + j) for j in range(side)])):
                    points.vector((i * SIDE + j) * sizes.point_pitch, lanes).store(vector)
    return f.source()


def write_inverse(cpu: Cpu, matrix: Matrix) -> str:
    f = _Writer(cpu)
    side = len(matrix[0])
    sizes = f.sizes
    lanes = f.lanes
    with f.loop(sizes.first_band, sizes.end_band) as band, f.loop(0, sizes.channels, lanes) as channel:
        with f.loop(0, sizes.tiles_in_band) as tile:
            staged, points = f.places(band, channel, tile)
            with f.loop(0, SIDE) as i:
                row = [points.vector((i * SIDE + j) * sizes.point_pitch, lanes).load() for j in range(SIDE)]
                for j, vector in enumerate(_backward(matrix, row)):
                    f.put(f.between, i * SIDE + j, vector)
            with f.loop(0, side) as j:
                for i, vector in enumerate(_backward(matrix, [f.get(f.between, j + i * SIDE) for i in range(SIDE)])):
                    f.put(staged, sizes.tile_row_pitch * i + j, vector)
        with f.loop(0, sizes.rows) as row, f.when((y := f.row_of(band, row)) < sizes.height):
            rows = f.channel_rows(band, channel, y)
            staged = f.staged.at(row * sizes.row_pitch * lanes)
            with f.loop(0, sizes.width, lanes) as start:
                x = larger(smaller(start, sizes.width - lanes), 0)  # the last square overlaps, and so needs no mask
                square = transposed([f.get(staged, x + lane) for lane in range(lanes)])
                stores = list(zip(rows, square, strict=True))[::-1]  # so that the last channel overwrites its repeats
                with f.either(sizes.width >= lanes) as (wide, narrow):
                    for branch, mask in ((wide, False), (narrow, True)):
                        with branch:
                            for target, vector in stores:
                                target.vector(x, lanes).store(
                                    vector, f.first_lanes(sizes.width, lanes) if mask else None
                                )
    return f.source()
