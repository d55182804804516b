"""A product at known sizes: which loops make its rows, columns, depth and batch, and how it is cut into blocks."""

from collections.abc import Sequence
from itertools import chain, islice
from math import prod
from typing import NamedTuple

from ..graph.nodes import Product
from ..graph.operands import Operand
from ..graph.views import Buffer
from .contraction import (
    AXES,
    IMAGE_WORDS,
    PACK,
    PACK_ONLY,
    PACKED,
    TILE_ROWS,
    Table,
    Tiling,
    fixed_scratch,
    write_contraction,
)
from .launch import BufferOffset, KernelArgs, Launch, LaunchContext, Routine, place, rounded_up
from .packing import MAX_BLOCK_LENGTH

MAX_DEPTH_BYTES = 2048  # bytes of a row of x; six of them leave most of the first-level cache to y
Y_BLOCK = 3 * 2**13  # bytes for each lane: under half of the second-level cache, which grows with the vectors
NO_IMAGE = (0,) * IMAGE_WORDS

Loop = tuple[int, int, int, int]  # size, stride, and the steps down and across the image
Axis = list[Loop]  # outermost first


class Matrices(NamedTuple):
    place: BufferOffset
    image: Sequence[int]
    batch: Axis
    rows: Axis
    columns: Axis

    @property
    def mT(self) -> "Matrices":
        return self._replace(rows=self.columns, columns=self.rows)


def routines(product: Product) -> list[Routine]:
    return [Routine(write_contraction, (product.dtype,))]


def launches(product: Product, setting: LaunchContext) -> list[Launch]:
    return _Blocking(product, setting).launches(PACK)


def hoisted_launches(product: Product, setting: LaunchContext) -> tuple[list[Launch], list[Launch]]:
    """For a loop that does not change `y`: launches that pack it once, and those of each trip."""
    blocking = _Blocking(product, setting)
    if blocking.is_turned or blocking.matrices != 1:
        return [], blocking.launches(PACK)
    return blocking.launches(PACK_ONLY), blocking.launches(PACKED)


def _axes(operand: Operand, setting: LaunchContext) -> list[Axis]:
    size_of = setting.size_of
    view = operand.view
    steps = [map(size_of, guard.view.strides) for guard in operand.guards] or [(0,) * len(view.shape)] * 2
    loops = zip(map(size_of, view.shape), map(size_of, view.strides), *steps, strict=True)
    return [list(islice(loops, rank)) for rank in operand.ranks]  # pyright: ignore[reportReturnType]


def _size(axis: Axis) -> int:
    return prod([loop[0] for loop in axis])


def as_matrices(product: Product, setting: LaunchContext) -> tuple[Matrices, Matrices, Matrices]:
    """Each axis joins the batch, the rows, the columns or the depth, by the operands in which its size is not 1.

    So `[m, k] @ [b, k, n]` is one product with `b * n` columns, and `[b, m, k] @ [b, k, n]`, summed over `b`, is one
    with the depth `b * k`.
    """
    operands = product.x, product.y, product.out
    (*x_batch, x_rows, x_depth), (*y_batch, y_depth, y_columns), (*out_batch, out_rows, out_columns) = (
        _axes(operand, setting) for operand in operands
    )
    x, y, out = (Matrices(setting.place(operand.view), _image(operand, setting), [], [], []) for operand in operands)
    for of_x, of_y, of_out in (
        *zip(x_batch, y_batch, out_batch, strict=True),
        (x_rows, [], out_rows),
        ([], y_columns, out_columns),
        (x_depth, y_depth, []),
    ):
        in_x = _size(of_x)
        in_y = _size(of_y)
        if _size(of_out) == 1:
            x.columns.extend(of_x if in_x != 1 else [(in_y, 0, 0, 0)])
            y.rows.extend(of_y if in_y != 1 else [(in_x, 0, 0, 0)])
        elif in_y == 1:
            x.rows.extend(of_x)
            out.rows.extend(of_out)
        elif in_x == 1:
            y.columns.extend(of_y)
            out.columns.extend(of_out)
        else:
            for matrices, axis in ((x, of_x), (y, of_y), (out, of_out)):
                matrices.batch.extend(axis)
    return x, y, out


def _image(operand: Operand, setting: LaunchContext) -> Sequence[int]:
    if not operand.guards:
        return NO_IMAGE
    origin = (guard.view.offset for guard in operand.guards)
    extents = (guard.extent for guard in operand.guards)
    return 1, *map(setting.size_of, (*origin, *extents))


