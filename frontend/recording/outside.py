"""The objects that outlive a call: each read of one becomes a guard, and each write an effect to repeat.

An object is *outside* if the call reached it by reading, from its arguments, its globals or its closure. The guards
are the source of one function, which follows the same paths in a later call:

    v1 = v0[0]
    if type(v1) is not c0: return 'args[0]'
    v2 = v1.__dict__
    if type(x := get(v2, 'scale', MISSING)) is not float or x != 2.0: return 'args[0].scale'
"""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections import OrderedDict, deque
from collections.abc import Callable, Collection
from enum import Enum
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import paddle

from ..graph.nodes import Function, Ref
from .kinds import is_paddle_op


class _Missing(Enum):
    MISSING = 0


MISSING = _Missing.MISSING
SEQUENCES = (list, tuple, deque)
CONTAINERS = (*SEQUENCES, dict, set, frozenset)
_BY_VALUE = (int, float, complex, str, bytes, range, np.generic, np.dtype, paddle.dtype)
_BY_IDENTITY = (type(None), type(...), type(NotImplemented), bool, Enum, type, ModuleType, CodeType, np.ufunc, property)
_BY_IDENTITY += (type(str.join), type(object.__init__), type(FunctionType.__code__), type(slice.start), type(np.sum))
PLAIN = (*_BY_VALUE, *_BY_IDENTITY)
_IMMUTABLE_TYPE = 1 << 8  # in `type.__flags__`
Guard = Callable[[object, tuple[object, ...], dict[str, object]], list[Any] | str]


class Symbolic:
    """A number that may be another in a later call. Once its recording has ended it is an ordinary one."""

    ref: Ref
    token: object  # of its recording

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self.ref.number), (self.ref.number,)


class SymbolicInt(Symbolic, int):
    pass


class SymbolicFloat(Symbolic, float):
    pass


def concrete(value: Any) -> Any:
    if isinstance(value, Symbolic):
        return value.ref.number
    return value


def class_attribute(classes: tuple[type, ...], name: str) -> Any:
    """Find a name in a method resolution order, without calling a descriptor."""
    for each in classes:
        if name in each.__dict__:
            return each.__dict__[name]
    return MISSING


def cell_contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def contents(container: Any) -> Any:
    """Copy a container into a plain one, without running a subclass's code."""
    if isinstance(container, OrderedDict):
        return {key: dict.__getitem__(container, key) for key in OrderedDict.__iter__(container)}
    if isinstance(container, dict):
        return dict(dict.items(container))
    if isinstance(container, set | frozenset):
        return frozenset(container)
    return list(_base(container).__iter__(container))


def _base(container: object) -> Any:
    return next(each for each in CONTAINERS if isinstance(container, each))


def _is_same_array(x: np.ndarray, old: np.ndarray) -> bool:
    return x.dtype == old.dtype and x.shape == old.shape and x.tobytes() == old.tobytes()


