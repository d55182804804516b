"""Which values need which. A shape is no use of its tensor, since dims are known without it."""

from collections.abc import Iterable

from ..dialects import pd
from ..dialects.builder import Builder
from ..dialects.schema import Call
from ..dialects.tape import Step
from ..dialects.tensor import Tensor


def operands(call: Call) -> list[Tensor]:
    return [] if call.op is pd.shape else list(call.tensors())


def with_role(builder: Builder, role: str) -> list[Tensor]:
    return [t for argument, t in zip(builder.signature.arguments, builder.inputs, strict=True) if argument.role == role]


def needed(steps: list[Step], results: Iterable[Tensor], given: Iterable[Tensor] = ()) -> list[Step]:
    """The steps that compute `results` from `given`."""
    wanted, given, found = set(results), set(given), list[Step]()
    for call, made in reversed(steps):
        if any(tensor in wanted and tensor not in given for tensor in made):
            wanted.update(operands(call))
            found.append((call, made))
    return found[::-1]


def downstream(steps: list[Step], sources: Iterable[Tensor]) -> set[Tensor]:
    """The sources, and all that needs one."""
    reached = set(sources)
    for call, made in steps:
        if not reached.isdisjoint(operands(call)):
            reached.update(made)
    return reached
