"""Takes back the NaN that a transposed convolution makes of its own padding.

`fold` adds `weight * source` to each element that a tap reaches. The fast kernels go the other way: each element
gathers from all the taps, and reads a padded 0 for a tap that does not reach it. That is the same sum unless a weight
is infinite or NaN. With the weights `[inf, 1]` and the source `[2, 3]`:

    fold      inf * 2            inf * 3 + 1 * 2    1 * 3
    gathered  inf * 2 + 1 * 0    inf * 3 + 1 * 2    inf * 0 + 1 * 3

So this kernel looks at the weights. If one is not finite, it computes each NaN again from the taps that do reach it.
"""

from collections.abc import Callable
from math import prod
from typing import Generic, NamedTuple, TypeVar

from ...dialects.core.dtypes import FLOAT64, DType
from ..codegen.elementwise import as_factor, from_memory, memory_dtype
from ..codegen.function import KernelBuilder
from ..codegen.memory import Variable
from ..codegen.values import Value
from ..cpu import Cpu
from ..graph.nodes import PaddingRepair
from .candidate import Candidate
from .launch import KernelArgs, Launch, LaunchContext, Routine

T = TypeVar("T")


class Table(NamedTuple, Generic[T]):
    """After these come an `Axis` down the image, and one across it."""

    weights: T  # how many there are in all
    images: T
    channels: T  # of `out`
    group_channels: T  # of `out`, in one group
    group_sources: T  # channels of `source`, in one group
    source_image: T  # strides
    source_channel: T
    out_image: T
    out_channel: T


class Axis(NamedTuple, Generic[T]):
    size: T  # of `out`
    windows: T  # the size of `source`
    taps: T
    stride: T
    dilation: T
    before: T
    source_step: T  # in memory
    out_step: T


class Repair(Candidate[PaddingRepair]):
    def cost(self, stage: PaddingRepair, context: LaunchContext) -> int:
        return context.size_of(prod(stage.filter.shape)) // context.cpu.lanes

    def routines(self, stage: PaddingRepair, cpu: Cpu) -> list[Routine]:
        return [Routine(write_repair, (tuple(view.buffer.dtype for view in stage.reads), stage.in_bfloat16))]

    def launches(self, stage: PaddingRepair, context: LaunchContext) -> list[Launch]:
        source = stage.source_image
        out = stage.out
        _, group_sources, group_channels, *_ = stage.filter.shape
        dims = [prod(stage.filter.shape), *out.shape[:2], group_channels, group_sources]
        dims += *source.strides[:2], *out.strides[:2]
        for axis, slide in enumerate(stage.slides, 2):
            dims += out.shape[axis], source.shape[axis], slide.kernel, slide.stride, slide.dilation, slide.before
            dims += source.strides[axis], out.strides[axis]
        places = [context.place(view) for view in (source, stage.filter, out)]
        (routine,) = self.routines(stage, context.cpu)
        return [Launch(routine, [KernelArgs(places, list(map(context.size_of, dims)))], self.cost(stage, context))]


def write_repair(cpu: Cpu, dtypes: tuple[DType, DType, DType], rounds: bool) -> str:
    source_dtype, filter_dtype, dtype = dtypes
    f = KernelBuilder(cpu, list(map(memory_dtype, dtypes)))
    source, filter, out = f.operands
    sizes, down, across = f.records(Table, Axis, Axis)

    def weights(index: Value, lanes: int = 1, mask: Value | None = None) -> Value:
        return as_factor(filter.vector(index, lanes).load(mask), filter_dtype, rounds=rounds)

    with f.when(_are_finite(f, weights, sizes.weights, dtype)):
        f.finish()

    def element(image: Value, channel: Value, row: Value, column: Value) -> Value:
        """One element of the result. It stops at a NaN, so weights that have all diverged take little time."""
        first_source = channel / sizes.group_channels * sizes.group_sources
        total = Variable(f.number(0, FLOAT64))
        with f.loop(0, down.taps) as i, f.loop(0, across.taps) as j:
            reaches_row, window_row = _window(down, row, i)
            reaches_column, window_column = _window(across, column, j)
            pixel = source.at(
                image * sizes.source_image + window_row * down.source_step + window_column * across.source_step
            )
            index = f.variable(first_source)
            end = first_source + sizes.group_sources
            with (
                f.when(reaches_row & reaches_column),
                f.as_long_as(lambda: (index.get() < end) & (total.get() == total.get())),
            ):
                pair = index.get() * sizes.group_channels + channel % sizes.group_channels
                weight = weights((pair * down.taps + i) * across.taps + j)
                term = weight * from_memory(pixel[index.get() * sizes.source_channel], source_dtype)
                total.set(total.get() + term.astype(FLOAT64))
                index.set(index.get() + 1)
        return total.get().astype(dtype)

    with f.loop(0, sizes.images) as image, f.loop(0, sizes.channels) as channel:
        plane = out.at(image * sizes.out_image + channel * sizes.out_channel)
        with f.loop(0, down.size) as row, f.loop(0, across.size) as column:
            offset = row * down.out_step + column * across.out_step
            with f.when(plane[offset] != plane[offset]):
                plane[offset] = element(image, channel, row, column)
    return f.source()


def _are_finite(
    f: KernelBuilder, read: Callable[[Value, int, Value | None], Value], count: Value, dtype: DType
) -> Value:
    """`x - x` is 0 for a finite number, and NaN for any other."""
    lanes = 4 * f.module.cpu.lanes_of(dtype)
    total = Variable(f.number(0, dtype).spread(lanes))

    def add(index: Value, mask: Value | None) -> None:
        vector = read(index, lanes, mask)
        total.set(total.get() + (vector - vector))

    f.vectors(count, lanes, add)
    return ~(total.get() != 0).any()


def _window(axis: Axis[Value], position: Value, tap: Value) -> tuple[Value, Value]:
    """Whether some window has this tap at this position, and which window that is."""
    start = position + axis.before - tap * axis.dilation
    window = start / axis.stride
    return (start >= 0) & (start % axis.stride == 0) & (window < axis.windows), window
