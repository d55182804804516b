"""Convolutions in which each channel has a filter of its own. They are too thin for a product.

A plane at a time is copied into the scratch, with zeros around it. Its columns are sorted by their remainder by the
stride, so that whatever the stride and the dilation, each tap of the filter is one dense load at a fixed offset:

    columns 0 1 2 3 4 5, stride 2, padding 1   ->   0 | 0 2 4 | 0 | 1 3 5      taps at 4, 1 and 5

For the gradient of the input, the plane is spread out instead, with zeros between its elements.

Taps that lie one below another make a `Stack`. Neighbouring rows of the result then share most of their loads.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from itertools import product as combinations
from math import prod
from typing import Generic, NamedTuple, TypeVar

from ...dialects.core.dtypes import DType
from ..codegen.elementwise import from_memory, memory_dtype
from ..codegen.floats import multiply_add
from ..codegen.function import KernelBuilder, Pointer
from ..codegen.memory import Variable
from ..codegen.values import Value, larger, select, shuffled, smaller
from ..cpu import Cpu
from ..graph.depthwise import area_of
from ..graph.nodes import Depthwise
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine, rounded_up

T = TypeVar("T")
ROWS_AT_ONCE = 8  # each has a total in a register
TAPS_AT_ONCE = 9  # of the filter's gradient, likewise
COTANGENT_ROWS = 4  # that it holds meanwhile
MAX_STACK = 7  # weights that fit in registers beside the totals


class Stack(NamedTuple):
    """Row `r` of the result has the product of its tap `t` with row `r * row_step + t` of the scratch."""

    height: int
    row_step: int

    @staticmethod
    def of(stage: Depthwise) -> "Stack":
        down, _ = stage.slides
        height = down.kernel if down.dilation == 1 and down.kernel <= MAX_STACK else 1
        return Stack(height, 1 if stage.spreads else down.stride)

    def meetings(self, rows: int) -> dict[int, list[tuple[int, int]]]:
        """For each row of the scratch, the rows of the result and the taps that read it."""
        found: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for row, tap in combinations(range(rows), range(self.height)):
            found[row * self.row_step + tap].append((row, tap))
        return found


class Table(NamedTuple, Generic[T]):
    """After these come the offsets of each stack's top tap, in the scratch and in the filter."""

    first_channel: T
    end_channel: T
    images: T
    height: T  # of the plane that is copied
    width: T
    rows: T  # of the plane that is made, or of the cotangent
    columns: T
    stacks: T
    x_image: T  # strides
    x_channel: T
    x_row: T
    y_image: T
    y_channel: T
    y_row: T
    filter_channel: T
    filter_row: T  # from one tap of a stack to the next
    origin: T  # in the scratch: where the first element goes,
    pitch: T  # the next row,
    spread: T  # the next column of the same remainder,
    remainders: T
    remainder_step: T  # and the next remainder
    row_pitch: T  # of the scratch, spread or not
    size: T


class _Direct(Candidate[Depthwise]):
    """What the two kernels share: the layout of a plane in the scratch."""

    def cost(self, stage: Depthwise, context: LaunchContext) -> int:
        copied = context.size_of(prod(stage.x.shape))
        products = context.size_of(prod(stage.y.shape)) * area_of(stage.slides)
        return (copied + products) // 8

    def launches(self, stage: Depthwise, context: LaunchContext) -> list[Launch]:
        assert all(view.strides[-1] == 1 or view.shape[-1] == 1 for view in (stage.x, stage.y))
        table, taps = _lay_out(stage, context)
        work = self.cost(stage, context)
        places = [context.place(view) for view in (stage.x, stage.filter, stage.y)]
        parts = [
            KernelArgs(places, [*table._replace(first_channel=first, end_channel=end), *taps])
            for first, end in context.ranges(table.end_channel, work)
        ]
        sums = (area_of(stage.slides) + TAPS_AT_ONCE) * context.cpu.lanes_of(stage.dtype)
        (routine,) = self.routines(stage, context.cpu)
        return [Launch(routine, parts, work, (table.size + sums) * stage.dtype.itemsize)]


class Convolution(_Direct):
    def applies(self, stage: Depthwise, cpu: Cpu) -> bool:
        return not stage.gives_filter

    def routines(self, stage: Depthwise, cpu: Cpu) -> list[Routine]:
        return [Routine(write_convolution, _options(stage))]