class Outside:
    def __init__(self, variable: Collection[str], make_variable: Callable[[object, int], object]):
        """The numbers at the paths in `variable` are not guarded, but given to `make_variable` with their slots."""
        self.effects: list[tuple[Function, tuple[object, ...], dict[str, object]]] = []
        self.number_paths: set[str] = set()
        self._variable = variable
        self._make_variable = make_variable
        self._objects: list[object] = []  # by slot. They are kept alive, so that no id is used twice
        self._paths: list[str] = []
        self._slots: dict[int, int] = {}
        self._constants: dict[int, str] = {}
        self._lines: list[str] = []
        self._read: dict[str, object] = {}  # by expression
        self._before: dict[int, Any] = {}  # the contents of each container at its first change
        self._overwritten: set[tuple[int, object]] = set()
        self._arrays: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        self._orders: dict[tuple[type, ...], tuple[type, ...]] = {}
        self._distinct: list[int] = []
        self._names: dict[str, object] = {
            "MISSING": MISSING,
            "get": dict.get,
            "contents": contents,
            "class_attribute": class_attribute,
            "cell_contents": cell_contents,
            "is_same_array": _is_same_array,
        }

    def __contains__(self, value: object) -> bool:
        return id(value) in self._slots

    def slot(self, value: object) -> int:
        return self._slots[id(value)]

    def path(self, value: object) -> str:
        return self._paths[self.slot(value)]

    def name(self, value: object) -> str:
        """Return what the guard function calls an object."""
        if value in self:
            return f"v{self.slot(value)}"
        return self.constant(value)

    def constant(self, value: object) -> str:
        if type(value) in (str, int, bool, type(None)):
            return repr(value)
        name = self._constants.setdefault(id(value), f"c{len(self._constants)}")
        self._names[name] = value
        return name

    def require(self, condition: str, path: str) -> None:
        if condition not in self._read:
            self._read[condition] = True
            self._lines.append(f"if not ({condition}): return {path!r}")

    def _bind(self, expression: str, value: object, path: str) -> int:
        self._lines.append(f"v{len(self._objects)} = {expression}")
        self._objects.append(value)
        self._paths.append(path)
        return len(self._objects) - 1

    def root(self, value: object, path: str) -> None:
        """Note an object that is the same in every call, such as a module."""
        if value not in self:
            self._slots[id(value)] = slot = self._bind(self.constant(value), value, path)
            if isinstance(value, dict):
                self._distinct.append(slot)

    def same(self, value: object) -> None:
        """Require the very object, and not just one that reads alike."""
        if value in self:
            self.require(f"{self.name(value)} is {self.constant(value)}", self.path(value))

    def read(self, expression: str, value: Any, path: str, *, may_vary: bool = False) -> Any:
        """Guard that `expression` gives a value like this one, and return what the call should see."""
        if expression not in self._read:
            self._read[expression] = self._guarded(expression, value, path, may_vary)
        elif not may_vary and isinstance(self._read[expression], Symbolic):
            self._guarded(expression, value, path, may_vary)
        return self._read[expression]

    def _guarded(self, expression: str, value: Any, path: str, may_vary: bool) -> object:
        kind = self.constant(type(value))
        if isinstance(value, _BY_IDENTITY) or is_paddle_op(value) or _is_builtin(value):
            self.require(f"{expression} is {self.constant(value)}", path)
        elif may_vary and path in self._variable and type(value) in (int, float, np.float64):
            slot = self._bind(expression, value, path)
            self.require(f"type(v{slot}) is {kind}", path)
            return self._make_variable(value, slot)
        elif isinstance(value, _BY_VALUE):
            if isinstance(value, int | float):
                self.number_paths.add(path)
            test = f"x == {self.constant(value)}"
            if isinstance(value, float) and (value == 0 or value != value):
                test = f"x.hex() == {value.hex()!r}"
            self.require(f"type(x := {expression}) is {kind} and {test}", path)
        elif value in self:
            self.require(f"{expression} is {self.name(value)}", path)
        else:
            self._slots[id(value)] = slot = self._bind(expression, value, path)
            self.require(f"type(v{slot}) is {kind}", path)
            if not isinstance(value, tuple | frozenset | FunctionType):
                self._distinct.append(slot)
        return value

    def part(self, owner: object, name: str) -> Any:
        """Read an attribute for which no Python runs, such as a slot or a function's `__defaults__`."""
        value = getattr(owner, name, MISSING)
        if owner not in self or self.is_overwritten(owner, name):
            return value
        path = self.path(owner) if name == "__dict__" else f"{self.path(owner)}.{name}"
        expression = f"{self.name(owner)}.{name}"
        if value is MISSING:
            expression = f"getattr({self.name(owner)}, {name!r}, MISSING)"
        return self.read(expression, value, path, may_vary=True)

    def inherited(self, kind: type, name: str, after: type | None = None) -> Any:
        """Read an attribute of a class, or of those that follow `after` in its resolution order."""
        classes = kind.__mro__[kind.__mro__.index(after) + 1 if after else 0 :]
        value = class_attribute(classes, name)
        if kind.__flags__ & _IMMUTABLE_TYPE:
            return value
        classes = self._orders.setdefault(classes, classes)
        expression = f"class_attribute({self.constant(classes)}, {name!r})"
        return self.read(expression, value, f"{kind.__name__}.{name}", may_vary=True)

    def entry(self, mapping: dict[Any, Any], key: object) -> Any:
        """Read one entry of a dict, which may be MISSING."""
        now = dict.get(mapping, key, MISSING)
        if mapping not in self or (id(mapping), key) in self._overwritten:
            return now
        self.same(key)
        before = dict.get(self._before.get(id(mapping), mapping), key, MISSING)
        expression = f"get({self.name(mapping)}, {self.constant(key)}, MISSING)"
        seen = self.read(expression, before, f"{self.path(mapping)}.{key}", may_vary=before is now)
        return seen if before is now else now

    def element(self, sequence: Any, index: int) -> Any:
        base = _base(sequence)
        if id(sequence) in self._before or not -base.__len__(sequence) <= index < base.__len__(sequence):
            self.whole(sequence)
        elif sequence in self:
            expression = f"{self.constant(base)}.__getitem__({self.name(sequence)}, {index})"
            path = f"{self.path(sequence)}[{index}]"
            return self.read(expression, base.__getitem__(sequence, index), path, may_vary=True)
        return base.__getitem__(sequence, index)

    def length(self, container: object) -> int:
        base = _base(container)
        if id(container) in self._before:
            self.whole(container)
        elif container in self:
            measure = "len" if type(container) in (*CONTAINERS, OrderedDict) else f"{self.constant(base)}.__len__"
            self.require(f"{measure}({self.name(container)}) == {base.__len__(container)}", self.path(container))
        return base.__len__(container)

    def keys(self, mapping: dict[Any, Any]) -> None:
        if mapping in self:
            keys = list(self._original(mapping))
            self.require(f"list(contents({self.name(mapping)})) == {self.constant(keys)}", self.path(mapping))
            for key in keys:
                if not isinstance(key, PLAIN):
                    self.root(key, "a key")

    def _original(self, container: object) -> Any:
        if id(container) in self._before:
            return self._before[id(container)]
        return contents(container)

    def whole(self, container: Any) -> None:
        """Read every element of a container, as it was before the call."""
        if container not in self or f"whole {id(container)}" in self._read:
            return
        self._read[f"whole {id(container)}"] = True
        name = self.name(container)
        path = self.path(container)
        before = self._original(container)
        if isinstance(before, frozenset):
            self.require(f"{name} == {self.constant(before)}", path)
            for member in before:
                if not isinstance(member, PLAIN):
                    self.root(member, "a member of a set")
        elif isinstance(before, dict):
            self.keys(container)
            for key, value in before.items():
                self.read(f"get({name}, {self.constant(key)}, MISSING)", value, f"{path}.{key}")
        else:
            if type(container) not in SEQUENCES:
                name = f"contents({name})"
            self.require(f"len({name}) == {len(before)}", path)
            for index, value in enumerate(before):
                self.read(f"{name}[{index}]", value, f"{path}[{index}]")

    def array(self, array: np.ndarray) -> None:
        if array in self and id(array) not in self._arrays:
            self._arrays[id(array)] = array, (old := array.copy())
            self.require(f"is_same_array({self.name(array)}, {self.constant(old)})", self.path(array))

    def has_changed_an_array(self) -> bool:
        return not all(_is_same_array(*pair) for pair in self._arrays.values())

    def will_change(self, container: object, *keys: object) -> None:
        """Call this before a container is changed. The entries at `keys` no longer depend on what it held."""
        if container in self:
            if id(container) not in self._before and isinstance(container, CONTAINERS):
                self._before[id(container)] = contents(container)
            self._overwritten.update((id(container), key) for key in keys)

    def is_overwritten(self, container: object, key: object) -> bool:
        return (id(container), key) in self._overwritten

    def settle(self) -> None:
        """Replace the symbolic numbers that the call stored with plain ones."""
        for id, key in self._overwritten:
            container: Any = self._objects[self._slots[id]]
            if isinstance(container, dict) and isinstance(value := dict.get(container, key), Symbolic):
                dict.__setitem__(container, key, concrete(value))
            elif isinstance(container, CellType) and isinstance(value := cell_contents(container), Symbolic):
                container.cell_contents = concrete(value)

    def guard(self, kept: list[int]) -> Guard:
        """Return a function that gives the objects in the slots `kept`, or else the path at which a guard failed."""
        distinct = "".join(f"v{slot}, " for slot in self._distinct)
        lines = [
            *self._lines,
            f"if len(set(map(id, ({distinct})))) != {len(self._distinct)}: return 'which objects are the same'",
            f"return [{', '.join(f'v{slot}' for slot in kept)}]",
        ]
        names = dict(self._names)
        exec("def guard(function, args, kwargs):\n " + "\n ".join(lines), names)
        return names.pop("guard")  # pyright: ignore[reportReturnType]


def _is_builtin(value: object) -> bool:
    return isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, ModuleType | None)
