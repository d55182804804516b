"""Models of functions that cannot be followed, mostly as plain Python that is followed in their place."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import copy
import dataclasses
import functools
import math
import operator
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import paddle
from paddle.nn import Layer

from .attributes import attribute
from .calls import MODELS, RUNTIME, call, models, pure, python_method, stands_for
from .containers import item, iterable
from .operators import unary
from .outside import MISSING, PLAIN, concrete
from .recording import Recording
from .tensors import read_value

LAYER_CALL = Layer.__call__


@models(isinstance)
def _isinstance(recording: Recording, value: object, kind: Any) -> bool:
    recording.outside.same(kind)
    return isinstance(concrete(value), kind)


@models(type)
def _type(recording: Recording, value: object, *rest: Any) -> type:
    if rest:
        recording.stop("it makes a class")
    return type(concrete(value), *rest)


@models(id)
def _id(recording: Recording, value: object) -> int:
    if value not in recording.outside:
        recording.stop("it calls id")
    recording.outside.same(value)
    return id(value)


def _conversion(function: Any, recording: Recording, /, *args: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], paddle.Tensor):
        if function is abs:
            return recording.op(paddle.abs, *args)
        return read_value(recording, function, *args)
    if all(isinstance(each, int | float) for each in args):
        return recording.arithmetic(function, *args)
    return pure(recording, function, *args)


MODELS.update({each: functools.partial(_conversion, each) for each in (int, float, abs, np.sqrt, operator.index)})
MODELS[operator.neg] = lambda _, value: unary("neg", value)
MODELS[operator.getitem] = lambda _, owner, key: item(owner, key)


@models(range)
def _range(recording: Recording, *args: Any) -> range:
    bounds = [read_value(recording, int, each) if isinstance(each, paddle.Tensor) else each for each in args]
    return pure(recording, range, *bounds)


@models(warnings.warn)
def _warn(recording: Recording, *args: Any, **kwargs: Any) -> None:
    """A batch norm warns at each call. Once for the whole part will do."""
    pure(recording, warnings.warn, *args, **kwargs)
    if not any(each[0] is warnings.warn and each[1] == args for each in recording.outside.effects):
        recording.outside.effects.append((warnings.warn, args, kwargs))


@models(type(os.environ).__getitem__)
def _environment(recording: Recording, _: object, name: str) -> str:
    if (value := call(os.getenv, name)) is None:
        raise KeyError(name)
    return value


@models(sorted)
def _sorted(recording: Recording, values: Any, *, key: Any = None, reverse: bool = False) -> list[object]:
    elements = list(iterable(values))
    keys = [call(key, each) for each in elements] if key else elements
    recording.inspect(keys)
    return [elements[index] for index in sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)]


@models(np.prod)
def _numpy_product(recording: Recording, values: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(values, list | tuple) and any(map(recording.is_symbolic, values)) and not args and not kwargs:
        return call(math.prod, values)
    return pure(recording, np.prod, values, *args, **kwargs)


@stands_for(sum)
def _sum(values: Iterable[Any], start: Any = 0) -> Any:
    for value in values:
        start = start + value
    return start


@stands_for(math.prod)
def _product(values: Iterable[Any], start: Any = 1) -> Any:
    for value in values:
        start = start * value
    return start


@stands_for(any)
def _any(values: Iterable[object]) -> bool:
    for value in values:  # noqa: SIM110
        if value:
            return True
    return False


@stands_for(all)
def _all(values: Iterable[object]) -> bool:
    return not any(not value for value in values)


def _extreme(is_better: Any, args: tuple[Any, ...], key: Any, default: object) -> object:
    values = list(args[0] if len(args) == 1 else args)
    if not values:
        if default is MISSING:
            raise ValueError("the sequence is empty")
        return default
    ranks = [key(value) for value in values] if key else values
    best = 0
    for place in range(1, len(values)):
        if is_better(ranks[place], ranks[best]):
            best = place
    return values[best]


def _choice(function: Any, recording: Recording, /, *args: Any, key: Any = None, default: object = MISSING) -> object:
    if len(args) > 1 and key is None and all(isinstance(each, int | float) for each in args):
        return recording.arithmetic(function, *args)
    return call(_extreme, operator.lt if function is min else operator.gt, args, key, default)


MODELS.update({each: functools.partial(_choice, each) for each in (min, max)})


@stands_for(map)
def _map(function: Callable[..., object], *iterables: Iterable[object]) -> Iterator[object]:
    return (function(*args) for args in zip(*iterables, strict=False))


@stands_for(filter)
def _filter(function: Any, values: Iterable[object]) -> Iterator[object]:
    return (value for value in values if (function or bool)(value))


@stands_for(functools.reduce)
def _reduce(function: Callable[[Any, Any], object], values: Iterable[object], *start: object) -> object:
    result, *rest = *start, *values
    for value in rest:
        result = function(result, value)
    return result


@stands_for(paddle.utils.map_structure)
def _map_structure(function: Callable[..., object], *trees: Any) -> object:
    first = trees[0]
    if isinstance(first, dict):
        return type(first)((key, _map_structure(function, *(tree[key] for tree in trees))) for key in sorted(first))
    if not isinstance(first, list | tuple):
        return function(*trees)
    elements = [_map_structure(function, *each) for each in zip(*trees, strict=True)]
    return type(first)(*elements) if hasattr(first, "_fields") else type(first)(elements)


@stands_for(paddle.utils.flatten)
def _flatten(tree: Any) -> list[object]:
    if isinstance(tree, dict):
        return _flatten([tree[key] for key in sorted(tree)])
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in _flatten(branch)]
    return [tree]


@models(copy.deepcopy)
def _deepcopy(recording: Recording, value: Any) -> object:
    if isinstance(value, PLAIN):
        return value
    if type(value) in (list, tuple):
        return type(value)(_deepcopy(recording, each) for each in iterable(value))
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _deepcopy(recording, item(value, key))) for key in iterable(value))
    return pure(recording, copy.deepcopy, value)


@stands_for(paddle.nn.functional.kl_div)
def _divergence(input: Any, label: Any, reduction: str = "mean", log_target: bool = False, name: object = None) -> Any:
    """Paddle's own divides by the batch size in Python, which a trace would take to be -1."""
    if reduction != "batchmean" or not input.ndim:
        return _kl_div(input, label, reduction, log_target)
    return _kl_div(input, label, "sum", log_target) / input.shape[0]


