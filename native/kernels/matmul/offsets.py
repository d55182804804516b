"""Where the elements of a block lie.

An axis of an operand is several loops taken as one, such as a convolution's (image, row, column). An `OffsetTable`
lists where each index of a block lies, so the element at (i, j) is at `offsets[i] + other_offsets[j]`. It also has
coordinates in the image, which add up likewise. An element outside the image is padding: it is 0, and is never read.
"""

from typing import Generic, NamedTuple, TypeVar

from ....dialects.core.dtypes import INT32, INT64
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.values import Value, select, smaller

T = TypeVar("T")
MAX_BLOCK_LENGTH = 2112  # indices
CAPACITY = MAX_BLOCK_LENGTH + 64  # a vector that starts within the block may end beyond it
_COUNT, _STEP, _IS_REGULAR, _STRETCH, _PERIOD = range(5)  # the first words of an offset table
_HEADER_WORDS = 8
OFFSET_TABLE_WORDS = _HEADER_WORDS + 2 * CAPACITY
_MAX_LOOPS = 64  # of an axis, since each has at least two steps


class Image(NamedTuple, Generic[T]):
    """The image that an operand's windows look at."""

    is_padded: T  # if not, the rest are not used
    top: T  # the coordinates of the operand's first element
    left: T
    height: T
    width: T


def read_image(words: Pointer) -> Image[Value]:
    return Image._make(words[index] for index in range(len(Image._fields)))


class OffsetTable:
    """For each index in one block of an axis, its element offset and its (y, x) in the image."""

    def __init__(self, words: Pointer):
        self.words = words
        self.offsets = words.at(_HEADER_WORDS)
        self.ys = self.offsets.at(CAPACITY).of(INT32)
        self.xs = self.ys.at(CAPACITY)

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
    def period(self) -> Value:
        """After how many indices the coordinates in the image repeat: 9 for (channel, kh, kw) with 3 by 3 windows."""
        return self.words[_PERIOD]

    @property
    def is_dense(self) -> Value:
        return self.is_regular & (self.step == 1)


def write_fill_offsets(parent: FunctionBuilder) -> FunctionBuilder:
    """`fill_offsets(table, axis, first, count)` fills an `OffsetTable` for `count` indices from `first` on.

    An axis is a count of loops, and then each loop's size, stride and steps down and across, innermost first. The
    index on each loop is a digit, and those count up as an odometer's do.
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
    words[_IS_REGULAR] = 0
    with f.when(count == 0):
        f.finish()

    digits = f.local(INT64, _MAX_LOOPS)
    rest = f.variable(first)
    covered = f.variable(1)
    words[_PERIOD] = 1
    with f.loop(0, axis[0]) as loop:
        size, _, down, across = read_loop(loop)
        digits[loop] = rest.get() % size
        rest.set(rest.get() / size)
        covered.set(covered.get() * size)
        words[_PERIOD] = select((down | across) != 0, covered.get(), block.period)
    words[_IS_REGULAR] = (count <= inner_size - digits[0]).astype(INT64)

    done = f.variable(0)
    with f.as_long_as(lambda: done.get() < count):  # once for each run of the innermost loop
        length = smaller(inner_size - digits[0], count - done.get())
        starts = [f.variable(0) for _ in inner_steps]
        carry = f.variable(length)
        with f.loop(0, axis[0]) as loop:
            size, *steps = read_loop(loop)
            for start, step in zip(starts, steps, strict=True):
                start.set(start.get() + digits[loop] * step)
            digit = digits[loop] + carry.get()
            digits[loop] = select(digit == size, 0, digit)
            carry.set((digit == size).astype(INT64))
        with f.loop(0, length, lanes) as place:
            for array, start, step in zip((block.offsets, block.ys, block.xs), starts, inner_steps, strict=True):
                indices = f.number(range(lanes), array.dtype) * step.astype(array.dtype)
                array.vector(done.get() + place, lanes).store(
                    (start.get() + place * step).astype(array.dtype) + indices
                )
        done.set(done.get() + length)
    return f.finish()
