"""The attributes and methods of a tensor, during a recording."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import operator
from functools import reduce
from types import MethodType
from typing import Any

import numpy as np
import paddle

from ..graph.nodes import Method, overwritten
from .calls import CALLABLES, models
from .kinds import is_paddle_op
from .outside import MISSING, SymbolicInt, class_attribute
from .recording import Recording

_OF_THE_TYPE = frozenset({"dtype", "ndim", "stop_gradient", "place"})
_ASK_THE_TYPE = frozenset({"dim", "ndimension", "is_floating_point", "is_complex", "is_integer", "element_size"})
_ASK_THE_TYPE |= {"is_dist", "is_dense", "is_sparse", "_is_initialized"}
_READ_VALUES = frozenset({"item", "tolist", "numpy", "__int__", "__float__", "__index__"})
# These change what a tensor is, or how its gradient is treated, and return no sign of it.
_NEED_PYTHON = frozenset({"register_hook", "retain_grads", "backward", "detach_", "apply", "apply_", "requires_grad_"})


def transposed(x: paddle.Tensor) -> paddle.Tensor:
    return paddle.transpose(x, list(range(x.ndim))[::-1])


def tensor_attribute(recording: Recording, x: paddle.Tensor, name: str) -> Any:
    """Return MISSING for what is looked up as on any object, such as an attribute that a user has added."""
    if name == "shape":
        return recording.shape(x)
    if name in _OF_THE_TYPE:
        recording.ref(x)
        return getattr(x, name)
    if name == "size":
        return _size(recording, x)
    if name == "T":
        return recording.op(transposed, x)
    if name == "mT":
        return recording.op(paddle.matrix_transpose, x)
    if name == "data":
        return recording.op(Method("detach"), x)
    found = class_attribute(type(x).__mro__, name)
    if found is MISSING or name == "__class__":
        return MISSING
    if is_paddle_op(found) or isinstance(found, type(str.join) | type(object.__init__)):
        return MethodType(Method(name), x)
    if callable(found):
        return MISSING
    recording.stop(f"it reads the {name} of a tensor")
    return getattr(x, name)


class _Size(SymbolicInt):
    """A tensor's `size` is its count of elements, and can also be called, as in `x.size(0)`."""

    shape: list[int]

    def __call__(self, dim: int | None = None) -> object:
        return self.shape if dim is None else self.shape[dim]


def _size(recording: Recording, x: paddle.Tensor) -> int:
    shape = recording.shape(x)
    count = reduce(lambda a, b: recording.arithmetic(operator.mul, a, b), shape, 1)
    if not recording.is_symbolic(count):
        return x.size
    size = _Size(count)
    vars(size).update(vars(count), shape=shape)
    return size


def set_tensor_attribute(recording: Recording, x: paddle.Tensor, name: str, value: object) -> None:
    if name != "stop_gradient":
        recording.stop(f"it assigns to the {name} of a tensor")
    elif recording.ref(x) and bool(value) != x.stop_gradient:
        if value and not recording.is_input(x):
            return recording.detach_in_place(x)
        recording.stop("it changes which tensors have gradients")
    setattr(x, name, value)


def read_value(recording: Recording, read: Any, x: paddle.Tensor) -> Any:
    """Read a tensor as Python's numbers, which only one that holds sizes allows."""
    if recording.ref(x).from_sizes:
        return recording.branch(read, x)
    recording.stop(f"it reads the value of a tensor, with {read.__name__}")
    return read(x)


def _call_method(recording: Recording, method: Method, x: paddle.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    if name in _ASK_THE_TYPE:
        recording.ref(x)
    elif name == "numpy" and recording.ref(x).from_sizes:
        recording.branch(Method("tolist"), x)
    elif name in _READ_VALUES and not args:
        return read_value(recording, method, x)
    elif name in _NEED_PYTHON:
        recording.stop(f"it calls Tensor.{name}")
    elif name in ("set_value", "copy_") and args:
        _note_overwriting(recording, x, args[0])
    else:
        return recording.op(method, x, *args, **kwargs)
    return method(x, *args, **kwargs)


def _note_overwriting(recording: Recording, x: paddle.Tensor, new: Any) -> None:
    if np.shape(new) != tuple(x.shape) if not isinstance(new, paddle.Tensor) else new.shape != x.shape:
        return recording.stop("it gives a tensor another shape in place")
    if not x.stop_gradient or (paddle.is_grad_enabled() and not getattr(new, "stop_gradient", True)):
        return recording.stop("it overwrites a tensor, and a gradient is involved")
    recording.overwrite(x, recording.node(overwritten, (x, new), {}))


@models(paddle.assign)
def _assign(recording: Recording, x: Any, output: paddle.Tensor | None = None) -> paddle.Tensor:
    if output is None:
        return recording.op(paddle.assign, x)
    _note_overwriting(recording, output, x)
    return paddle.assign(x, output)


for _question in (paddle.is_floating_point, paddle.is_complex, paddle.is_integer):
    models(_question)(lambda recording, x, name=_question.__name__: _call_method(recording, Method(name), x))
models(paddle.is_tensor)(lambda _, x: paddle.is_tensor(x))
CALLABLES[Method] = _call_method
CALLABLES[_Size] = lambda recording, size, dim=None: size(recording.pin(dim))