class FilterGradient(_Direct):
    def applies(self, stage: Depthwise, cpu: Cpu) -> bool:
        return stage.gives_filter

    def routines(self, stage: Depthwise, cpu: Cpu) -> list[Routine]:
        return [Routine(write_filter_gradient, _options(stage))]


def _options(stage: Depthwise) -> tuple[Stack | DType, ...]:
    return Stack.of(stage), *(view.buffer.dtype for view in (stage.x, stage.filter, stage.y))


def _lay_out(stage: Depthwise, context: LaunchContext) -> tuple[Table[int], list[int]]:
    """The table for all the channels, and the offsets of the stacks."""
    size_of = context.size_of
    images, channels, height, width = map(size_of, stage.x.shape)
    _, _, rows, columns = map(size_of, stage.y.shape)
    x_image, x_channel, x_row, _ = map(size_of, stage.x.strides)
    y_image, y_channel, y_row, _ = map(size_of, stage.y.strides)
    filter_channel, filter_row, filter_column = map(size_of, stage.filter.strides)
    lanes = context.cpu.lanes_of(stage.dtype)

    down, across = stage.slides
    tap_rows = [tap * down.dilation - size_of(down.before) for tap in range(down.kernel)]
    tap_columns = [tap * across.dilation - size_of(across.before) for tap in range(across.kernel)]
    if stage.spreads:  # the stride goes into the plane, and the taps go backwards
        row_spread = down.stride
        spread = across.stride
        row_step = stride = 1
        tap_rows = [-row for row in tap_rows]
        tap_columns = [-column for column in tap_columns]
    else:
        row_spread = spread = 1
        row_step = down.stride
        stride = across.stride

    top = max(0, -min(tap_rows))
    left = max(0, -(min(tap_columns) // stride))
    read_across = rounded_up(columns, lanes) + max(0, max(tap_columns) // stride)
    read_down = rounded_up(rows, ROWS_AT_ONCE) * row_step + max(0, *tap_rows)
    remainder_step = left + max(read_across, rounded_up(-(-width // stride), lanes) * spread)
    pitch = remainder_step * stride
    origin = top * pitch + left

    taps: list[int] = []
    for i, row in sorted(enumerate(tap_rows), key=operator.itemgetter(1))[:: Stack.of(stage).height]:
        for j, column in enumerate(tap_columns):
            taps.append(origin + row * pitch + column % stride * remainder_step + column // stride)
            taps.append(i * filter_row + j * filter_column)
    table = Table(
        first_channel=0,
        end_channel=channels,
        images=images,
        height=height,
        width=width,
        rows=rows,
        columns=columns,
        stacks=len(taps) // 2,
        x_image=x_image,
        x_channel=x_channel,
        x_row=x_row,
        y_image=y_image,
        y_channel=y_channel,
        y_row=y_row,
        filter_channel=filter_channel,
        filter_row=-filter_row if stage.spreads else filter_row,
        origin=origin,
        pitch=pitch * row_spread,
        spread=spread,
        remainders=stride,
        remainder_step=remainder_step,
        row_pitch=pitch,
        size=rounded_up((top + max(read_down, height * row_spread)) * pitch, lanes),
    )
    return table, taps


class _Writer(KernelBuilder):
    def __init__(self, cpu: Cpu, x_dtype: DType, dtype: DType, y_dtype: DType):
        super().__init__(cpu, [memory_dtype(x_dtype), dtype, memory_dtype(y_dtype)])
        self.x_dtype = x_dtype
        self.x, self.filter, self.y = self.operands
        self.sizes = Table(*self.entries(len(Table._fields)))
        self.taps = self.table.at(len(Table._fields))
        self.plane = self.scratch.of(dtype)
        self.lanes = cpu.lanes_of(dtype)
        self.line = cpu.per_line(dtype)
        self.zero_vector = self.number(0, dtype).spread(self.lanes)
        with self.loop(0, self.sizes.size, self.lanes) as index:
            self.plane.vector(index, self.lanes).store(self.zero_vector)

    def read(self, source: Pointer, dtype: DType, index: Value, mask: Value | None = None) -> Value:
        return from_memory(source.vector(index, self.lanes).load(mask, self.number(0, source.dtype)), dtype)

    def copy_plane(self, image: Value, channel: Value) -> None:
        """Copy a plane of `x` to the scratch. It stores whole vectors, whose spare lanes are zeros like the padding."""
        sizes = self.sizes
        lanes = self.lanes
        source = self.x.at(image * sizes.x_image + channel * sizes.x_channel)
        target = self.plane.at(sizes.origin)

        def load(row: Value, column: Value) -> Value:
            mask = self.first_lanes(sizes.width - column, lanes)
            return self.read(source, self.x_dtype, row * sizes.x_row + column, mask)

        def load_whole(row: Value, column: Value) -> Value:
            return self.read(source, self.x_dtype, row * sizes.x_row + column)

        def store(row: Value, column: Value, vector: Value) -> None:
            target.vector(row * sizes.pitch + column, vector.lanes).store(vector)

        def store_sorted(row: Value, column: Value, a: Value, b: Value) -> None:
            for remainder in (0, 1):
                picked = shuffled(a, b, range(remainder, 2 * lanes, 2))
                store(row, (column >> 1) + sizes.remainder_step * remainder, picked)

        as_it_is = sizes.remainders * sizes.spread == 1
        sorted_in_two = sizes.remainders == 2
        spread_by_two = sizes.spread == 2
        whole = (sizes.width - 1) & -lanes
        with self.when(as_it_is & (sizes.width > 0)), self.loop(0, sizes.height) as row:
            with self.loop(0, whole, lanes) as column:
                store(row, column, load_whole(row, column))
            store(row, whole, load(row, whole))
        with self.when(sorted_in_two), self.loop(0, sizes.height) as row:
            pairs = sizes.width & -(2 * lanes)
            with self.loop(0, pairs, 2 * lanes) as column:
                store_sorted(row, column, load_whole(row, column), load_whole(row, column + lanes))
            with self.when(pairs < sizes.width):
                store_sorted(row, pairs, load(row, pairs), load(row, pairs + lanes))
        with self.when(spread_by_two), self.loop(0, sizes.height) as row, self.loop(0, sizes.width, lanes) as column:
            picks = [lane // 2 + lane % 2 * lanes for lane in range(2 * lanes)]
            store(row, column * 2, shuffled(load(row, column), self.zero_vector, picks))
        otherwise = ~(as_it_is | sorted_in_two | spread_by_two)
        with self.when(otherwise), self.loop(0, sizes.height) as row, self.loop(0, sizes.width) as column:
            place = column % sizes.remainders * sizes.remainder_step + column / sizes.remainders * sizes.spread
            store(row, place, from_memory(source[row * sizes.x_row + column], self.x_dtype))

    def prefetcher(self, image: Value, channel: Value, calls: Value) -> Callable[[], None]:
        """A function that fetches the next plane in `calls` calls, so that memory is busy during this one."""
        sizes = self.sizes
        is_last = image + 1 == self.sizes.images
        start = select(
            is_last, (channel + 1) * sizes.x_channel, (image + 1) * sizes.x_image + channel * sizes.x_channel
        )
        line = self.module.cpu.per_line(self.x.dtype)
        share = (sizes.height * sizes.x_row / larger(calls, 1) + line - 1) & -line
        cursor = self.variable(start)

        def prefetch() -> None:
            with self.loop(0, share, line) as offset:
                self.x.at(cursor.get() + offset).prefetch()
            cursor.set(cursor.get() + share)

        return prefetch

    def plane_of_y(self, image: Value, channel: Value) -> Pointer:
        return self.y.at(image * self.sizes.y_image + channel * self.sizes.y_channel)


def write_convolution(cpu: Cpu, stack: Stack, x_dtype: DType, dtype: DType, y_dtype: DType) -> str:
    """Computes `y` a band of rows at a time, with a vector of totals for each row.

    `y` is dense within a plane. So the spare lanes of a row's last vector may spill into the next row, which is
    written later: the vectors of a band go from right to left.
    """
    f = _Writer(cpu, x_dtype, dtype, y_dtype)
    sizes = f.sizes
    lanes = f.lanes
    last_vector = (sizes.columns - 1) & -lanes
    area = sizes.rows * sizes.columns
    with f.loop(sizes.first_channel, sizes.end_channel) as channel, f.loop(0, sizes.images) as image:
        f.copy_plane(image, channel)
        weights = f.filter.at(channel * sizes.filter_channel)
        out = f.plane_of_y(image, channel)
        bands = (sizes.rows + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE
        vectors = last_vector / lanes + 1
        prefetch = f.prefetcher(image, channel, bands * vectors)
        with f.loop(0, sizes.rows, ROWS_AT_ONCE) as band, f.loop(0, sizes.columns, lanes) as from_right:
            prefetch()
            for row in range(0, ROWS_AT_ONCE * lanes, f.line):  # and the results of the next band
                out.at((band + ROWS_AT_ONCE) * sizes.columns + from_right * ROWS_AT_ONCE + row).prefetch()
            column = last_vector - from_right
            totals = [Variable(f.zero_vector) for _ in range(ROWS_AT_ONCE)]
            windows = f.plane.at(band * stack.row_step * sizes.row_pitch + column)
            with f.loop(0, sizes.stacks) as index:
                factors = [weights[f.taps[2 * index + 1] + sizes.filter_row * tap] for tap in range(stack.height)]
                source = windows.at(f.taps[2 * index])
                for source_row, readers in stack.meetings(ROWS_AT_ONCE).items():
                    vector = source.vector(sizes.row_pitch * source_row, lanes).load()
                    for row, tap in readers:
                        totals[row].set(multiply_add(vector, factors[tap], totals[row].get()))
            starts = [(band + row) * sizes.columns + column for row in range(ROWS_AT_ONCE)]
            with f.either(starts[-1] + lanes <= area) as (inside, near_the_end):
                with inside:
                    for start, total in zip(starts, totals, strict=True):
                        out.vector(start, lanes).store(total.get())
                with near_the_end:
                    for start, total in zip(starts, totals, strict=True):
                        with f.when(start + lanes <= area):
                            out.vector(start, lanes).store(total.get())
                        with f.when((start < area) & (start + lanes > area)):
                            out.vector(start, lanes).store(total.get(), f.first_lanes(area - start, lanes))
    return f.source()


def write_filter_gradient(cpu: Cpu, stack: Stack, x_dtype: DType, dtype: DType, y_dtype: DType) -> str:
    """Each tap has a vector of totals. A strip of a plane is summed in registers, and then added to it."""
    f = _Writer(cpu, x_dtype, dtype, y_dtype)
    sizes = f.sizes
    lanes = f.lanes
    sums = f.plane.at(sizes.size)
    stacks_at_once = TAPS_AT_ONCE // stack.height

    def add_strip(cotangent: Pointer, first: Value, column: Value, ahead: Variable) -> None:
        """For the stacks from `first` on, and one vector of each row."""
        mask = f.first_lanes(sizes.columns - column, lanes)
        totals = [[Variable(f.zero_vector) for _ in range(stack.height)] for _ in range(stacks_at_once)]
        offsets = [f.taps[2 * smaller(first + index, sizes.stacks - 1)] for index in range(stacks_at_once)]

        def add_rows(top: Value, count: int) -> None:
            for line in range(0, count * lanes, f.line):
                cotangent.at(ahead.get() + line).prefetch()
            ahead.set(ahead.get() + count * lanes)
            factors = [f.read(cotangent, y_dtype, (top + row) * sizes.y_row + column, mask) for row in range(count)]
            for source_row, readers in stack.meetings(count).items():
                source = f.plane.at((top * stack.row_step + source_row) * sizes.row_pitch + column)
                for offset, own in zip(offsets, totals, strict=True):
                    vector = source.vector(offset, lanes).load()
                    for row, tap in readers:
                        own[tap].set(multiply_add(vector, factors[row], own[tap].get()))

        whole = sizes.rows & -COTANGENT_ROWS
        with f.loop(0, whole, COTANGENT_ROWS) as top:
            add_rows(top, COTANGENT_ROWS)
        with f.loop(whole, sizes.rows) as top:
            add_rows(top, 1)
        for index, total in enumerate(chain(*totals)):
            place = sums.vector((first * stack.height + index) * lanes, lanes)
            place.store(place.load() + select(mask, total.get(), 0))

    with f.loop(sizes.first_channel, sizes.end_channel) as channel:
        with f.loop(0, sizes.stacks * stack.height + TAPS_AT_ONCE) as tap:
            sums.vector(tap * lanes, lanes).store(f.zero_vector)
        with f.loop(0, sizes.images) as image:
            f.copy_plane(image, channel)
            prefetch = f.prefetcher(image, channel, (sizes.columns + lanes - 1) / lanes)
            ahead = f.variable(sizes.y_image)
            with f.loop(0, sizes.stacks, stacks_at_once) as first, f.loop(0, sizes.columns, lanes) as column:
                prefetch()
                add_strip(f.plane_of_y(image, channel), first, column, ahead)
        with f.loop(0, sizes.stacks) as index, f.loop(0, stack.height) as tap:
            total = sums.vector((index * stack.height + tap) * lanes, lanes).load().across(operator.add)
            f.filter[channel * sizes.filter_channel + f.taps[2 * index + 1] + tap * sizes.filter_row] = total
    return f.source()
