"""What a call means to a recording. It is followed, recorded as a node, known to be harmless, or the end."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import inspect
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import EnumMeta
from functools import cache, partial, wraps
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any, TypeVar

import numpy as np
import paddle

from ..graph.nodes import Function, mapped
from .kinds import (
    ARITHMETIC,
    GRADIENT_MODES,
    HOLDERS,
    INTROSPECTION,
    NOT_FOLLOWED,
    PURE,
    QUESTIONS,
    is_paddle_op,
    is_pure_numpy,
)
from .outside import MISSING, PLAIN, class_attribute, concrete
from .recording import DESCRIPTIONS, Recording, current
from .rewrite import NotRewritable, is_rewritten, rewritten

F = TypeVar("F", bound=Function)
RUNTIME = ModuleType("runtime")  # what rewritten code calls
# A model stands for a function that cannot be followed. It takes the recording, then the function's arguments.
MODELS: dict[object, Function] = {}
# These take the recording and the callable first, by the callable's class.
CALLABLES: dict[type, Function] = {}
# These take the recording, the unbound method and the receiver first, by a class of the receiver.
METHODS: dict[type, Function] = {}
_DESCRIPTORS = (type(str.join), type(object.__init__))


def export(function: F) -> F:
    setattr(RUNTIME, function.__name__, function)
    return function


def hook(native: Function) -> Callable[[Function], Function]:
    """Export a function that takes the recording first. Where nothing is recorded, `native` runs in its place."""

    def decorate(function: Function) -> Function:
        @wraps(function)
        def either(*args: Any, **kwargs: Any) -> Any:
            if current.recording is None:
                return native(*args, **kwargs)
            return function(current.recording, *args, **kwargs)

        return export(either)

    return decorate


@hook(lambda reason: None)
def stop(recording: Recording, reason: str) -> None:
    recording.stop(reason)


def models(*functions: object) -> Callable[[F], F]:
    def register(model: F) -> F:
        MODELS.update(dict.fromkeys(functions, model))
        return model

    return register


def stands_for(function: object) -> Callable[[F], F]:
    """Register plain Python that does what `function` does, and is followed in its place."""

    def register(stand_in: F) -> F:
        MODELS[function] = lambda _, /, *args, **kwargs: call(stand_in, *args, **kwargs)
        return stand_in

    return register


def python_method(recording: Recording, value: object, name: str) -> Any:
    """Return the special method that a value's class defines in Python, or None."""
    found = class_attribute(type(value).__mro__, name)
    if not isinstance(found, FunctionType):
        return None
    if found in MODELS and name == "__call__":  # `Layer.__call__`, which is replaced while Python runs
        return found
    return recording.outside.inherited(type(value), name)


@export
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    recording = current.recording
    if recording is None:
        return function(*args, **kwargs)
    outside = recording.outside
    kind = type(function)
    if kind is MethodType:
        return call(outside.part(function, "__func__"), outside.part(function, "__self__"), *args, **kwargs)
    if kind in CALLABLES:
        return CALLABLES[kind](recording, function, *args, **kwargs)
    if isinstance(function, (FunctionType, BuiltinFunctionType, type, np.ufunc, type(np.sum), *_DESCRIPTORS)):
        returned = _known(recording, function, args, kwargs)
        if returned is not MISSING:
            return returned
    if kind is FunctionType and function.__globals__.get("__name__", "").partition(".")[0] not in NOT_FOLLOWED:
        return _followed(recording, function)(*args, **kwargs)
    if kind in _DESCRIPTORS and args:
        return _builtin_method(recording, function, *args, **kwargs)
    if kind in (BuiltinFunctionType, MethodWrapperType) and not isinstance(function.__self__, ModuleType | None):
        return _bound_builtin(recording, function, args, kwargs)
    if method := python_method(recording, function, "__call__"):
        return call(method, function, *args, **kwargs)
    if isinstance(function, type):
        return _construct(recording, function, args, kwargs)
    return _give_up(recording, function, args, kwargs)


