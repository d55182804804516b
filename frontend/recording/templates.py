"""Recipes that build, in a later call, what the recorded one returned or stored."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import paddle

from ..graph.nodes import Ref, Unsupported, Values
from .kinds import is_paddle_op
from .outside import PLAIN, concrete, contents
from .recording import DESCRIPTIONS, Recording

_HEAP_TYPE = 1 << 9  # in `type.__flags__`
_BASES = (object, list, tuple, dict, set, OrderedDict, defaultdict, deque, SimpleNamespace)


@dataclass
class Materials:
    """What one call has to build from."""

    objects: list[Any]  # that the guards found
    values: Values
    built: dict[int, object] = field(default_factory=dict)


Template = Callable[[Materials], Any]


class Templates:
    """An object that the call made is made anew, once, and one from outside is found where the guards found it."""

    def __init__(self, recording: Recording, slots: list[int]):
        self._recording = recording
        self._slots = slots
        self._known: dict[int, tuple[object, Template | None]] = {}
        self.refs: dict[Ref, None] = {}

    def of(self, value: Any) -> Template:
        recording = self._recording
        if value in recording.outside:
            self._slots.append(recording.outside.slot(value))
            place = len(self._slots) - 1
            return lambda materials: materials.objects[place]
        if isinstance(value, paddle.Tensor) or recording.is_symbolic(value):
            ref = recording.ref(value) if isinstance(value, paddle.Tensor) else value.ref
            self.refs[ref] = None
            return lambda materials: materials.values[ref]
        if isinstance(value, (*PLAIN, *DESCRIPTIONS)) or is_paddle_op(value):
            constant = concrete(value)
            return lambda _: constant
        key = id(value)
        if key not in self._known:
            self._known[key] = value, None
            self._known[key] = value, self._of_object(value)
        build = self._known[key][1]
        if build is None:
            raise Unsupported("it makes an object that contains itself")

        def once(materials: Materials) -> object:
            if key not in materials.built:
                materials.built[key] = build(materials)
            return materials.built[key]

        return once

    def _of_object(self, value: Any) -> Template:
        kind = type(value)
        if kind is np.ndarray and value.dtype != object:
            array = value.copy()
            return lambda _: array.copy()
        if kind is getattr(paddle, "Size", None):  # which came with Paddle 3.3
            sizes = self.of(contents(value))
            return lambda materials: kind(sizes(materials))
        base: Any = next(each for each in kind.__mro__ if each in _BASES or not each.__flags__ & _HEAP_TYPE)
        if base not in _BASES or hasattr(kind, "__del__") or type(kind).__module__.startswith("pybind11"):
            raise Unsupported(f"it returns or stores a new {kind.__name__}")
        items = []
        if base not in (object, SimpleNamespace):
            elements = contents(value)
            items = [self.of(each) for each in (elements.items() if isinstance(elements, dict) else elements)]
        own = {name: self.of(each) for name, each in getattr(value, "__dict__", {}).items()}
        slots = {slot: self.of(slot.__get__(value)) for slot in _slots(kind) if hasattr(value, slot.__name__)}
        maxlen = [value.maxlen] if base is deque else []

        def build(materials: Materials) -> object:
            elements = [item(materials) for item in items]
            if base is tuple:
                new = tuple.__new__(kind, elements)
            else:
                new = base.__new__(kind)
            if issubclass(base, dict):
                for key, element in elements:
                    base.__setitem__(new, key, element)
            elif base in (list, set, deque):
                base.__init__(new, elements, *maxlen)
            for name, template in own.items():
                vars(new)[name] = template(materials)
            for slot, template in slots.items():
                slot.__set__(new, template(materials))
            return new

        return build


def _slots(kind: type) -> list[MemberDescriptorType]:
    members = (each for owner in kind.__mro__ for each in vars(owner).values())
    return [each for each in members if isinstance(each, MemberDescriptorType) and each.__name__ != "__dict__"]
