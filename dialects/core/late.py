"""The one late binding. Ops are written with `Tensor`, whose operators are ops, so those are found at first use."""

from importlib import import_module
from typing import Any


class _Ops:
    def __getattr__(self, name: str) -> Any:
        found = getattr(import_module("..pd", __package__), name)
        setattr(self, name, found)
        return found


ops = _Ops()
