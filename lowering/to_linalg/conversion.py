"""The state that the conversion of one function shares. New operations go to xDSL's implicit builder."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar, cast

from xdsl.builder import ImplicitBuilder
from xdsl.ir import Block

from ...dialects.core.context import Context, current
from ...dialects.core.schema import Schema
from ...dialects.shapes.dims import Dim
from ...dialects.shapes.facts import Facts

T = TypeVar("T")
# Each takes the result's type, then the op's parameters, and gives the result.
CONVERSIONS: dict[Schema, Callable[..., Any]] = {}


def converts(op: Schema, *leading: Any) -> Callable[[T], T]:
    def register(function: Any) -> Any:
        CONVERSIONS[op] = partial(function, *leading)
        return function

    return register


class Conversion(Context):
    def __init__(self, facts: Facts, block: Block):
        super().__init__(facts)
        self.block = block
        self.sources: dict[Dim, Callable[[], Any]] = {}  # how to read each symbol at run time
        self._shared: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A value at the top level of the function. Regions are built before their ops, so it precedes those too."""
        if key not in self._shared:
            with ImplicitBuilder(self.block):
                self._shared[key] = make()
        return self._shared[key]


def conversion() -> Conversion:
    return cast(Conversion, current())
