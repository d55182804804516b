"""The function that reads each ONNX op.

A reader takes the node's inputs by position, and its attributes by name, with the defaults of the model's opset. So one
reader serves every version: `axes` may be an attribute, as it was, or an input, as it is now. The annotation of an
input says what the reader is given, and what part an initializer plays there:

| Annotation | Is given | An initializer there |
| --- | --- | --- |
| `Tensor` | a tensor | may train |
| `State` | a tensor | is a buffer |
| `Setting` | an array if the value is constant, and otherwise a tensor | is a constant of the program |

A reader may also name any of `EXTRAS`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Literal, TypeAlias, TypeVar, get_args

import numpy as np

from ....dialects.core.dtypes import Array
from ....dialects.core.params import lift
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, need

F = TypeVar("F", bound=Callable[..., object])
Value: TypeAlias = Tensor | Array  # a constant stays an array until an op needs it as a tensor
Setting: TypeAlias = Annotated[Value, "setting"]
State: TypeAlias = Annotated[Tensor, "state"]
Part: TypeAlias = Literal["data", "state", "setting"]
Subgraph: TypeAlias = Callable[[Sequence[Value]], list[Value]]  # what a reader is given for a graph attribute
# The version of the op's domain; how many outputs the node has; and the argument of `pdx.load`.
EXTRAS = ("opset", "output_count", "training")


def _part(annotation: object) -> Part:
    if Setting in (annotation, *get_args(annotation)):
        return "setting"
    if State in (annotation, *get_args(annotation)):
        return "state"
    return "data"


class Reader:
    def __init__(self, function: Callable[..., object], *, is_random: bool):
        self.function = function
        self.is_random = is_random
        self.parameters = inspect.signature(function).parameters
        self.positional = [each for each in self.parameters.values() if each.kind != each.KEYWORD_ONLY]

    def part_of_input(self, place: int) -> Part:
        if not self.positional:
            return "data"
        return _part(self.positional[min(place, len(self.positional) - 1)].annotation)

    def __call__(
        self, inputs: Sequence[Value | None], attributes: Mapping[str, object], **extras: object
    ) -> list[Value]:
        positional: list[Value | None] = []
        for place, value in enumerate(inputs):
            if value is not None and self.part_of_input(place) != "setting":
                value = lift(value)
            positional.append(value)
        named = {name: extras[name] for name in EXTRAS if name in self.parameters}
        for name, value in attributes.items():
            need(name in self.parameters, f"its attribute {name} is not supported")
            if _part(self.parameters[name].annotation) == "setting":
                value = np.asarray(value)
            named[name] = value
        results = self.function(*positional, **named)
        if isinstance(results, Tensor | np.ndarray):
            return [results]
        if isinstance(results, list | tuple):
            return list(results)
        raise Error(f"its function must return tensors, not {results!r:.40}")


READERS: dict[str, Reader] = {}


def reads(*op_types: str, is_random: bool = False) -> Callable[[F], F]:
    """Return a decorator that enters a function as the reader of these ops."""

    def decorate(function: F) -> F:
        for op_type in op_types:
            assert op_type not in READERS, f"{op_type} has a reader already"
            READERS[op_type] = Reader(function, is_random=is_random)
        return function

    return decorate
