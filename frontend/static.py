"""The callable that `to_static` puts in place of a function or a layer's `forward`."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import update_wrapper
from warnings import warn

import numpy as np
import paddle
from paddle.nn import Layer

from ..api.tracing import InputSpec
from ..dialects.errors import Error, need
from ..formats.paddle.read.supplied import Supplied
from .capture import Wrapper, converted
from .conversion import Conversion, Dims, Invocation, Refused
from .situation import argument_key, layer_key, outer_values, setting_key
from .trees import map_leaves, outline

MAX_QUIET_CONVERSIONS = 16
MAX_REMEMBERED_SHAPES = 4096
Axis = tuple[int, int]  # (which tensor argument, which of its axes)


class StaticFunction(Wrapper):
    """Keeps a conversion for each cache_key in which it is called: all that a trace depends on, apart from sizes."""

    def __init__(self, function: Callable[..., object], input_spec: object, supplied: Supplied):
        update_wrapper(self, function, updated=())
        self.__signature__ = inspect.signature(function)
        self.function, self.input_spec, self.supplied = function, input_spec, supplied
        self.method_name: str = getattr(function, "__name__", "forward")
        self.conversions: dict[Hashable, list[Conversion]] = {}
        self._fitting: dict[Hashable, Conversion] = {}  # by cache_key and sizes

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy of a layer converts itself anew."""
        return StaticFunction, (self.function, self.input_spec, self.supplied)

    def __get__(self, instance: object, _: type | None = None) -> Callable[..., object]:
        """As a decorator of a method, it gives each instance a `StaticFunction` of its own."""
        if instance is None:
            return self
        method = self.function.__get__(instance)
        if not paddle.in_dynamic_mode():
            return method
        own = vars(instance).setdefault("_static_functions", _Methods())
        if self not in own:
            own[self] = StaticFunction(method, self.input_spec, self.supplied)
        return own[self]

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if not paddle.in_dynamic_mode():  # within another trace
            return converted(self.function)(*args, **kwargs)
        if Wrapper.bypassed.get():
            return self.function(*args, **kwargs)
        structure = outline((args, kwargs), leaves := [])
        if any(isinstance(leaf, np.ndarray) for leaf in leaves):
            args, kwargs = map_leaves(lambda x: paddle.to_tensor(x) if isinstance(x, np.ndarray) else x, (args, kwargs))
            return self(*args, **kwargs)
        tensors = [leaf for leaf in leaves if isinstance(leaf, paddle.Tensor)]
        outer, names = outer_values(self.function)
        layers = _with_sublayers([each for each in (*leaves, *outer) if isinstance(each, Layer)])
        cache_key = (
            structure,
            tuple(map(argument_key, leaves)),
            tuple([setting_key(value, names) for value in outer]),
            tuple([layer_key(layer, self.method_name) for layer in layers]),
            paddle.base.core._get_amp_attrs()._amp_level,
        )
        buffers = [x for layer in layers for x in layer._buffers.values() if x is not None]
        sizes = tuple(tuple(x.shape) for x in (*tensors, *buffers))
        if conversion := self._fitting.get((cache_key, sizes)) or self._find(cache_key, sizes, tensors):
            return conversion(tensors)
        try:
            return self._convert(cache_key, Invocation(self.function, (args, kwargs), tensors, layers))
        except Error as error:
            raise Error(f"to_static cannot convert {self.__qualname__}: {error}") from error

    def _find(self, cache_key: Hashable, sizes: Hashable, tensors: list[paddle.Tensor]) -> Conversion | None:
        for conversion in self.conversions.get(cache_key, ()):
            try:
                conversion.need_fit(tensors)
            except Error:
                continue
            if len(self._fitting) > MAX_REMEMBERED_SHAPES:
                self._fitting.clear()
            self._fitting[cache_key, sizes] = conversion
            return conversion
        return None

    def _convert(self, cache_key: Hashable, call: Invocation) -> object:
        """Takes the first choice of dynamic sizes that Paddle can trace, and that gives eager mode's results."""
        failure = None
        choices = _choices_of_dims(call.tensors) if self.input_spec is None else [self._given_dims(call)]
        for dims in choices:
            try:
                conversion = Conversion(call, dims, self.supplied)
                conversion.need_fit(call.tensors)
                # A size that the weights fix is better known to the trace: `x.shape[-1] ** -0.5` is then a number.
                if self.input_spec is None and (narrower := _with_implied_sizes(conversion)) != dims:
                    conversion = Conversion(call, narrower, self.supplied)
                returned = conversion.first_call(call)
            except Refused:
                raise
            except Error as error:
                failure = error
                continue
            self.conversions.setdefault(cache_key, []).append(conversion)
            if sum(map(len, self.conversions.values())) == MAX_QUIET_CONVERSIONS:
                warn(
                    f"{self.__qualname__} has been compiled {MAX_QUIET_CONVERSIONS} times. A Python value that "
                    "changes, or a size that Paddle cannot trace as dynamic, compiles it again",
                    stacklevel=3,
                )
            return returned
        raise failure or Error("there is nothing to trace")

    def _given_dims(self, call: Invocation) -> list[Dims]:
        specs = _specs(self.input_spec)
        count = len(call.tensors)
        need(len(specs) == count, f"input_spec describes {len(specs)} tensors, and the call has {count}")
        return [[None if dim == -1 else dim for dim in spec.shape] for spec in specs]


def _specs(tree: object) -> list[InputSpec | paddle.static.InputSpec]:
    if isinstance(tree, InputSpec | paddle.static.InputSpec):
        return [tree]
    if isinstance(tree, dict):
        return _specs(list(tree.values()))
    if isinstance(tree, list | tuple):
        return [spec for item in tree for spec in _specs(item)]
    return []


class _Methods(dict[StaticFunction, StaticFunction]):
    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Methods, ()


def _choices_of_dims(tensors: Sequence[paddle.Tensor]) -> Iterator[list[Dims]]:
    """From every size dynamic to none. Paddle needs to know features and channels: the last axis, or axis 1."""
    every = [(place, axis) for place, x in enumerate(tensors) for axis in range(x.ndim)]
    matrices = [place for place, x in enumerate(tensors) if x.ndim > 1 and x.is_floating_point()]
    last = [(place, tensors[place].ndim - 1) for place in matrices]
    second = [(place, 1) for place in matrices]
    ones = [(place, axis) for place, axis in every if axis and tensors[place].shape[axis] == 1]
    choices: list[list[Axis]] = [[], *([axis] for axis in (*last, *second)), last, second]
    choices += [ones, last + ones, second + ones, last + second + ones, [each for each in every if each[1]], every]
    for fixed in dict.fromkeys(map(frozenset, choices)):
        yield [
            [size if (place, axis) in fixed else None for axis, size in enumerate(x.shape)]
            for place, x in enumerate(tensors)
        ]


def _with_implied_sizes(conversion: Conversion) -> list[Dims]:
    inputs = conversion.analysis.with_role("input")
    return [[size if isinstance(size, int) else None for size in x.shape] for x in inputs]


def _with_sublayers(roots: list[Layer]) -> list[Layer]:
    """`Layer.sublayers` is too slow for each call."""
    layers = list(roots)
    for layer in layers:  # which grows meanwhile
        layers += [each for each in layer._sub_layers.values() if each is not None]
    return list(dict.fromkeys(layers))
