"""The Python values that a trace depends on, as keys. A call in which one of them differs is traced again."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false

import inspect
from collections.abc import Callable, Hashable
from contextlib import suppress
from enum import Enum
from functools import cache
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np
import paddle
from paddle.nn import Layer

from ..dialects.errors import Error
from .conversion import PLAIN

MAX_SETTING_DEPTH = 4  # containers and objects within each other
_PLAIN_TYPES = frozenset({type(None), bool, int, float, str, np.float32, np.float64, np.int64})
_TAKEN_WHOLE = (Layer, ModuleType, FunctionType, MethodType, BuiltinFunctionType, *PLAIN, Enum)
Names = tuple[str, ...]


def argument_key(leaf: object) -> Hashable:
    if isinstance(leaf, paddle.Tensor):
        return leaf.dtype, leaf.ndim
    if isinstance(leaf, PLAIN):
        return type(leaf), repr(leaf)
    if isinstance(leaf, Layer | Enum) or inspect.isroutine(leaf):
        return leaf
    raise Error(f"to_static cannot take a {type(leaf).__name__}; pass tensors and numbers, in lists or dicts")


def outer_values(function: Callable[..., object]) -> tuple[list[object], Names]:
    """The instance of a method, and the variables and globals that the function names; then all that it names."""
    values: list[object] = [getattr(function, "__self__", function)]
    plain = inspect.unwrap(getattr(function, "__func__", function))
    if not inspect.isfunction(plain):
        return values, ()
    for cell in plain.__closure__ or ():
        with suppress(ValueError):  # the variable is not yet assigned
            values.append(cell.cell_contents)
    names = _names_in(plain.__code__)
    return values + [plain.__globals__[name] for name in names if name in plain.__globals__], names


def layer_key(layer: Layer, method: str) -> Hashable:
    """Its mode and other settings, its hooks, and which of its weights are frozen. `method` is what is converted."""
    state, names = vars(layer), _names_in_methods(type(layer), method)
    return (
        layer,
        *[value for name, value in state.items() if type(value) in _PLAIN_TYPES and name != "_built"],
        *[setting_key(state[name], names) for name in names if name in state],
        *[(id(x), x.dtype, x.stop_gradient) for x in state["_parameters"].values() if x is not None],
        *[(name, x.dtype) for name, x in state["_buffers"].items() if x is not None],
        *state["_forward_pre_hooks"],
        *state["_forward_post_hooks"],
    )


def setting_key(value: object, names: Names, depth: int = MAX_SETTING_DEPTH) -> Hashable:
    """What code that uses only the attributes `names` can read from a value.

    For `self.config.scales[0]`, that is the whole list `scales`, and nothing else of `config`.
    """
    if isinstance(value, _TAKEN_WHOLE):
        return value
    if isinstance(value, paddle.Tensor):
        return id(value), value.stop_gradient
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, hash(value.tobytes())
    if depth == 0:
        return None
    if isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple | set):
        parts = enumerate(value)
    else:
        attributes = getattr(value, "__dict__", {})
        parts = [(name, attributes[name]) for name in names if name in attributes]
    return type(value), *[(key, setting_key(part, names, depth - 1)) for key, part in parts]


@cache
def _names_in(code: CodeType) -> Names:
    """The attributes and globals that it uses, in its comprehensions and inner functions too."""
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return tuple(dict.fromkeys([*code.co_names, *inner]))


@cache
def _names_in_methods(kind: type, method: str) -> Names:
    """The names that `forward` and `method` use, and those of the user's methods that they lead to."""
    own_classes = [base for base in kind.__mro__ if not base.__module__.startswith("paddle.")]
    names = ["forward", method]
    for name in names:  # which grows meanwhile
        for base in own_classes:
            found = vars(base).get(name)
            if isinstance(found, property):
                found = found.fget
            if callable(found) and inspect.isfunction(function := inspect.unwrap(found)):
                names += [each for each in _names_in(function.__code__) if each not in names]
    return tuple(names[2:])
