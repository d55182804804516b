"""Copies a block of a contraction's operand into the order in which the micro-kernel reads it.

An axis of the operand is several loops taken as one, such as a convolution's (image, row, column). An `OffsetTable`
lists where each index of a block lies, so the element at (i, j) is at `offsets[i] + other_offsets[j]`. It also has
coordinates in the image, which add up likewise. An element outside the image is padding: it is 0, and is never read.
"""

from collections.abc import Sequence
from itertools import product as combinations
from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import BOOL, INT32, INT64, DType
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.values import UINT32, Value, select, shuffled, smaller
from ...cpu import Cpu

T = TypeVar("T")
MAX_BLOCK_LENGTH = 1056  # indices
_SLACK = 16  # a vector that starts within the block may end beyond it
_CAPACITY = MAX_BLOCK_LENGTH + _SLACK
_COUNT, _STEP, _IS_REGULAR, _STRETCH = range(4)  # the first words of an offset table
_HEADER_WORDS = 8
OFFSET_TABLE_WORDS = _HEADER_WORDS + 2 * _CAPACITY
TURNED_AT_ONCE = 32  # rows that go to the staging area, before they are transposed
STAGING_PITCH = _CAPACITY


class Image(NamedTuple, Generic[T]):
    """The image that an operand's windows look at."""

    is_padded: T  # if not, the rest are not used
    top: T  # the coordinates of the operand's first element
    left: T
    height: T
    width: T


class OffsetTable:
    """For each index in one block of an axis, its element offset and its (y, x) in the image."""

    def __init__(self, words: Pointer):
        self.words = words
        self.offsets = words.at(_HEADER_WORDS)
        self.ys = self.offsets.at(_CAPACITY).of(INT32)
        self.xs = self.ys.at(_CAPACITY)

    @property
    def count(self) -> Value:
        return self.words[_COUNT]

    @property
    def step(self) -> Value:
        """The stride of the innermost loop."""
        return self.words[_STEP]

    @property
    def is_regular(self) -> Value:
        """Whether that stride holds throughout the block."""
        return self.words[_IS_REGULAR] != 0

    @property
    def stretch(self) -> Value:
        """How many indices in a row lie near enough to be loaded as vectors."""
        return self.words[_STRETCH]

    @property
    def is_dense(self) -> Value:
        return self.is_regular & (self.step == 1)


