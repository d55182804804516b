"""What a stage becomes once its sizes are known."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ...dialects.shapes.dims import Dim
from ..cpu import Cpu
from ..graph.steps import DimEvaluator
from ..graph.views import Buffer, View

MIN_WORK = 2**15  # for a thread, in cycles; handing it a part takes a small fraction of that


class Routine(NamedTuple):
    """A kernel that all programs share. `write(cpu, *options)` gives its source."""

    write: Callable[..., str]
    options: tuple[Hashable, ...] = ()


BufferOffset: TypeAlias = tuple[Buffer, int]  # with an offset in bytes


class KernelArgs(NamedTuple):
    """The table of one call of a kernel."""

    operands: Sequence[BufferOffset]
    numbers: Sequence[int]
    inner: "Sequence[KernelArgs]" = ()  # tables that follow its own, for the kernels that it calls

    @property
    def words(self) -> int:
        return 2 * len(self.operands) + len(self.numbers) + sum(inner.words for inner in self.inner)

    def buffers(self) -> list[Buffer]:
        own = [buffer for buffer, _ in self.operands]
        return own + [buffer for inner in self.inner for buffer in inner.buffers()]


class Launch(NamedTuple):
    """Calls of one function, which are its parts. Threads may run them in any order, and at once."""

    function: str | Routine
    parts: Sequence[KernelArgs]
    work: int  # roughly, in cycles
    scratch: int = 0  # the bytes that each thread needs for itself
    overwrites: Mapping[Buffer, Sequence[Buffer]] = {}  # buffers that one may replace, if they die here
    callees: Sequence[str | Routine] = ()  # functions whose addresses come before the numbers of each table


class LaunchContext(NamedTuple):
    """The sizes, the CPU and the threads that a stage is planned for."""

    sizes: DimEvaluator
    cpu: Cpu
    threads: int

    @property
    def size_of(self) -> Callable[[Dim], int]:
        return self.sizes.__getitem__

    def given(self, symbols: Mapping[Dim, int]) -> "LaunchContext":
        return self._replace(
            sizes=DimEvaluator({**self.sizes.symbols, **{str(dim): size for dim, size in symbols.items()}})
        )

    def place(self, view: View) -> BufferOffset:
        return place(view.buffer, self.size_of(view.offset))

    def shares(self, work: int) -> int:
        """How many threads that much work is worth."""
        return max(1, min(self.threads, work // MIN_WORK))

    def ranges(self, count: int, work: int, unit: int = 1) -> list[tuple[int, int]]:
        """`range(count)` cut among the threads, at multiples of `unit`."""
        units = -(-count // unit)
        shares = max(1, min(self.shares(work), units))
        ends = [min(count, units * share // shares * unit) for share in range(shares + 1)]
        return list(itertools.pairwise(ends))


def place(buffer: Buffer, offset: int = 0) -> BufferOffset:
    """The place of a buffer's element number `offset`. The address of a position is that position."""
    if buffer.is_positions:
        return buffer, offset
    return buffer, offset * buffer.dtype.itemsize


def rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
