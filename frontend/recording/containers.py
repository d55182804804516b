"""Items, iteration, and the methods of lists, dicts and sets."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import operator
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np
import paddle

from .calls import METHODS, MODELS, call, export, hook, models, pure, python_method
from .kinds import STRUCTURAL
from .outside import CONTAINERS, MISSING, PLAIN, SEQUENCES, contents
from .recording import Recording, current

_VIEWS = tuple(type(view) for each in ({}, OrderedDict()) for view in (each.keys(), each.values(), each.items()))
_ADD_TO_SEQUENCE = frozenset({"append", "appendleft", "clear", "reverse"})
_READ_ALL = frozenset({"items", "values", "copy", "__iter__", "__reversed__"})
_MOVE_ALL = frozenset({"pop", "popleft", "popitem", "insert", "move_to_end", "__setitem__", "__delitem__", "rotate"})
_COMPARE = frozenset({"index", "count", "__contains__", "__eq__", "union", "intersection", "difference", "issubset"})


def _same(value: object) -> object:
    return value


@hook(_same)
def hashed(recording: Recording, key: Any) -> object:
    """Note that a value is used as a key. Objects are told apart by identity, which the guards keep."""
    if isinstance(key, tuple):
        recording.outside.whole(key)
        for each in key:
            hashed(each)
    elif isinstance(key, PLAIN) or type(key).__hash__ not in (object.__hash__, paddle.Tensor.__hash__):
        recording.inspect(key)
    return recording.pin(key)


@export
def new_set(elements: list[object]) -> set[object]:
    return set(map(hashed, elements))


@hook(operator.getitem)
def item(recording: Recording, owner: Any, key: Any) -> Any:
    if isinstance(owner, paddle.Tensor):
        return recording.op(operator.getitem, owner, key)
    if method := python_method(recording, owner, "__getitem__"):
        return call(method, owner, key)
    if isinstance(owner, (*SEQUENCES, dict)):
        return _builtin_item(recording, owner, key)
    if isinstance(owner, type) or type(owner).__module__ == "typing":
        return operator.getitem(owner, key)
    return pure(recording, operator.getitem, owner, key)


def _builtin_item(recording: Recording, owner: Any, key: Any) -> Any:
    outside = recording.outside
    if isinstance(owner, dict):
        if (value := outside.entry(owner, hashed(key))) is not MISSING:
            return value
        if hasattr(owner, "__missing__") and (owner in outside or getattr(owner, "default_factory", 0) not in _EMPTY):
            recording.stop(f"it adds a missing key to a {type(owner).__name__}")
        return dict.__getitem__(owner, key)
    recording.inspect(key)
    if isinstance(key, int):
        return outside.element(owner, int(key))
    outside.whole(owner)
    if isinstance(owner, list) and type(owner).__module__.startswith("paddle.base"):  # a shape
        return list.__getitem__(owner, key)
    return next(kind for kind in SEQUENCES if isinstance(owner, kind)).__getitem__(owner, key)


_EMPTY = (list, dict, set, int, float)


@export
class Items:
    """`owner[key] = value` is rewritten as `Items(owner)[key] = value`."""

    def __init__(self, owner: Any):
        self.owner = owner

    def __getitem__(self, key: object) -> object:
        return item(self.owner, key)

    def __setitem__(self, key: object, value: object) -> None:
        if current.recording and isinstance(self.owner, paddle.Tensor):
            current.recording.op(operator.setitem, self.owner, key, value)
        elif current.recording and (method := python_method(current.recording, self.owner, "__setitem__")):
            call(method, self.owner, key, value)
        elif hasattr(type(self.owner), "__setitem__"):
            call(type(self.owner).__setitem__, self.owner, key, value)
        else:
            self.owner[key] = value

    def __delitem__(self, key: object) -> None:
        call(type(self.owner).__delitem__, self.owner, key)


@models(len)
def length(recording: Recording, value: Any) -> int:
    if isinstance(value, paddle.Tensor) and value.ndim:
        return list.__getitem__(recording.shape(value), 0)
    if method := python_method(recording, value, "__len__"):
        return call(method, value)
    if isinstance(value, CONTAINERS):
        return recording.outside.length(value)
    if isinstance(value, _VIEWS) and value not in recording.outside:
        return len(value)
    return pure(recording, len, value)


@hook(_same)
def iterable(recording: Recording, value: Any) -> Any:
    """Return something that Python itself may iterate over, to the same effect."""
    if isinstance(value, paddle.Tensor) and value.ndim:
        return [item(value, index) for index in range(recording.pin(length(recording, value)))]
    if method := python_method(recording, value, "__iter__"):
        return iterable(call(method, value)) if not python_method(recording, value, "__next__") else _stepped(value)
    if isinstance(value, dict):
        recording.outside.keys(value)
    elif isinstance(value, CONTAINERS):
        recording.outside.whole(value)
    elif python_method(recording, value, "__getitem__"):
        return _indexed(value)
    elif value in recording.outside or not isinstance(value, (Iterator, *_VIEWS)):
        recording.inspect(value)
    return value


def _indexed(sequence: object) -> Iterator[object]:
    index = 0
    while True:
        try:
            element = item(sequence, index)
        except (IndexError, StopIteration):
            return
        yield element
        index += 1


def _stepped(iterator: object) -> Iterator[object]:
    iterator = call(type(iterator).__iter__, iterator)
    while (element := call(next, iterator, MISSING)) is not MISSING:
        yield element


@models(next)
def _next(recording: Recording, iterator: Any, *default: object) -> object:
    if not (method := python_method(recording, iterator, "__next__")):
        return next(iterable(iterator), *default)
    try:
        return call(method, iterator)
    except StopIteration:
        if not default:
            raise
        return default[0]


@export
def unpacked(value: Any, pattern: tuple[object, ...] | str | None) -> Any:
    """Prepare a value for a target such as `a, (b, c)`."""
    if not isinstance(pattern, tuple) or current.recording is None:
        return value
    elements = list(iterable(value))
    for place, inner in enumerate(pattern):
        if isinstance(inner, tuple) and len(elements) >= len(pattern) - ("*" in pattern):
            index = place - len(pattern) if "*" in pattern[:place] else place
            elements[index] = unpacked(elements[index], inner)
    return elements


@export
def each(value: Any, pattern: tuple[object, ...] | None) -> Iterable[Any]:
    if not pattern:
        return iterable(value)
    return (unpacked(element, pattern) for element in iterable(value))


@hook(_same)
def mapping(recording: Recording, value: Any) -> Any:
    if type(value) in (dict, OrderedDict):
        recording.outside.whole(value)
        return value
    if not hasattr(type(value), "keys"):
        recording.stop("it takes something for a mapping that is none")
        return value
    return {key: item(value, key) for key in iterable(call(recording.outside.inherited(type(value), "keys"), value))}


def _pairs(value: Any) -> Any:
    if hasattr(type(value), "keys"):
        return dict(mapping(value))
    return {hashed(key): element for key, element in each(value, (None, None))}


def _structural(function: Any, recording: Recording, /, *args: Any, **kwargs: Any) -> Any:
    if function in (dict, OrderedDict):
        return function(*map(_pairs, args), **kwargs)
    recording.inspect(kwargs)
    if function is reversed and not isinstance(args[0], (*SEQUENCES, range)):
        return reversed(list(iterable(args[0])))
    return function(*map(iterable, args), **kwargs)


MODELS.update({function: partial(_structural, function) for function in STRUCTURAL})


def _changed(recording: Recording, method: Any, container: object, /, *args: object, keys: Any = ()) -> Any:
    """Call a method that changes a container, and see that later calls repeat it."""
    if container in recording.outside:
        recording.outside.will_change(container, *keys)
        recording.outside.effects.append((method, (container, *args), {}))
    return method(container, *args)


def _dict_method(recording: Recording, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    outside = recording.outside
    if name == "__getitem__":
        return _builtin_item(recording, owner, *args)
    if name in ("update", "__init__") and (type(owner) in (dict, OrderedDict) or not isinstance(owner, OrderedDict)):
        new = dict(*map(_pairs, args), **kwargs)
        return _changed(recording, method, owner, new, keys=new)
    if name == "keys" or name == "__iter__":
        outside.keys(owner)
        return method(owner)
    if name in ("get", "__contains__", "__setitem__", "__delitem__", "pop", "setdefault") and not kwargs:
        key = hashed(args[0])
        if not isinstance(key, PLAIN):
            outside.same(key)
        if name != "__setitem__":
            value = outside.entry(owner, key)
            if name == "get" and value is not MISSING:
                return value
        if name in ("get", "__contains__"):
            return method(owner, key, *args[1:])
        return _changed(recording, method, owner, key, *args[1:], keys=[key])
    if name == "__init__" and not args and not kwargs:
        return method(owner)
    return _container_method(recording, method, owner, *args, **kwargs)


def _container_method(recording: Recording, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = method.__name__
    outside = recording.outside
    if name == "__len__":
        return outside.length(owner)
    if name == "__getitem__":
        return _builtin_item(recording, owner, *args)
    if name in _COMPARE or name == "numel":
        return pure(recording, method, owner, *args, **kwargs)
    if name in _READ_ALL:
        outside.whole(owner)
    elif kwargs:
        recording.stop(f"it calls {method.__qualname__}")
    elif name in _ADD_TO_SEQUENCE:
        return _changed(recording, method, owner, *args)
    elif name in ("extend", "__init__") and not isinstance(owner, dict | set):
        return _changed(recording, method, owner, *(list(iterable(each)) for each in args))
    elif name in ("add", "discard"):
        return _changed(recording, method, owner, hashed(*args))
    elif name in _MOVE_ALL:
        outside.whole(owner)
        recording.inspect(args[:1])
        if name == "__setitem__" and isinstance(args[0], slice):
            args = (args[0], list(iterable(args[1])))
        return _changed(recording, method, owner, *args)
    elif name in ("remove", "sort"):
        recording.inspect((owner, args))
        return _changed(recording, method, owner, *args)
    else:
        recording.stop(f"it calls {method.__qualname__}")
    return method(owner, *args, **kwargs)


def _array_method(recording: Recording, method: Any, owner: np.ndarray, /, *args: Any, **kwargs: Any) -> Any:
    """A change to an array that outlives the call is found when the recording ends."""
    if method.__name__ in ("tofile", "dump"):
        recording.stop("it writes a file")
    return pure(recording, method, owner, *args, **kwargs)


def _generator_method(recording: Recording, method: Any, owner: object, /, *args: Any) -> Any:
    return method(iterable(owner), *args)


@models(str.join)
def _join(recording: Recording, separator: str, parts: Any) -> str:
    return pure(recording, str.join, separator, list(iterable(parts)))


@models(set)
def _new_set(recording: Recording, elements: Any = ()) -> set[object]:
    return new_set(list(iterable(elements)))


def is_member(recording: Recording, element: object, container: Any) -> bool | None:
    """Answer `element in container` where hashing or a method decides it, and otherwise return None."""
    if method := python_method(recording, container, "__contains__"):
        return call(method, container, element)
    if isinstance(container, dict):
        return recording.outside.entry(container, hashed(element)) is not MISSING
    if isinstance(container, set | frozenset):
        recording.outside.whole(container)
        recording.outside.same(element)
        return hashed(element) in contents(container)
    if isinstance(container, str | bytes | range | np.ndarray):
        return pure(recording, operator.contains, container, element)
    return None


METHODS.update(dict.fromkeys((list, tuple, deque, set, frozenset), _container_method))
METHODS.update({dict: _dict_method, np.ndarray: _array_method, GeneratorType: _generator_method})
