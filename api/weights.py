"""A program's arrays, by Paddle's names and by those of the layer that they came from."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from ..dialects.core.dtypes import Array
from ..engines.engine import Engine


class Aliased(dict[str, Array]):
    """Lists `linear_0.w_0`, and also answers to `fc.weight`."""

    def __init__(self, arrays: Mapping[str, Array], aliases: Mapping[str, str]):
        self.aliases = aliases
        self.update(arrays)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Aliased, (dict(self), self.aliases)

    def __missing__(self, name: str) -> Array:
        if name not in self.aliases:
            raise KeyError(name)
        return self[self.aliases[name]]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self.aliases.get(str(name), name))

    def __setitem__(self, name: str, array: Array) -> None:
        super().__setitem__(self.aliases.get(name, name), array)

    def __delitem__(self, name: str) -> None:
        super().__delitem__(self.aliases.get(name, name))

    def pop(self, name: str, *default: Array) -> Array:  # pyright: ignore[reportIncompatibleMethodOverride]
        return super().pop(self.aliases.get(name, name), *default)

    def __ior__(self, arrays: Mapping[str, Array]) -> Self:  # pyright: ignore[reportIncompatibleMethodOverride]
        self.update(arrays)
        return self

    # Those of `dict` would go around the methods above.
    get = MutableMapping.get  # pyright: ignore[reportAssignmentType]
    update, setdefault = MutableMapping.update, MutableMapping.setdefault  # pyright: ignore[reportAssignmentType]


@dataclass(frozen=True)
class Resident:
    """A weight that is on an engine's device."""

    engine: Engine[object]
    value: object
    shape: tuple[int, ...]


class PartlyResident(Aliased):
    """Holds some weights as `Resident`s. One that is read comes back as an array, since the reader may change it."""

    def __getitem__(self, name: str) -> Array:
        name = self.aliases.get(name, name)
        held = self.held(name)
        if isinstance(held, Resident):
            held = self[name] = held.engine.get(held.value)
        return held

    def held(self, name: str) -> Array | Resident:
        return super().__getitem__(name)

    def keep(self, name: str, resident: Resident) -> None:
        self[name] = cast(Array, resident)

    def pop(self, name: str, *default: Array) -> Array:
        self.get(name)  # which brings it back
        return super().pop(name, *default)

    def __iter__(self) -> Iterator[str]:
        """With this overridden, `dict(self)` and its kin go through `__getitem__`."""
        return super().__iter__()

    def copy(self) -> dict[str, Array]:
        return dict(self)

    def __repr__(self) -> str:
        return repr(dict(self))

    items = MutableMapping.items  # pyright: ignore[reportAssignmentType]
    values = MutableMapping.values  # pyright: ignore[reportAssignmentType]
    popitem = MutableMapping.popitem  # pyright: ignore[reportAssignmentType]


@dataclass(frozen=True)
class Schedule:
    """A weight that follows a function, as a learning rate follows its scheduler."""

    name: str
    read: Callable[[], float]
    last: float | None = None  # what `read` gave when the weight was last set


@dataclass
class Weights:
    """The halves of a split share one of these, as do a program and its compiled form."""

    arrays: dict[str, Array]
    missing_file: str | None = None  # where they should have been
    known: set[str] = field(default_factory=set[str])  # the weights of the programs that these came from
    aliases: dict[str, str] = field(default_factory=dict[str, str])
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        self.bind(self.arrays)

    def bind(self, arrays: dict[str, Array]) -> None:
        self.arrays = Aliased(arrays, self.aliases) if self.aliases else arrays

    def current(self) -> dict[str, Array]:
        """Return the arrays, with a scheduled weight brought up to date. An assigned value holds until it changes."""
        schedule = self.schedule
        if schedule and schedule.name in self.arrays and (value := schedule.read()) != schedule.last:
            self.arrays[schedule.name] = np.full_like(self.arrays[schedule.name], value)
            self.schedule = replace(schedule, last=value)
        return self.arrays

    def on_devices(self) -> PartlyResident:
        """Return `current()`, as a mapping that can also hold weights that are on a device."""
        arrays = self.current()
        if not isinstance(arrays, PartlyResident):
            arrays = self.arrays = PartlyResident(arrays, self.aliases)
        return arrays

    def copy(self) -> "Weights":
        """The arrays are shared, and the mapping is not."""
        return replace(self, arrays=dict(self.arrays))
