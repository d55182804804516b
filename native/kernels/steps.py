"""What a call does, one step after another, once its sizes are known."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...dialects.core.dtypes import Array, DType
from ..graph.views import Buffer
from ..schedule.loops import even_axis
from .threads import run_together

LEAST_COPIED = 2**17  # elements, for a thread


class Place(NamedTuple):
    """A view, in bytes, of one of a call's memories."""

    slot: int
    shape: tuple[int, ...]
    dtype: DType
    offset: int
    strides: tuple[int, ...]


class Frame:
    """The memories of one call."""

    def __init__(self, memories: list[Array], seed: int):
        self.memories, self.seed = memories, seed
        self.addresses = (ctypes.c_void_p * len(memories))(*[memory.ctypes.data for memory in memories])
        self.loose: dict[Buffer, Array] = {}  # arrays whose shapes depend on data, and so have no planned place

    def array(self, place: Place | Buffer) -> Array:
        if isinstance(place, Buffer):
            return self.loose[place]
        slot, shape, dtype, offset, strides = place
        return np.ndarray(shape, dtype, self.memories[slot], offset, strides)


Action = Callable[[Frame], Any]


class Step(NamedTuple):
    """Memory is planned from the buffers of all steps. Then each is bound, which gives its action."""

    buffers: Sequence[Buffer]
    bind: Callable[[Callable[[Any], Any]], Action]
    overwrites: Mapping[Buffer, Sequence[Buffer]] = {}  # buffers that one may replace, if they die here


def on_arrays(function: Callable[..., Any], *views: Any) -> Step:
    def bind(place_of: Callable[[Any], Place]) -> Action:
        places = list(map(place_of, views))
        return lambda frame: function(*map(frame.array, places))

    return Step([view.buffer for view in views], bind)


def in_parts(function: Callable[..., Any], views: Sequence[Any], axes: Sequence[int | None], count: int) -> Step:
    """`count` threads each take a part of every view, along its axis. The last view is the one that is written."""
    length = 1 if axes[-1] is None else views[-1].shape[axes[-1]]
    if (count := min(count, length)) < 2:
        return on_arrays(function, *views)

    def part(first: int, end: int) -> Step:
        pieces = (
            view if axis is None or view.shape[axis] == 1 else view.narrowed(axis, first, end - first)
            for view, axis in zip(views, axes, strict=True)
        )
        return on_arrays(function, *pieces)

    def bind(place_of: Callable[[Any], Place]) -> Action:
        ends = [length * index // count for index in range(count + 1)]
        actions = [step.bind(place_of) for step in map(part, ends, ends[1:])]
        return lambda frame: run_together(lambda action: action(frame), actions)

    return Step([view.buffer for view in views], bind)


def copying(source: Any, target: Any, threads: int) -> Step:
    axis = even_axis(target.shape, threads)
    return in_parts(_copy, [source, target], [axis, axis], min(threads, prod(target.shape) // LEAST_COPIED))


def _copy(source: Array, target: Array) -> None:
    np.copyto(target, source)
