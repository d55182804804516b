"""Variables and attributes: Python's rules of look-up, step by step, with each step a read."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import builtins
import threading
from importlib import import_module
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import paddle
from paddle.nn import Layer

from .calls import CALLABLES, GRADIENT_MODES, call, export, hook, models, python_method
from .outside import MISSING, PLAIN, class_attribute, concrete
from .recording import DESCRIPTIONS, Recording, current
from .tensors import set_tensor_attribute, tensor_attribute

_LAYER_TABLES = ("_parameters", "_buffers", "_sub_layers")


@hook(lambda thunk: thunk())
def variable(recording: Recording, thunk: FunctionType) -> Any:
    """Read the variable that `lambda: name` names. The compiler has decided whether it is a global."""
    outside = recording.outside
    if not thunk.__closure__:
        (name,) = thunk.__code__.co_names
        for scope in (thunk.__globals__, vars(builtins)):
            outside.root(scope, scope.get("__name__", "globals"))
            if (value := outside.entry(scope, name)) is not MISSING:
                return value
        return thunk()
    (cell,) = thunk.__closure__
    if cell not in outside or outside.is_overwritten(cell, None):
        return thunk()
    try:
        value = thunk()
    except NameError:
        recording.stop("it reads a variable that has no value")
        raise
    return outside.read(f"cell_contents({outside.name(cell)})", value, outside.path(cell), may_vary=True)


@hook(lambda thunk: None)
def stored(recording: Recording, thunk: FunctionType) -> None:
    """Note that a global or nonlocal variable has been assigned."""
    outside = recording.outside
    if not thunk.__closure__:
        (name,) = thunk.__code__.co_names
        outside.root(thunk.__globals__, thunk.__globals__.get("__name__", "globals"))
        outside.will_change(thunk.__globals__, name)
        outside.effects.append((dict.__setitem__, (thunk.__globals__, name, thunk()), {}))
    elif (cell := thunk.__closure__[0]) in outside:
        outside.will_change(cell, None)
        outside.effects.append((setattr, (cell, "cell_contents", thunk()), {}))


@hook(lambda *_: None)
def imported(recording: Recording, module: str, names: tuple[str, ...], thunk: FunctionType) -> None:
    source = import_module(module, thunk.__globals__.get("__package__"))
    for name in names:
        recording.pin(attribute(source, name))


@hook(getattr)
def attribute(recording: Recording, owner: Any, name: str) -> Any:
    if isinstance(owner, paddle.Tensor) and (value := tensor_attribute(recording, owner, name)) is not MISSING:
        return value
    if isinstance(owner, type):
        return _of_class(recording, owner, name)
    if isinstance(owner, ModuleType):
        recording.outside.root(vars(owner), owner.__name__)
        if (value := recording.outside.entry(vars(owner), name)) is not MISSING:
            return value
    if type(owner) is super:
        kind = owner.__self_class__
        found = recording.outside.inherited(kind, name, after=owner.__thisclass__)
        if found is MISSING or isinstance(owner.__self__, type):
            return getattr(owner, name)
        return _bound(recording, found, owner.__self__, kind)
    if type(owner) is np.ndarray or isinstance(owner, (*PLAIN, *DESCRIPTIONS, slice)):
        if not isinstance(owner, ModuleType):
            recording.inspect(owner)
        value = getattr(concrete(owner), name)
        if callable(owner) or hasattr(owner, "__dict__"):  # such as a member of an enumeration
            recording.outside.root(owner, type(owner).__name__)
            return recording.outside.part(owner, name) if hasattr(value, "__dict__") else value
        return value
    try:
        if method := python_method(recording, owner, "__getattribute__"):
            return call(method, owner, name)
        return _of_instance(recording, owner, name)
    except AttributeError:
        if method := python_method(recording, owner, "__getattr__"):
            return call(method, owner, name)
        raise


def _of_class(recording: Recording, kind: type, name: str) -> Any:
    if name in ("__name__", "__qualname__", "__module__", "__mro__", "__class__", "__bases__"):
        return getattr(kind, name)
    found = recording.outside.inherited(kind, name)
    if isinstance(found, staticmethod | classmethod):
        return _bound(recording, found, None, kind)
    value = getattr(kind, name)
    if found is MISSING:
        recording.stop(f"it reads {kind.__name__}.{name} from a metaclass")
    return found if concrete(found) is value else value


@models(object.__getattribute__)
def _of_instance(recording: Recording, owner: Any, name: str) -> Any:
    outside = recording.outside
    kind = type(owner)
    if name == "__class__":
        return kind
    if name == "__dict__" and _dict_of(recording, owner) is not None:
        return _dict_of(recording, owner)
    found = outside.inherited(kind, name)
    own = None if hasattr(type(found), "__set__") else _dict_of(recording, owner)
    if own is not None and (value := outside.entry(own, name)) is not MISSING:
        return value
    if found is not MISSING:
        return _bound(recording, found, owner, kind, name)
    if kind is MethodType:
        return attribute(outside.part(owner, "__func__"), name)
    if not hasattr(kind, "__getattr__") and not hasattr(kind.__getattribute__, "__code__") and hasattr(owner, name):
        recording.stop(f"it reads {name} through a {kind.__name__}")
        return getattr(owner, name)
    raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")


def _dict_of(recording: Recording, owner: object) -> dict[str, Any] | None:
    outside = recording.outside
    if not hasattr(type(owner).__getattribute__, "__code__"):
        if not type(owner).__dictoffset__ and not isinstance(owner, threading.local):
            return None
        return outside.part(owner, "__dict__")
    own = object.__getattribute__(owner, "__dict__")
    if owner in outside:
        outside.read(f"object.__getattribute__({outside.name(owner)}, '__dict__')", own, outside.path(owner))
    return own


def _bound(recording: Recording, found: Any, owner: object, kind: type, name: str = "") -> Any:
    """Apply a class attribute's `__get__`."""
    outside = recording.outside
    if isinstance(found, staticmethod):
        return outside.part(found, "__func__")
    if isinstance(found, classmethod):
        return MethodType(outside.part(found, "__func__"), kind)
    if isinstance(found, property):
        outside.root(found, f"{kind.__name__}.{name}")
        return call(outside.part(found, "fget"), owner)
    if not hasattr(type(found), "__get__"):
        return found
    if type(found) is FunctionType or type(found) in CALLABLES:
        return MethodType(found, owner)
    if callable(found) and type(found).__module__ == "builtins":
        return found.__get__(owner, kind)
    if method := python_method(recording, found, "__get__"):
        return call(method, found, owner, kind)
    if not hasattr(type(found), "__set__") or not name:
        recording.stop(f"it reads {kind.__name__}.{name}, which is a {type(found).__name__}")
    elif (value := outside.part(owner, name)) is not MISSING:  # a slot, or a field of a C type
        return value
    return found.__get__(owner, kind)