def _merged(axis: Axis) -> Axis:
    """As few loops as can be, and at least one, innermost first."""
    loops: Axis = []
    for loop in reversed(axis):
        if loop[0] != 1:
            size, stride, down, across = loops[-1] if loops else loop
            if loops and loop[1:] == (size * stride, size * down, size * across):
                loops[-1] = (size * loop[0], stride, down, across)
            else:
                loops.append(loop)
    return loops or [(1, 1, 0, 0)]


def _evenly(count: int, most: int, unit: int) -> int:
    """The size of the fewest equal blocks."""
    blocks = max(1, -(-count // (max(most // unit, 1) * unit)))
    return rounded_up(max(1, -(-count // blocks)), unit)


class _Blocking:
    def __init__(self, product: Product, setting: LaunchContext):
        self.product = product
        self.setting = setting
        self.tiling = Tiling.of(setting.cpu, product.dtype)
        x, y, out = as_matrices(product, setting)
        self.is_turned = self._turning_pays(out)
        if self.is_turned:
            x, y, out = y.mT, x.mT, out.mT
        self.places = [x.place, y.place, out.place]
        self.matrices, self.rows, self.columns, self.depth = map(_size, (*out[2:], x.columns))
        axes = [_merged(axis) for matrices in (x, y, out) for axis in matrices[2:]]
        self.description = [*x.image, *y.image]
        start = len(Table._fields) + 2 * IMAGE_WORDS + AXES
        for axis in axes:
            self.description.append(start)
            start += 1 + 4 * len(axis)
        for axis in axes:
            self.description += chain([len(axis)], *axis)
        self.kept: dict[int, Buffer] = {}  # packed copies of y, by their first column

    def _turning_pays(self, out: Matrices) -> bool:
        """Whether to compute the transpose, so that a tile's vectors lie along the dense axis of the result."""
        height, down, *_ = _merged(out.rows)[0]
        width, across, *_ = _merged(out.columns)[0]
        return down == 1 and height > 1 and (across != 1 or width == 1)

    def launches(self, mode: int) -> list[Launch]:
        setting = self.setting
        tiling = self.tiling
        itemsize = self.product.dtype.itemsize
        if 0 in (self.matrices, self.rows, self.columns):
            return []
        work = self.matrices * (self.rows + 8) * (self.columns + 8) * (self.depth + 8) // (2 * tiling.lanes)
        matrices = [(0, self.matrices)]
        rows = [(0, self.rows)]
        columns = [(0, self.columns)]
        shares = setting.shares(work)
        if self.matrices % shares == 0 or self.matrices >= 4 * shares:
            matrices = setting.ranges(self.matrices, work)
        elif self.rows > self.columns and mode == PACK:  # each thread packs all of the operand that is not cut
            rows = setting.ranges(self.rows, work, TILE_ROWS)
        else:
            columns = setting.ranges(self.columns, work, tiling.panel)
        depth = _evenly(self.depth, MAX_DEPTH_BYTES // itemsize, tiling.lanes)
        widest = min(Y_BLOCK * setting.cpu.lanes // itemsize // depth, MAX_BLOCK_LENGTH - tiling.panel)
        block_columns = _evenly(max(end - first for first, end in columns), widest, tiling.panel)
        block_rows = _evenly(max(end - first for first, end in rows), MAX_BLOCK_LENGTH, TILE_ROWS)
        x_pitch = rounded_up(depth * itemsize, 128) // itemsize + 64 // itemsize  # an odd number of cache lines
        x_start = block_columns * (depth + 1)
        packed = x_start + rounded_up(block_rows, tiling.lanes) * x_pitch
        blocks = block_rows, block_columns, depth, x_pitch, x_start
        parts: list[KernelArgs] = []
        for bounds in ((*m, *r, *c) for m in matrices for r in rows for c in columns):
            kept = self.places[1]
            if mode != PACK:
                size = rounded_up(bounds[-1] - bounds[-2], tiling.panel) * (depth + 1) * (self.depth // depth + 1)
                kept = place(self.kept.setdefault(bounds[-2], Buffer(self.product.dtype, size)))
            table = Table(*bounds, self.depth, *blocks, self.product.accumulates, mode)
            if mode == PACK_ONLY:
                operands = [kept, self.places[1], kept]
            else:
                operands = self.places
            parts.append(KernelArgs([*operands, kept], [*table, *self.description]))
        scratch = fixed_scratch(tiling, self.product.dtype) + packed * itemsize
        return [Launch(routines(self.product)[0], parts, work, scratch)]