def _kl_div(*args: object) -> object:
    return paddle.nn.functional.kl_div(*args)


models(_kl_div)(lambda recording, *args: recording.op(paddle.nn.functional.kl_div, *args))


@models(dataclasses.fields)
def _fields(recording: Recording, value: Any) -> object:
    return dataclasses.fields(value)


def _initialize_dataclass(recording: Recording, initializer: Any, instance: Any, /, *args: Any, **kwargs: Any) -> None:
    """A dataclass's `__init__` has no source."""
    given = dict(zip(initializer.__code__.co_varnames[1:], args, strict=False)) | kwargs
    fields = dataclasses.fields(instance)
    required = {each.name for each in fields if each.default is each.default_factory and each.init}
    if not required <= given.keys() <= {each.name for each in fields}:
        recording.stop("it makes a dataclass in a way that cannot be followed")
        return initializer(instance, *args, **kwargs)
    assign = object.__setattr__ if instance.__dataclass_params__.frozen else setattr
    for each in fields:
        if each.name in given:
            call(assign, instance, each.name, given[each.name])
        elif each.default_factory is not dataclasses.MISSING:
            call(assign, instance, each.name, call(each.default_factory))
        elif each.default is not dataclasses.MISSING:
            recording.outside.root(each, each.name)
            call(assign, instance, each.name, recording.outside.part(each, "default"))
    if method := python_method(recording, instance, "__post_init__"):
        call(method, instance)


