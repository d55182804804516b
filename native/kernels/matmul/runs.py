"""Copies vectors from a source that is not dense, such as a convolution's windows.

A vector's lanes fall into runs with one stride, and each run is one masked load. With an image 5 wide, the 8 pixels
from the fourth on are runs of 2, 5 and 1.
"""

from collections.abc import Callable
from itertools import product as combinations

from ....dialects.core.dtypes import BOOL, INT32
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.memory import Address
from ...codegen.values import UINT32, Value, select
from .offsets import OffsetTable, read_image


class RunCopier:
    """Each method copies the same vector of `count` lines, from `first` on, to places that are `pitch` apart."""

    def __init__(
        self,
        f: FunctionBuilder,
        source: Pointer,
        outer: OffsetTable,
        inner: OffsetTable,
        image: Pointer,
        first: Value,
        count: Value,
        pitch: Value,
    ):
        self.f = f
        self.source = source
        self.outer = outer
        self.inner = inner
        self.is_padded, self.top, self.left, self.height, self.width = (
            word.astype(INT32) for word in read_image(image)
        )
        self.first = first
        self.count = count
        self.pitch = pitch
        self.zero = f.number(0, source.dtype)

    def origins(self, start: Value, lanes: int, stride: Value | int) -> Value:
        """For each lane, where lane 0 would be if they were in one run."""
        return self.inner.offsets.vector(start, lanes).load() - self.f.number(range(lanes)) * stride

    def copy_run(self, into: Pointer, start: Value, lanes: int) -> None:
        """For a vector that is one dense run."""
        everywhere = self.f.number(True, BOOL).spread(lanes)
        origin = self.inner.offsets[start]
        for is_padded in (False, True):
            with self.f.when(self.is_padded == is_padded):
                read = self._reader(start, origin, 1, everywhere, is_padded=is_padded)
                with self.f.loop(0, self.count) as line:
                    into.vector(line * self.pitch, lanes).store(read(self.first + line))

    def copy_runs(self, into: Pointer, start: Value, lanes: int) -> None:
        f = self.f
        step = select(self.inner.step == 2, f.number(2), 1)
        origins = self.origins(start, lanes, step)
        left_over = f.variable(f.first_lanes(self.inner.count - start, lanes))
        with f.as_long_as(lambda: left_over.get().any()):
            lane = left_over.get().first_true()
            origin = self.inner.offsets[start + lane] - lane * step
            run = left_over.get() & (origins == origin)
            left_over.set(left_over.get() & ~run)
            for stride, is_padded, is_first in combinations((1, 2), (False, True), (False, True)):
                with f.when((step == stride) & (self.is_padded == is_padded) & ((lane == 0) == is_first)):
                    read = self._reader(start, origin, stride, run, is_padded=is_padded)
                    with f.loop(0, self.count) as line:
                        place = into.vector(line * self.pitch, lanes)
                        vector = read(self.first + line)
                        place.store(vector if is_first else select(run, vector, place.load()))

    def gather(self, into: Pointer, start: Value, lanes: int) -> None:
        """For a source with no padding, whose runs are too short to pay."""
        offsets = self.inner.offsets.vector(start, lanes).load()
        wanted = self.f.first_lanes(self.inner.count - start, lanes)
        with self.f.loop(0, self.count) as line:
            origin = self.source.at(self.outer.offsets[self.first + line])
            vector = Address(origin.raw, origin.dtype, offsets, 0, lanes).load(wanted, self.zero)
            into.vector(line * self.pitch, lanes).store(vector)

    def _reader(
        self, start: Value, origin: Value, stride: int, run: Value, *, is_padded: bool
    ) -> Callable[[Value], Value]:
        """A function that loads one run of any line."""
        ys = self.inner.ys.vector(start, run.lanes).load() + self.top
        xs = self.inner.xs.vector(start, run.lanes).load() + self.left

        def read(line: Value) -> Value:
            mask = run
            if is_padded:
                for place, extent in ((ys + self.outer.ys[line], self.height), (xs + self.outer.xs[line], self.width)):
                    mask = mask & (place.view(UINT32) < extent.view(UINT32))
            first = self.source.at(origin + self.outer.offsets[line])
            return first.vector(0, run.lanes)._replace(stride=stride).load(mask, self.zero)

        return read