@models(setattr)
def _set(recording: Recording, owner: Any, name: str, value: object) -> None:
    if isinstance(owner, paddle.Tensor):
        return set_tensor_attribute(recording, owner, name, value)
    if method := python_method(recording, owner, "__setattr__"):
        return call(method, owner, name, value)
    return _set_on_instance(recording, owner, name, value)


@models(object.__setattr__)
def _set_on_instance(recording: Recording, owner: Any, name: str, value: object) -> None:
    outside = recording.outside
    if isinstance(owner, type):
        recording.stop(f"it assigns to the class attribute {owner.__name__}.{name}")
        return setattr(owner, name, value)
    if isinstance(owner, ModuleType):
        outside.root(owner, owner.__name__)
    found = outside.inherited(type(owner), name)
    if isinstance(found, property) and found.fset:
        outside.root(found, name)
        return call(outside.part(found, "fset"), owner, value)
    if method := python_method(recording, found, "__set__"):
        return call(method, found, owner, value)
    own = _dict_of(recording, owner)
    if own is not None and not hasattr(type(found), "__set__"):
        return call(dict.__setitem__, own, name, value)
    if owner in outside:
        if not isinstance(found, MemberDescriptorType):
            recording.stop(f"it assigns to {type(owner).__name__}.{name}")
        outside.will_change(owner, name)
        outside.effects.append((object.__setattr__, (owner, name, value), {}))
    return object.__setattr__(owner, name, value)


@models(Layer.__setattr__)
def _set_on_layer(recording: Recording, layer: Layer, name: str, value: object) -> None:
    """Paddle files a tensor or a layer in a table of its own, and that is left to it."""
    outside = recording.outside
    if isinstance(class_attribute(type(layer).__mro__, name), property):
        recording.stop(f"it assigns to the property {name} of a layer")
    elif layer in outside:
        own = outside.part(layer, "__dict__")
        for table in (own, *(outside.entry(own, each) for each in _LAYER_TABLES)):
            outside.will_change(table, name)
        outside.effects.append((Layer.__setattr__, (layer, name, value), {}))
    Layer.__setattr__(layer, name, value)


@models(delattr)
def _delete(recording: Recording, owner: Any, name: str) -> None:
    if owner in recording.outside or isinstance(owner, type | ModuleType):
        recording.stop(f"it deletes the attribute {name}")
    delattr(owner, name)


@models(getattr)
def _getattr(recording: Recording, owner: object, name: str, default: object = MISSING) -> object:
    try:
        return attribute(owner, name)
    except AttributeError:
        if default is MISSING:
            raise
        return default


@models(hasattr)
def _hasattr(recording: Recording, owner: object, name: str) -> bool:
    return _getattr(recording, owner, name, absent := object()) is not absent


@models(vars)
def _vars(recording: Recording, owner: object) -> object:
    return attribute(owner, "__dict__")


@export
class Attributes:
    """`owner.name = value` is rewritten as `Attributes(owner)["name"] = value`, which can stand in any target."""

    def __init__(self, owner: object):
        self.owner = owner

    def __getitem__(self, name: str) -> object:
        return attribute(self.owner, name)

    def __setitem__(self, name: str, value: object) -> None:
        call(setattr, self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        call(delattr, self.owner, name)


@export
class Context:
    """Stands for the manager of a `with` statement."""

    def __init__(self, manager: Any, pattern: object):
        self.manager = manager
        if pattern and current.recording:
            current.recording.stop("it unpacks the value of a with statement")

    def _call(self, name: str, *args: object) -> Any:
        if isinstance(self.manager, GRADIENT_MODES):
            return getattr(self.manager, name)(*args)
        return call(attribute(self.manager, name), *args)

    def __enter__(self) -> object:
        return self._call("__enter__")

    def __exit__(self, *error: object) -> bool:
        return self._call("__exit__", *error)
