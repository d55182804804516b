"""How the meaning of a primitive is declared. The meanings are in the modules that import this one."""

from collections.abc import Callable, Sequence
from inspect import signature
from typing import NamedTuple, TypeVar

from ....dialects.core.schema import Schema
from .values import Index, Need, Shape, Value


class Result(NamedTuple):
    shape: Shape
    element: Callable[[Index], Value]
    checks: Sequence[Need] = ()  # without which the run fails, whether or not the element is used


class Meaning(NamedTuple):
    function: Callable[..., Result | list[Result]]
    uses: list[str]
    linear: Sequence[Sequence[str]]


MEANINGS: dict[Schema, Meaning] = {}
F = TypeVar("F", bound=Callable[..., Result | list[Result]])


def meaning(op: Schema, *linear: Sequence[str]) -> Callable[[F], F]:
    """A meaning names the op's parameters that it knows; the others must be at their defaults.

    It may also ask for `dtype`, that of the result, and for `constant`, which reads a number. Each of `linear` lists
    operands in which the op is linear, all at once, while the others stay fixed: `add` has one such group,
    `["x", "y"]`, and `multiply` has two.
    """

    def register(function: F) -> F:
        MEANINGS[op] = Meaning(function, list(signature(function).parameters), linear)
        return function

    return register
