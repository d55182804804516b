"""A fused kernel as steps: the tables for its threads, and the totals that it accumulates in."""

import ctypes
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from ...dialects.shapes.dims import Dim
from ..graph.nodes import Gather, Store
from ..graph.views import POSITIONS, View
from ..kernels.steps import Action, Frame, Place, Step, on_arrays
from ..kernels.threads import run_together
from ..schedule.loops import Box, Nest

KernelFunction = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
LEAST_WORK = 2**20  # for a thread, in nodes times elements; waking it takes about as long
BYTE = np.dtype(np.uint8)


class Kernel(NamedTuple):
    nest: Nest
    name: str
    function: Any


def kernel_steps(kernel: Kernel, size_of: Callable[[Dim], int], threads: int) -> list[Step]:
    nest = kernel.nest
    box = Box.of(nest, size_of)
    count = min(threads, prod(box.sizes) * len(nest.nodes) // LEAST_WORK)
    cut, parts = box.parts(nest, count) if count > 1 and box.sizes else (0, [box])
    before: list[Step] = []
    after: list[Step] = []
    targets: list[list[View]] = []  # for each access, the memory of each part
    extras: list[tuple[int, ...]] = []
    for index, access in enumerate(nest.accesses):
        buffer = access.view.buffer
        whole = totals = View.dense(buffer, (1, size := size_of(buffer.size)))
        extent, step = map(size_of, (access.extent, access.step) if isinstance(access, Gather) else (1, 0))
        assert buffer is POSITIONS or box.stays_within(index, size, extent, step)
        apart = len(parts) == 1 or box.separates(cut, index)
        plain = isinstance(access, Store) and access.may_be_plain and apart and size_of(prod(access.shape)) == size
        if isinstance(access, Store) and buffer.fill is not None and not plain:
            copies = len(parts) if access.op and not apart else 1
            dtype = access.total or buffer.dtype
            if copies > 1 or dtype != buffer.dtype:
                totals = View.new((copies, size), dtype)
                after.append(on_arrays(partial(_finish, np.add if access.op is pd.sum else np.maximum), totals, whole))
            before.append(on_arrays(partial(_fill, buffer.fill), totals))
        targets.append([totals.narrowed(0, part % totals.shape[0], 1) for part in range(len(parts))])
        extras.append((extent, step, plain))
    scratches = [View.new((part.vectors_in_row(nest) * nest.scratch_per_vector,), BYTE) for part in parts]

    def bind(place_of: Callable[[View], Place]) -> Action:
        calls: list[tuple[Any, int]] = []
        for number, (part, scratch) in enumerate(zip(parts, scratches, strict=True)):
            table = list(part.sizes)
            for index, (views, offset) in enumerate(zip(targets, part.offsets, strict=True)):
                place = None if views[number].buffer is POSITIONS else place_of(views[number])
                table += (place.slot, place.offset + offset * place.dtype.itemsize) if place else (0, offset)
                table += (*extras[index], *(strides[index] for strides in part.strides))
            calls.append(((ctypes.c_int64 * len(table))(*table), place_of(scratch).offset))
        return partial(_launch, kernel.function, calls)

    used = [view.buffer for views in (*targets, scratches) for view in views]
    return [*before, Step(used, bind, nest.overwrites), *after]


def _launch(function: Any, calls: list[tuple[Any, int]], frame: Frame) -> None:
    def run(call: tuple[Any, int]) -> int:
        # This holds the frame, so that its memory outlives a thread which an interrupt has left running.
        return function(call[0], frame.addresses, frame.addresses[0] + call[1])

    if any(run_together(run, calls)) if len(calls) > 1 else run(calls[0]):
        raise IndexError("an index is out of range")


def _fill(value: float, array: Array) -> None:
    array.fill(value)


def _finish(combine: Any, totals: Array, out: Array) -> None:
    out[...] = totals if len(totals) == 1 else combine.reduce(totals)
