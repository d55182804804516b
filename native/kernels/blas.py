"""Products of matrices that BLAS can read as they lie, in the calls that it is fastest at."""

import threading
from functools import cache
from math import prod
from typing import Any

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

from ...dialects.core.dtypes import FLOAT32
from ..graph.views import View
from ..schedule.loops import even_axis
from .steps import Step, copying, in_parts

LEAST_MULTIPLIED = 2**23  # for a thread
# With AVX-512, OpenBLAS has kernels for small products that pack nothing, and are a third to a half faster.
MOST_IN_SMALL_PRODUCT = 10**6  # multiplications
FEWEST_ROWS = 96  # that repay a copy of the right operand
DEEPEST_BY_COLUMNS = 256  # a deeper left operand that lies by columns falls out of the cache
STRIP, PANEL = 4, 64  # the rows and columns that those kernels take at a time


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _has_small_kernels() -> bool:
    """By the kernels that OpenBLAS chose, which need not be this CPU's best: `OPENBLAS_CORETYPE` overrides them."""
    cores = {library.architecture for library in _libraries() if library.internal_api == "openblas"}
    return not cores.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


def multiply_steps(x: Any, y: Any, out: Any, threads: int) -> list[Step]:
    """`x`, `y` and `out` are views of one rank."""
    if out.strides[-1] != 1:
        x, y, out = y.mT, x.mT, out.mT
    rows, depth = x.shape[-2:]
    width = _panel_width(x, y) if out.buffer.dtype == FLOAT32 and _has_small_kernels() else None
    if width is None:
        return [_shared(x, y, out, threads)]
    tallest = MOST_IN_SMALL_PRODUCT // (depth * width) // STRIP * STRIP
    height = min(rows, next((h for h in range(tallest, tallest // 2, -STRIP) if rows % h == 0), tallest))
    panels = _tiles(y, depth, width)
    packed = View.new(panels.shape, FLOAT32)
    steps = [copying(panels, packed, threads)]
    rest = rows % height
    bands = [(0, rows - rest, height)]
    if rest:
        bands.append((rows - rest, rest, rest))
    for first, count, tall in bands:
        left, result = (view.narrowed(-2, first, count) for view in (x, out))
        steps.append(_shared(_tiles(left, tall, depth), packed, _tiles(result, tall, width), threads))
    return steps


def _panel_width(x: Any, y: Any) -> int | None:
    """How many columns of `y` each small product takes, if such products pay."""
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    x_by_rows, y_by_rows = x.strides[-1] == 1, y.strides[-1] == 1
    is_small = y_by_rows and rows * depth * columns <= MOST_IN_SMALL_PRODUCT
    if is_small or rows < FEWEST_ROWS or columns % 16 or not (x_by_rows or depth <= DEEPEST_BY_COLUMNS):
        return None
    widest = MOST_IN_SMALL_PRODUCT // (3 * STRIP * depth)
    narrower = range(widest // PANEL * PANEL, 0, -PANEL) if x_by_rows and y_by_rows else ()
    return columns if columns <= widest else next((width for width in narrower if columns % width == 0), None)


def _tiles(view: Any, height: int, width: int) -> View:
    """Matrices as `[..., across, down, height, width]`."""
    (*batch, rows, columns), (*outer, down, across) = view.shape, view.strides
    shape = (*batch, columns // width, rows // height, height, width)
    return view._replace(shape=shape, strides=(*outer, across * width, down * height, down, across))


def _shared(x: Any, y: Any, out: Any, threads: int) -> Step:
    rank = len(out.shape)
    axis = even_axis(out.shape, threads)
    if axis == rank - 2 and out.shape[-1] > out.shape[-2]:  # every thread packs all of the operand that is not cut
        axis += 1
    axes = [None if axis == rank - 1 else axis, None if axis == rank - 2 else axis, axis]
    return in_parts(np.matmul, [x, y, out], axes, min(threads, prod(out.shape) * x.shape[-1] // LEAST_MULTIPLIED))


class _OneThread:
    """Holds BLAS to one thread while any call needs that. Its own would spin after each product, and starve ours.

    Each step may be repeated, so that if an interrupt cuts one short, the thread's next call completes it.
    """

    def __init__(self):
        self.lock = threading.RLock()
        self.users: set[int] = set()
        self.counts: dict[LibController, int] = {}

    def __enter__(self) -> None:
        with self.lock:
            self.users.add(threading.get_ident())
            for library in _libraries():
                if (count := library.get_num_threads()) > 1:
                    self.counts[library] = count
                    library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.users.discard(threading.get_ident())
            if not self.users:
                for library, count in self.counts.items():
                    library.set_num_threads(count)
                self.counts.clear()


ONE_BLAS_THREAD = _OneThread()