def write_fill_offsets(parent: FunctionBuilder) -> FunctionBuilder:
    """`fill_offsets(table, axis, first, count)` fills an `OffsetTable` for `count` indices from `first` on.

    An axis is a count of loops, and then each loop's size, stride and steps down and across, innermost first.
    """
    f = parent.helper("fill_offsets", [INT64, INT64], 2)
    words, axis = f.pointers
    first, count = f.numbers
    lanes = 8
    block = OffsetTable(words)

    def read_loop(index: Value | int) -> list[Value]:
        return [axis[1 + 4 * index + word] for word in range(4)]

    inner_size, *inner_steps = read_loop(0)
    inner_stride = inner_steps[0]
    words[_COUNT] = count
    words[_STEP] = inner_stride
    words[_STRETCH] = select((inner_stride == 1) | (inner_stride == 2), smaller(inner_size, count), 0)
    done = f.variable(0)
    with f.as_long_as(lambda: done.get() < count):  # once for each run of the innermost loop
        rest = f.variable(first + done.get())
        starts = [f.variable(0) for _ in inner_steps]
        with f.loop(0, axis[0]) as loop:
            size, *steps = read_loop(loop)
            for start, step in zip(starts, steps, strict=True):
                start.set(start.get() + rest.get() % size * step)
            rest.set(rest.get() / size)
        length = smaller(inner_size - (first + done.get()) % inner_size, count - done.get())
        words[_IS_REGULAR] = (length == count).astype(INT64)
        for array, start, step in zip((block.offsets, block.ys, block.xs), starts, inner_steps, strict=True):
            stride = step.astype(array.dtype)
            vector = start.get().astype(array.dtype) + f.number(range(lanes), array.dtype) * stride
            with f.loop(0, length, lanes) as place:
                array.vector(done.get() + place, lanes).store(vector + place.astype(array.dtype) * stride)
        done.set(done.get() + length)
    return f.finish()


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors. Shuffles within 16 bytes are cheap, so those come first, then whole groups."""
    lanes = len(rows)
    group = 16 // rows[0].dtype.itemsize
    rows = list(rows)
    half = group // 2
    low = [lane - lane % group + lane % group // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + half for lane in low]
    for _ in range(group.bit_length() - 1):
        pairs = [(rows[start + i], rows[start + i + half]) for start in range(0, lanes, group) for i in range(half)]
        rows = [shuffled(a, b, picks) for a, b in pairs for picks in (low, high)]
    while group < lanes:
        low = [lane - group + lanes if lane & group else lane for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & group):
            a = rows[row]
            b = rows[row + group]
            rows[row] = shuffled(a, b, low)
            rows[row + group] = shuffled(a, b, [lane + group for lane in low])
        group *= 2
    return rows


class Packer:
    """Writes `pack(target, source, outer, inner, image, staging, pitch, panel_step)`.

    The element at (o, i) goes to `o * pitch + i // panel * panel_step + i % panel`, and spare lanes are zeros. `outer`
    and `inner` are offset tables, and `image` is an `Image`.
    """

    def __init__(self, parent: FunctionBuilder, cpu: Cpu, dtype: DType, panel: int):
        self.parent = parent
        self.dtype = dtype
        self.lanes = cpu.lanes_of(dtype)
        self.line = cpu.per_line(dtype)
        self.panel = panel
        copy = self._copy()
        turn = self._turn()
        strips = self._strips()
        self.pack = f = parent.helper("pack", [dtype, dtype, INT64, INT64, INT64, dtype], 2)
        target, source, outer_words, inner_words, image, staging = f.pointers
        pitch, panel_step = f.numbers
        outer = OffsetTable(outer_words)
        inner = OffsetTable(inner_words)
        plain = _read_image(image).is_padded == 0
        with f.when(plain & inner.is_dense):
            f.call(copy, target, source.at(inner.offsets[0]), outer.offsets, outer.count, inner.count, *f.numbers)
            f.finish()
        with f.when(plain & outer.is_dense):
            f.call(turn, target, source.at(outer.offsets[0]), inner.offsets, outer.count, inner.count, *f.numbers)
            f.finish()
        # Vectors run along the axis that has the longer stretches of near elements.
        with f.when(outer.stretch <= inner.stretch):
            f.call(strips, target, source, outer_words, inner_words, image, 0, outer.count, pitch, panel_step)
            f.finish()
        at_once = max(TURNED_AT_ONCE, panel)
        rows = f.local(INT64, at_once)
        rows.vector(0, at_once).store(f.number(range(0, at_once * STAGING_PITCH, STAGING_PITCH)))
        with f.loop(0, inner.count, at_once) as first:
            count = smaller(inner.count - first, at_once)
            f.call(strips, staging, source, inner_words, outer_words, image, first, count, STAGING_PITCH, panel)
            f.call(turn, target.at(self._column(first, panel_step)), staging, rows, outer.count, count, *f.numbers)
        f.finish()

    def _column(self, index: Value, panel_step: Value) -> Value:
        return (index >> self.panel.bit_length() - 1) * panel_step + (index & self.panel - 1)

    def _copy(self) -> FunctionBuilder:
        """For a source that is dense along the inner axis."""
        f = self.parent.helper("copy", [self.dtype, self.dtype, INT64], 4)
        lanes = self.lanes
        target, source, offsets = f.pointers
        outer_count, inner_count, pitch, panel_step = f.numbers
        zero = f.number(0, self.dtype)
        whole = inner_count & -self.panel
        with f.loop(0, outer_count) as outer:
            row = source.at(offsets[outer])
            into = target.at(outer * pitch)
            later = source.at(offsets[smaller(outer + 8, outer_count - 1)])
            with f.loop(0, whole, self.panel) as inner:
                for line in range(0, self.panel, self.line):
                    later.at(inner + line).prefetch()
                into.vector(self._column(inner, panel_step), self.panel).store(row.vector(inner, self.panel).load())
            with f.loop(whole, inner_count, lanes) as inner:
                last = row.vector(inner, lanes).load(f.first_lanes(inner_count - inner, lanes), zero)
                into.vector(self._column(inner, panel_step), lanes).store(last)
        return f.finish()

    def _turn(self) -> FunctionBuilder:
        """For a source that is dense along the outer axis. The target has room for whole squares."""
        f = self.parent.helper("turn", [self.dtype, self.dtype, INT64], 4)
        lanes = self.lanes
        target, source, offsets = f.pointers
        outer_count, inner_count, pitch, panel_step = f.numbers
        with f.loop(0, inner_count, lanes) as inner:
            rows = [source.at(offsets[smaller(inner + lane, inner_count - 1)]) for lane in range(lanes)]
            into = target.at(self._column(inner, panel_step))

            def square(outer: Value, mask: Value | None) -> None:
                vectors = [row.vector(outer, lanes).load(mask, f.number(0, self.dtype)) for row in rows]
                for lane, vector in enumerate(transposed(vectors)):
                    into.vector((outer + lane) * pitch, lanes).store(vector)

            f.vectors(outer_count, lanes, square)
        return f.finish()

    def _strips(self) -> FunctionBuilder:
        """For any source. A vector's lanes fall into runs with one stride, and each run is one masked load.

        With an image 5 wide, the 8 pixels from the fourth on are runs of 2, 5 and 1.
        """
        f = self.parent.helper("strips", [self.dtype, self.dtype, INT64, INT64, INT64], 4)
        lanes = self.lanes
        target, source, outer_words, inner_words, image = f.pointers
        first, count, pitch, panel_step = f.numbers
        outer = OffsetTable(outer_words)
        inner = OffsetTable(inner_words)
        is_padded, top, left, height, width = (word.astype(INT32) for word in _read_image(image))
        step = select(inner.step == 2, f.number(2), 1)
        zeros = f.number(0, self.dtype).spread(lanes)
        with f.loop(0, inner.count, lanes) as start:
            into = target.at(self._column(start, panel_step))
            ys = inner.ys.vector(start, lanes).load() + top
            xs = inner.xs.vector(start, lanes).load() + left
            origins = inner.offsets.vector(start, lanes).load() - f.number(range(lanes)) * step
            wanted = f.first_lanes(inner.count - start, lanes)
            left_over = f.variable(wanted)
            with f.as_long_as(lambda: left_over.get().any()):
                lane = left_over.get().first_true()
                origin = inner.offsets[start + lane] - lane * step
                run = left_over.get() & (origins == origin)
                left_over.set(left_over.get() & ~run)

                def read(index: Value, stride: int, padded: bool) -> Value:
                    mask = run
                    address = source.at(origin + outer.offsets[index])
                    if padded:
                        for place, extent in ((ys + outer.ys[index], height), (xs + outer.xs[index], width)):
                            mask = mask & (place.view(UINT32) < extent.view(UINT32))
                    return address.vector(0, lanes)._replace(stride=stride).load(mask, zeros)

                for stride, padded, is_first in combinations((1, 2), (0, 1), (0, 1)):
                    case = (step == stride) & (is_padded == padded) & ((lane == 0) == f.number(is_first, BOOL))
                    with f.when(case), f.loop(0, count) as row:
                        place = into.vector(row * pitch, lanes)
                        vector = read(first + row, stride, bool(padded))
                        place.store(vector if is_first else select(run, vector, place.load()))
        return f.finish()


def _read_image(words: Pointer) -> Image[Value]:
    return Image._make(words[index] for index in range(len(Image._fields)))


def staging_elements(panel: int) -> int:
    return max(TURNED_AT_ONCE, panel) * STAGING_PITCH
