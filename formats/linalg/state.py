"""The state that the conversion of one function shares. New operations go to xDSL's implicit builder."""

from collections import ChainMap
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from xdsl.builder import ImplicitBuilder
from xdsl.ir import Block, SSAValue

from ...dialects.core.handler import Handler, current
from ...dialects.core.table import OpFunction, OpTable
from ...dialects.shapes.dims import Dim
from ...dialects.shapes.facts import Facts

T = TypeVar("T")
# A conversion may also ask for the whole `call`, the `types` of its results, and `out`, the first of those.
CONVERSIONS = OpTable(OpFunction, extras=["call", "types", "out"])
converts = CONVERSIONS.register


class Conversion(Handler):
    """Converts one block. That of a branch or a loop reads what its `outer` one has, and adds nothing to it."""

    def __init__(self, facts: Facts, block: Block, outer: "Conversion | None" = None):
        super().__init__(facts)
        self.block = block
        self.sources: ChainMap[Dim, Callable[[], SSAValue]] = ChainMap()  # how to read each symbol at run time
        self._shared: ChainMap[Hashable, object] = ChainMap()
        if outer:
            self.sources = outer.sources.new_child()
            self._shared = outer._shared.new_child()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A value at the top level of the block. Regions are built before their ops, so it precedes those too."""
        if key not in self._shared:
            with ImplicitBuilder(self.block):
                self._shared[key] = make()
        return cast(T, self._shared[key])


def conversion() -> Conversion:
    return cast(Conversion, current())
