"""The state that the conversion of one function shares. New operations go to xDSL's implicit builder."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar, cast

from xdsl.builder import ImplicitBuilder
from xdsl.ir import Block, SSAValue

from ...dialects.core.context import Context, current
from ...dialects.core.schema import Schema
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import Dim
from ...dialects.shapes.facts import Facts

T = TypeVar("T")
Convert = TypeVar("Convert", bound=Callable[..., Tensor | list[Tensor]])
# Each takes the result's type, then the op's parameters, and gives the result.
CONVERSIONS: dict[Schema, Callable[..., Tensor | list[Tensor]]] = {}


def converts(op: Schema, *leading: object) -> Callable[[Convert], Convert]:
    def register(function: Convert) -> Convert:
        CONVERSIONS[op] = partial(function, *leading)
        return function

    return register


class Conversion(Context):
    def __init__(self, facts: Facts, block: Block):
        super().__init__(facts)
        self.block = block
        self.sources: dict[Dim, Callable[[], SSAValue]] = {}  # how to read each symbol at run time
        self._shared: dict[Hashable, object] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A value at the top level of the function. Regions are built before their ops, so it precedes those too."""
        if key not in self._shared:
            with ImplicitBuilder(self.block):
                self._shared[key] = make()
        return cast(T, self._shared[key])


def conversion() -> Conversion:
    return cast(Conversion, current())
