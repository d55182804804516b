"""Keeps Paddle from aborting the process, reading freed memory or rounding numbers while it traces."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false
import warnings
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import paddle
from paddle.pir import Block, Value

from ..dialects.errors import need

try:
    parameter_recorder = import_module("paddle.jit.dy2static.parameter_recorder")
except ImportError:  # where Paddle 3.2 has it
    parameter_recorder = import_module("paddle.jit.pir_dy2static.parameter_recorder")

_unbind = paddle._C_ops.unbind
_unstack = paddle._C_ops.unstack
_scale = paddle._C_ops.scale
_array_to_tensor = paddle._C_ops.array_to_tensor
_block_args = Block.args
_item = Value.__getitem__
MAX_DYNAMIC_INDEX = 64  # a larger one fixes the size


@contextmanager
def replacing(owner: object, attributes: Mapping[str, object]) -> Generator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


@contextmanager
def guarding_paddle() -> Generator[None]:
    ops = {"unbind": _static_unbind, "unstack": _static_unstack, "scale": _exact_scale}
    with (
        replacing(paddle._C_ops, ops | {"array_to_tensor": _counted_from_front}),
        replacing(Block, {"args": _copied_args}),
        # These go by the address of a program. A trace that fails leaves its values there, for the next one to find.
        replacing(parameter_recorder._global_parameter_recorder, {"params_dict": {}, "tensor2value": {}}),
        replacing(parameter_recorder._global_inplace_map, {"params_dict": {}}),
    ):
        yield


@contextmanager
def static_mode() -> Generator[paddle.static.Program]:
    """Send Paddle's ops to a new static program."""
    program = paddle.static.Program()
    with (
        warnings.catch_warnings(action="ignore"),  # they are about static graphs, which the user never asked for
        paddle.enable_grad(),
        paddle.base.dygraph.base.to_static_mode_guard(is_to_static=True),
        paddle.base.framework._dygraph_guard(None),
        paddle.static.program_guard(program, paddle.static.Program()),
        guarding_paddle(),
        replacing(Value, {"__getitem__": _bounded_item}),
    ):
        yield program


def _bounded_item(x: Value, index: object) -> Value:
    """A loop over the rows of a tensor would never end if their count is dynamic."""
    need(type(index) is not int or index < MAX_DYNAMIC_INDEX or x.shape[0] >= 0, "it loops over a dynamic size")
    return _item(x, index)


def _exact_scale(x: Any, scale: Any, bias: Any, bias_after_scale: bool) -> Value:
    """A static `scale` holds its numbers as float32, whatever the tensor's dtype."""
    is_wide = isinstance(x, Value) and x.dtype in (paddle.float64, paddle.int64, paddle.int32)
    numbers = [each for each in (scale, bias) if isinstance(each, int | float)]
    if not is_wide or len(numbers) < 2 or all(float(np.float32(each)) == each for each in numbers):
        return _scale(x, scale, bias, bias_after_scale)
    scale, bias = (paddle.full([], each, x.dtype) for each in numbers)
    if bias_after_scale:
        return x * scale + bias
    return (x + bias) * scale


def _static_unstack(x: Value, axis: int, count: int) -> list[Value]:
    need(x.shape[axis] >= 0, "unstack needs a static size along its axis")
    return _unstack(x, axis, count)


def _static_unbind(x: Value, axis: int) -> list[Value]:
    need(x.shape[axis] >= 0, "unbind needs a static size along its axis")
    return _unbind(x, axis)


def _counted_from_front(array: Value | list[Value], axis: int, use_stack: bool) -> list[Value]:
    rank = len((array[0] if isinstance(array, list) else array).shape) + use_stack
    return _array_to_tensor(array, axis + rank if axis < 0 else axis, use_stack)


def _copied_args(block: Block) -> list[Value]:
    """Paddle's own point into a vector that `while_loop` frees while it still holds one of them.

    If the loop's results then come to lie at that address, pybind11 gives the stale object back as one of them.
    """
    return [arg._clone() for arg in _block_args(block)]
