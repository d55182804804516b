"""How the meaning of a primitive is declared. The meanings are in the modules that import this one."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....dialects.core.schema import Schema
from ....dialects.core.table import OpFunction, OpTable
from .values import Index, Need, Shape, Value


class Result(NamedTuple):
    shape: Shape
    element: Callable[[Index], Value]
    checks: Sequence[Need] = ()  # without which the run fails, whether or not the element is used


class Meaning(OpFunction):
    """What an op computes, as a term for each element. The parameters that it does not name must be at their defaults.

    It may also ask for `dtype`, that of the result, for `constant`, which reads a number, and for `detach`, which holds
    a term constant. Each of `linear` lists operands in which the op is linear, all at once, while the others stay
    fixed: `add` has one such group, `["x", "y"]`, and `multiply` has two.
    """

    def __init__(self, op: Schema, function: Callable[..., object], linear: Sequence[Sequence[str]] = ()):
        super().__init__(op, function, extras=["dtype", "constant", "detach"])
        self.linear = linear


MEANINGS = OpTable(Meaning)
meaning = MEANINGS.register
