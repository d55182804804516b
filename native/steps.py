"""What a call does, one step after another, once its sizes are known."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dialects.dtypes import Array, DType
from .views import Buffer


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


def on_arrays(function: Callable[..., Any], *views: Any) -> Step:
    def bind(place_of: Callable[[Any], Place]) -> Action:
        places = list(map(place_of, views))
        return lambda frame: function(*map(frame.array, places))

    return Step([view.buffer for view in views], bind)