RUNTIME.initialize_dataclass = _initialize_dataclass


@models(Layer.__init__)
def _initialize_layer(recording: Recording, layer: Layer, /, *args: Any, **kwargs: Any) -> None:
    """A layer that is made for one call, such as `nn.Softmax()(x)`, differs from the last only in its name."""
    if layer in recording.outside:
        recording.stop("it initializes a layer again")
    Layer.__init__(layer, *args, **kwargs)


@models(LAYER_CALL)
def call_layer(recording: Recording, layer: Layer, /, *args: Any, **kwargs: Any) -> object:
    outside = recording.outside
    recording.layers.append(layer)
    try:
        own = outside.part(layer, "__dict__")
        if type(layer)._build_once is not Layer._build_once and not outside.entry(own, "_built"):
            recording.stop("it builds a layer")
            return LAYER_CALL(layer, *args, **kwargs)
        if any(outside.length(outside.entry(own, name)) for name in ("_forward_pre_hooks", "_forward_post_hooks")):
            return call(_call_with_hooks, layer, args, kwargs)
        return call(attribute(layer, "forward"), *args, **kwargs)
    finally:
        recording.layers.pop()


def _call_with_hooks(layer: Layer, args: Any, kwargs: Any) -> object:
    for key, hook in layer._forward_pre_hooks.items():
        if key in getattr(layer, "_forward_pre_hooks_with_kwargs_flag", ()):
            args, kwargs = hook(layer, args, kwargs) or (args, kwargs)
        elif (changed := hook(layer, args)) is not None:
            args = changed if isinstance(changed, tuple) else (changed,)
    outputs = layer.forward(*args, **kwargs)
    for key, hook in layer._forward_post_hooks.items():
        if key in getattr(layer, "_forward_post_hooks_with_kwargs_flag", ()):
            changed = hook(layer, args, kwargs, outputs)
        else:
            changed = hook(layer, args, outputs)
        if changed is not None:
            outputs = changed
    return outputs


@stands_for(paddle.nn.RNNCellBase.get_initial_states)
def _initial_states(
    cell: Any, batch_ref: Any, shape: Any = None, dtype: Any = None, init_value: float = 0.0, batch_dim_idx: int = 0
) -> object:
    """Paddle's own defines a class."""
    shape = cell.state_shape if shape is None else shape
    if not all(isinstance(size, int) for size in shape):
        return type(shape)(_initial_states(cell, batch_ref, each, dtype, init_value, batch_dim_idx) for each in shape)
    batch = _flatten(batch_ref)[0].shape[batch_dim_idx]
    try:
        dtype = dtype or cell.state_dtype
    except NotImplementedError:
        dtype = paddle.get_default_dtype()
    return paddle.full([batch, *shape[shape[0] == -1 :]], init_value, dtype)


@models(paddle.amp.auto_cast, paddle.amp.amp_guard)
def _auto_cast(recording: Recording, enable: bool = True, *args: Any, **kwargs: Any) -> object:
    """Nothing is recorded under `auto_cast`, so switching it off changes nothing."""
    if enable:
        recording.stop("it switches auto_cast on")
        return paddle.amp.auto_cast(enable, *args, **kwargs)
    return nullcontext()


def _recurrence(x: Any, state: Any, weights: Any, lengths: Any, *options: Any) -> Any:
    """Call the `rnn` op without the tensor in which a GPU keeps the state of its dropout."""
    scratch = paddle.zeros([1], "uint8")
    out, _, final = paddle._C_ops.rnn(x, state, weights, lengths, scratch, *options)[:3]
    return out, None, final


@models(paddle._C_ops.rnn)
def _rnn(recording: Recording, x: Any, state: Any, weights: Any, lengths: Any, _: object, *options: Any) -> Any:
    return recording.op(_recurrence, x, state, weights, lengths, *options)
