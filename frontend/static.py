"""The callable that `to_static` puts in place of a function or a layer's `forward`."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import update_wrapper
from types import MethodType
from typing import Any
from warnings import warn

import paddle
from paddle.nn import Layer

from ..api.tracing import InputSpec
from ..dialects.errors import need
from ..formats.paddle.read.supplied import Supplied
from .capture import Wrapper, converted
from .graph.backends import BackendOptions
from .graph.nodes import leaves
from .parts import Converter, can_compile_here
from .recording.calls import CALLABLES, call
from .recording.recording import Recording, current, user_line
from .report import Report


@dataclass(frozen=True)
class Options:
    input_spec: object
    supplied: Supplied
    full_graph: bool
    backend: BackendOptions


class StaticFunction(Wrapper):
    def __init__(self, function: Callable[..., object], options: Options):
        update_wrapper(self, function, updated=())
        if inspect.ismethod(function):
            self.__func__ = function.__func__
            self.__self__ = function.__self__
        self.function = function
        self.options = options
        name = getattr(function, "__qualname__", type(function).__name__)
        self.converter = Converter(name, options.supplied, options.backend, options.full_graph)
        self._python_calls = 0

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        """In a method's place it passes for that method, so `paddle.jit.save` and `paddle.Model` see the original."""
        return MethodType if "__func__" in vars(self) else StaticFunction

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy of a layer converts itself anew."""
        return StaticFunction, (self.function, self.options)

    def __get__(self, instance: object, _: type | None = None) -> Callable[..., object]:
        """As a decorator of a method, it gives each instance a `StaticFunction` of its own."""
        if instance is None:
            return self
        method = self.function.__get__(instance)
        if not paddle.in_dynamic_mode():
            return method
        own = vars(instance).setdefault("_static_functions", _Methods())
        if self not in own:
            own[self] = StaticFunction(method, self.options)
        return own[self]

    def __call__(self, /, *args: Any, **kwargs: Any) -> object:
        if not paddle.in_dynamic_mode():  # within one of Paddle's traces
            return converted(self.function)(*args, **kwargs)
        if Wrapper.bypassed.get():
            return self.function(*args, **kwargs)
        converter = self.converter
        if not can_compile_here():
            converter.stays_python(converter.root, f"{user_line()}: auto_cast is on, or the device is not the CPU")
            return self.function(*args, **kwargs)
        if current.recording:
            current.recording.stop("it calls a converted function from code that cannot be followed")
        if not converter.root.recordings and isinstance(owner := getattr(self.function, "__self__", None), Layer):
            converter.names = {id(layer): name for name, layer in owner.named_sublayers()}
        if self.options.input_spec is not None:
            self._take_dims((args, kwargs))
        returned = converter.call(converter.root, self.function, args, kwargs)
        if not converter.compilations and converter.root.reason:
            self._python_calls += 1
            if self._python_calls == 3:  # by now its sublayers have been tried
                warn(f"to_static has compiled nothing of {converter.root.name}: {converter.root.reason}", stacklevel=2)
        return returned

    def _take_dims(self, arguments: object) -> None:
        specs = [
            each for each in leaves(self.options.input_spec) if isinstance(each, InputSpec | paddle.static.InputSpec)
        ]
        tensors = [each for each in leaves(arguments) if isinstance(each, paddle.Tensor)]
        need(len(specs) == len(tensors), f"input_spec describes {len(specs)} tensors, and the call has {len(tensors)}")
        self.converter.given_dims = {}
        for spec, x in zip(specs, tensors, strict=True):
            dims = [None if dim == -1 else dim for dim in spec.shape]
            fits = all(dim == size for dim, size in zip(dims, x.shape, strict=False) if isinstance(dim, int))
            if len(dims) != x.ndim or not fits:
                dtype = str(x.dtype).removeprefix("paddle.")
                listed = ", ".join("?" if dim is None else str(dim) for dim in dims)
                need(False, f"the argument {dtype}[{listed}] is given {dtype}{list(x.shape)}")
            self.converter.given_dims[id(x)] = dims

    def report(self) -> Report:
        converter = self.converter
        parts = [converter.root, *converter.sublayers.values()]
        return Report(converter.compilations, {part.name: part.reason for part in parts if part.reason})


class _Methods(dict[StaticFunction, StaticFunction]):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Methods, ()


def _call_within(recording: Recording, static: StaticFunction, /, *args: object, **kwargs: object) -> object:
    """A converted function that another one calls becomes part of that one's graph."""
    return call(recording.outside.part(static, "function"), *args, **kwargs)


CALLABLES[StaticFunction] = _call_within


def static_functions(converted: object) -> list[StaticFunction]:
    """Return the converted functions of a layer and its sublayers, or the function itself."""
    if not isinstance(converted, Layer):
        return [converted] if isinstance(converted, StaticFunction) else []
    found: list[object] = []
    for layer in converted.sublayers(include_self=True):
        found += [layer.forward, *vars(layer).get("_static_functions", {}).values()]
    return [each for each in dict.fromkeys(found) if isinstance(each, StaticFunction)]
