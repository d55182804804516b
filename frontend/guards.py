"""Keeps Paddle 3.3.1 from aborting the process, or reading freed memory, while it traces."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false
from collections.abc import Generator
from contextlib import contextmanager
from unittest.mock import patch

import paddle
from paddle.jit.dy2static.parameter_recorder import _global_inplace_map, _global_parameter_recorder
from paddle.pir import Block, Value

from ..dialects.errors import need

_unbind, _array_to_tensor, _block_args = paddle._C_ops.unbind, paddle._C_ops.array_to_tensor, Block.args


@contextmanager
def guarding_paddle() -> Generator[None]:
    with (
        patch.object(paddle._C_ops, "unbind", _static_unbind),
        patch.object(paddle._C_ops, "array_to_tensor", _counted_from_front),
        patch.object(Block, "args", _copied_args),
        # These go by the address of a program. A trace that fails leaves its values there, for the next one to find.
        patch.multiple(_global_parameter_recorder, params_dict={}, tensor2value={}),
        patch.object(_global_inplace_map, "params_dict", {}),
    ):
        yield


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
