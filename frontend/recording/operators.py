"""Operators and truth tests."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import paddle

from .calls import MODELS, call, export, hook, models, pure, python_method
from .containers import is_member, iterable, length, mapping
from .outside import CONTAINERS, PLAIN, concrete
from .recording import DESCRIPTIONS, Recording, current
from .rewrite import OPERATORS

_SPECIAL: dict[str, Callable[[Any, Any], object]] = {
    "in": lambda element, container: element in container,
    "not in": lambda element, container: element not in container,
    "is": lambda a, b: concrete(a) is concrete(b),
    "is not": lambda a, b: concrete(a) is not concrete(b),
}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def _function(name: str) -> Any:
    return _SPECIAL.get(name) or getattr(operator, f"__{name}__")


@hook(bool)
def truth(recording: Recording, value: Any) -> bool:
    if isinstance(value, int | float):
        return recording.arithmetic(bool, value)
    if isinstance(value, paddle.Tensor):
        return recording.branch(bool, value)
    if method := python_method(recording, value, "__bool__"):
        return call(method, value)
    if hasattr(type(value), "__bool__"):
        return pure(recording, bool, value)
    return not hasattr(type(value), "__len__") or truth(length(recording, value))


@models(bool)
def _bool(recording: Recording, value: object = False) -> bool:
    return truth(value)


@export
def tested(value: object) -> object:
    """Note the test of an operand of `and` or `or`, which Python then makes itself."""
    if current.recording:
        truth(value)
    return value


@hook(lambda value: value)
def inspected(recording: Recording, value: object) -> object:
    recording.inspect(value)
    return value


@hook(lambda name, value: _function(name)(value))
def unary(recording: Recording, name: str, value: Any) -> Any:
    if isinstance(value, paddle.Tensor):
        return recording.op(_function(name), value)
    if isinstance(value, int | float):
        return recording.arithmetic(_function(name), value)
    if method := python_method(recording, value, f"__{name}__"):
        return call(method, value)
    return pure(recording, _function(name), value)


@hook(lambda name, a, b: _function(name)(a, b))
def binary(recording: Recording, name: str, a: Any, b: Any) -> Any:
    if name in ("is", "is not"):
        return _SPECIAL[name](a, b)
    if name in _SPECIAL:
        found = is_member(recording, a, b)
        if found is None:
            found = any(each is a or truth(binary("eq", each, a)) for each in iterable(b))
        return truth(found) == (name == "in")
    plain = name.removeprefix("i")
    if isinstance(a, int | float) and isinstance(b, int | float):
        return recording.arithmetic(_function(plain), a, b)
    for receiver, other, special in _special_methods(name, a, b):
        if not isinstance(receiver, (paddle.Tensor, *PLAIN)) and (
            method := python_method(recording, receiver, special)
        ):
            result = call(method, receiver, other)
            if result is not NotImplemented:
                return result
    if name == "ne" and not isinstance(a, (paddle.Tensor, *PLAIN)) and python_method(recording, a, "__eq__"):
        return not truth(binary("eq", a, b))
    if isinstance(a, CONTAINERS) and (result := _of_containers(recording, name, a, b)) is not NotImplemented:
        return result
    if isinstance(a, paddle.Tensor) or isinstance(b, paddle.Tensor):
        if name in ("eq", "ne") and any(each is None or isinstance(each, str) for each in (a, b)):
            return _function(name)(a, b)
        return recording.op(_function(plain), a, b)
    if name in ("eq", "ne") and any(_is_compared_by_identity(each) for each in (a, b)):
        return _function(name)(a, b)
    if isinstance(b, list | tuple) and isinstance(a, int) and plain == "mul":
        return binary("mul", b, a)
    return pure(recording, _function(name), a, b)


def _is_compared_by_identity(value: object) -> bool:
    return type(value).__eq__ is object.__eq__ and not isinstance(value, (np.ndarray, *DESCRIPTIONS))


def _special_methods(name: str, a: object, b: object) -> list[tuple[object, object, str]]:
    if name in _MIRRORED:
        return [(a, b, f"__{name}__"), (b, a, f"__{_MIRRORED[name]}__")]
    plain = name.removeprefix("i")
    return [*((a, b, f"__{each}__") for each in dict.fromkeys([name, plain])), (b, a, f"__r{plain}__")]


def _of_containers(recording: Recording, name: str, a: Any, b: Any) -> Any:
    """Join or compare containers without reading the sizes and tensors in them."""
    are_sequences = isinstance(a, list | tuple) and isinstance(b, list | tuple)
    if name == "iadd" and isinstance(a, list):
        call(list.extend, a, b)
        return a
    if name in ("add", "iadd") and are_sequences:
        return operator.add(iterable(a), iterable(b))
    if name == "mul" and isinstance(a, list | tuple) and isinstance(b, int):
        return iterable(a) * recording.pin(b)
    if name == "or" and isinstance(a, dict) and isinstance(b, dict):
        return mapping(a) | mapping(b)
    if name in ("eq", "ne") and are_sequences and a[:0] == b[:0]:
        pairs = zip(iterable(a), iterable(b), strict=False)
        is_equal = len(a) == len(b) and all(x is y or truth(binary("eq", x, y)) for x, y in pairs)
        return is_equal == (name == "eq")
    if name.startswith("i") and a in recording.outside and not isinstance(a, tuple | frozenset):
        recording.stop(f"it changes a {type(a).__name__} with an operator")
    return NotImplemented


@export
def chain(names: tuple[str, ...], first: object, second: object, *later: Callable[[], object]) -> object:
    """Evaluate `first < second < later[0]() ...`."""
    result = binary(names[0], first, second)
    if not later or not truth(result):
        return result
    return chain(names[1:], second, later[0](), *later[1:])


@export
def updater(name: str, target: Any, key: object) -> Callable[[object], None]:
    """Return the rest of `target[key] += value`, so that the old value is read before the new one is computed."""
    old = target[key]

    def update(value: object) -> None:
        target[key] = binary(name, old, value)

    return update


for _name in set(OPERATORS.values()) - {*_SPECIAL, "neg", "pos", "invert"}:
    MODELS[_function(_name)] = lambda _, a, b, name=_name: binary(name, a, b)
