"""Copies vectors from a source that is not dense, such as a convolution's windows.

A vector's lanes fall into runs with one stride, and each run is one masked load. With an image 5 wide, the 8 pixels
from the fourth on are runs of 2, 5 and 1.
"""

from itertools import product as combinations

from ....dialects.core.dtypes import BOOL, INT32
from ...codegen.function import FunctionBuilder, Pointer
from ...codegen.memory import Address
from ...codegen.values import UINT32, Value, select, smaller
from .offsets import OffsetTable, read_image

ELEMENTS_AHEAD = 32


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
        with self.f.either(self.is_padded != 0) as (padded, plain):
            with padded:
                self._copy(into, start, origin, 1, everywhere)
            with plain, self.f.loop(0, self.count) as line:
                into.vector(line * self.pitch, lanes).store(self._line(line, origin).vector(0, lanes).load())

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
            for stride, is_first in combinations((1, 2), (False, True)):
                with f.when((step == stride) & ((lane == 0) == is_first)):
                    self._copy(into, start, origin, stride, run, keeps_others=not is_first)

    def gather(self, into: Pointer, start: Value, lanes: int) -> None:
        """For a source with no padding, whose runs are too short to pay."""
        offsets = self.inner.offsets.vector(start, lanes).load()
        wanted = self.f.first_lanes(self.inner.count - start, lanes)
        with self.f.loop(0, self.count) as line:
            origin = self.source.at(self.outer.offsets[self.first + line])
            vector = Address(origin.raw, origin.dtype, offsets, 0, lanes).load(wanted, self.zero)
            into.vector(line * self.pitch, lanes).store(vector)

    def _line(self, line: Value, origin: Value) -> Pointer:
        return self.source.at(origin + self.outer.offsets[self.first + line])

    def _copy(
        self, into: Pointer, start: Value, origin: Value, stride: int, run: Value, *, keeps_others: bool = False
    ) -> None:
        """Copy one run of each line. Lines that are a period apart meet the same padding, so they share a mask."""
        f = self.f
        lanes = run.lanes
        period = self.outer.period
        with f.loop(0, smaller(period, self.count)) as phase:
            ys = self.inner.ys.vector(start, lanes).load() + (self.top + self.outer.ys[self.first + phase])
            xs = self.inner.xs.vector(start, lanes).load() + (self.left + self.outer.xs[self.first + phase])
            is_inside = (ys.view(UINT32) < self.height.view(UINT32)) & (xs.view(UINT32) < self.width.view(UINT32))
            mask = run & (is_inside | (self.is_padded == 0))
            with f.loop(phase, self.count, period) as line:
                if not keeps_others:  # there are too many lines for the CPU to follow
                    self._line(line, origin).at(ELEMENTS_AHEAD * stride).prefetch()
                vector = self._line(line, origin).vector(0, lanes)._replace(stride=stride).load(mask, self.zero)
                place = into.vector(line * self.pitch, lanes)
                place.store(select(run, vector, place.load()) if keeps_others else vector)