def _give_up(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    recording.stop(f"it calls {getattr(function, '__qualname__', type(function).__name__)}")
    return function(*args, **kwargs)


def pure(recording: Recording, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function whose result follows from its arguments alone."""
    recording.inspect((args, kwargs))
    return function(*args, **kwargs)


def _known(recording: Recording, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    outside = recording.outside
    if function in MODELS:
        outside.same(function)
        return MODELS[function](recording, *args, **kwargs)
    if is_paddle_op(function):
        return recording.op(function, *args, **kwargs)
    if function in ARITHMETIC and not kwargs and all(isinstance(each, int | float) for each in args):
        return recording.arithmetic(function, *args)
    if function in QUESTIONS:
        outside.same(function)
        answer = pure(recording, function, *args, **kwargs)
        listed = [outside.constant(each) for each in mapped(concrete, args)]
        listed += [f"{name}={outside.constant(each)}" for name, each in kwargs.items()]
        question = f"{outside.constant(function)}({', '.join(listed)})"
        outside.require(f"repr({question}) == {repr(answer)!r}", f"{function.__name__}()")
        return answer
    if function in PURE or function in GRADIENT_MODES or isinstance(function, EnumMeta) or is_pure_numpy(function):
        outside.same(function)
        return pure(recording, function, *args, **kwargs)
    if function in INTROSPECTION:
        outside.same(getattr(args[0], "__func__", args[0]))
        return function(*args, **kwargs)
    if function in HOLDERS:
        return function(*args, **kwargs)
    return MISSING


def _followed(recording: Recording, function: FunctionType) -> Function:
    """Return the function with its code rewritten, once what it carries with it has been read."""
    outside = recording.outside
    code = function.__code__
    defaults = outside.part(function, "__defaults__")
    keywords = outside.part(function, "__kwdefaults__")
    if function in outside:
        name = outside.name(function)
        scope = outside.constant(function.__globals__)
        outside.require(f"{name}.__code__ is {outside.constant(code)} and {name}.__globals__ is {scope}", code.co_name)
        for each in (defaults, keywords):
            outside.whole(each)
        for place, (variable, cell) in enumerate(zip(code.co_freevars, function.__closure__ or (), strict=True)):
            outside.read(f"{name}.__closure__[{place}]", cell, f"{code.co_name}.{variable}")
    if is_rewritten(code, RUNTIME):
        return function
    try:
        new = rewritten(code, _source_file(function), RUNTIME)
    except NotRewritable as error:
        recording.stop(f"it calls {code.co_qualname}, and {error}")
        return function
    # Within a class, the mere name `super` asks for `__class__`.
    cells = {"__class__": CellType()} | dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    twin = FunctionType(new, function.__globals__, None, defaults, tuple(cells[name] for name in new.co_freevars))
    twin.__kwdefaults__ = keywords
    return twin


def _source_file(function: FunctionType) -> str:
    filename = function.__code__.co_filename
    if filename.startswith("<frozen"):
        return function.__globals__.get("__file__", filename)
    return filename


def _bound_builtin(recording: Recording, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    receiver = recording.outside.part(method, "__self__")
    name = recording.outside.part(method, "__name__")
    if isinstance(receiver, type) and name == "__new__":
        if issubclass(receiver, tuple | dict | list) or receiver in (object, *HOLDERS):
            return method(args[0], *(RUNTIME.iterable(each) for each in args[1:] if receiver is tuple))
        return pure(recording, method, *args, **kwargs)
    for owner in inspect.getmro(type(receiver)):
        unbound: Any = vars(owner).get(name, MISSING)
        if isinstance(unbound, _DESCRIPTORS) and unbound.__get__(receiver) == method:
            return call(unbound, receiver, *args, **kwargs)
    return _give_up(recording, method, args, kwargs)


def _builtin_method(recording: Recording, method: Any, receiver: object, /, *args: Any, **kwargs: Any) -> Any:
    for kind in type(receiver).__mro__:
        if kind in METHODS:
            return METHODS[kind](recording, method, receiver, *args, **kwargs)
    if isinstance(receiver, (*PLAIN, *DESCRIPTIONS)) and not isinstance(receiver, type):
        return pure(recording, method, receiver, *args, **kwargs)
    if method.__name__ == "__init__" and receiver not in recording.outside:
        return method(receiver, *args, **kwargs)
    return _give_up(recording, method, (receiver, *args), kwargs)


def _construct(recording: Recording, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if issubclass(kind, BaseException) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind(*args, **kwargs)
    if issubclass(kind, np.generic):
        return pure(recording, kind, *args, **kwargs)
    new = recording.outside.inherited(kind, "__new__")
    if isinstance(new, staticmethod):
        instance = call(recording.outside.part(new, "__func__"), kind, *args, **kwargs)
    elif new.__self__ in (object, dict, list, OrderedDict, *HOLDERS) and not getattr(kind, "__abstractmethods__", ()):
        instance = new(kind)
    else:
        return _give_up(recording, kind, args, kwargs)
    if not isinstance(instance, kind):
        return instance
    initializer = recording.outside.inherited(kind, "__init__")
    if is_dataclass(kind) and getattr(initializer, "__code__", call.__code__).co_filename.startswith("<string"):
        RUNTIME.initialize_dataclass(recording, initializer, instance, *args, **kwargs)
    elif initializer is not object.__init__:
        call(initializer, instance, *args, **kwargs)
    return instance


def _call_partial(recording: Recording, function: partial[object], /, *args: Any, **kwargs: Any) -> Any:
    inner, given, keywords = (recording.outside.part(function, name) for name in ("func", "args", "keywords"))
    recording.outside.whole(given)
    recording.outside.whole(keywords)
    return call(inner, *given, *args, **(keywords | kwargs))


def _call_cached(recording: Recording, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A function with a cache is called again by the guards, which is as quick, and its result is a read."""
    outside = recording.outside
    args = tuple(map(recording.pin, args))
    if kwargs or not all(isinstance(each, PLAIN) or each in outside for each in args):
        return _give_up(recording, function, args, kwargs)
    current.recording = None
    try:
        value = function(*args)
    finally:
        current.recording = recording
    expression = f"{outside.name(function)}({', '.join(map(outside.name, args))})"
    return outside.read(expression, value, f"{function.__name__}()")


CALLABLES[type(cache(len))] = _call_cached
CALLABLES[partial] = _call_partial
MODELS[partial] = lambda _, /, *args, **kwargs: partial(*args, **kwargs)
METHODS[paddle.Tensor] = lambda recording, method, /, *args, **kwargs: recording.op(method, *args, **kwargs)
