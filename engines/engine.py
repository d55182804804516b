"""What an engine is to `compile`. Each is one module here, and an entry in `BACKENDS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import Array
from ..dialects.ir.signature import Signature
from ..lowering.decompose.target import Target

OnDevice = TypeVar("OnDevice")


class RunFailed(Exception):
    """The engine refused these values, as at an index that is out of range. The interpreter can say why."""


class Engine(ABC, Generic[OnDevice]):
    """One program, ready to run on a device. Its arguments have been checked against its signature."""

    @abstractmethod
    def put(self, weight: Array) -> OnDevice:
        """Copy a weight to the device. Nothing that the engine does may change the array."""

    @abstractmethod
    def get(self, value: OnDevice) -> Array:
        """Copy a value from the device, into a new array."""

    @abstractmethod
    def run(self, inputs: Sequence[Array], weights: Sequence[OnDevice], seed: int) -> list[OnDevice]:
        """Return all results, updates included. The weights stay as they are."""

    def step(self, inputs: Sequence[Array], weights: list[OnDevice], seed: int) -> list[OnDevice]:
        """As `run`, but an update may reuse its weight's memory.

        If it raises, `weights` must hold valid values, and after `RunFailed` the old ones. It may replace the entries.
        """
        return self.run(inputs, weights, seed)


@dataclass(frozen=True)
class Backend:
    name: str
    packages: Sequence[str]  # what must be installed
    extra: str  # the extra that installs them
    target: Callable[[Signature], Target]  # what a program is decomposed for
    # Takes a module that is legal for the target, and `compile`'s `devices` and `threads`.
    build: Callable[[ModuleOp, object, int | None], Engine[object]]
