"""Which values need which. A shape is no use of its tensor, since dims are known without it."""

from collections.abc import Callable, Iterable, Set

from ...dialects.core.schema import Call, Step
from ...dialects.core.tensor import Tensor
from ...dialects.core.traits import ReadsShapeOnly
from ...dialects.shapes.dims import Dim, Expr


def operands(call: Call) -> list[Tensor]:
    """List the tensors whose elements a call reads."""
    if call.op.has(ReadsShapeOnly):
        return []
    return list(call.tensors())


def needed(
    steps: list[Step],
    results: Iterable[Tensor],
    given: Iterable[Tensor] = (),
    uses: Callable[[Call], list[Tensor]] = operands,
) -> list[Step]:
    """List the steps that compute `results` from `given`. `uses` says what each step needs."""
    wanted = set(results)
    given = set(given)
    found = list[Step]()
    for call, made in reversed(steps):
        if any(tensor in wanted and tensor not in given for tensor in made):
            wanted.update(uses(call))
            found.append(Step(call, made))
    return found[::-1]


def just_in_time(steps: list[Step], fixed: Set[Tensor]) -> list[Step]:
    """Move each step down to just before its first user, unless it makes one of the `fixed` tensors."""
    first_use: dict[Tensor, int] = {}
    times = list(range(len(steps)))
    for index, (call, made) in reversed(list(enumerate(steps))):
        if fixed.isdisjoint(made):
            times[index] = min(first_use.get(tensor, len(steps)) for tensor in made)
        for tensor in operands(call):
            first_use[tensor] = min(first_use.get(tensor, len(steps)), times[index])
    return [steps[index] for index in sorted(range(len(steps)), key=times.__getitem__)]


def downstream(steps: list[Step], sources: Iterable[Tensor]) -> set[Tensor]:
    """The sources, and all that needs one."""
    reached = set(sources)
    for call, made in steps:
        if not reached.isdisjoint(operands(call)):
            reached.update(made)
    return reached


def dims_of(call: Call) -> list[Dim]:
    """The dims that a call needs, beside its tensors."""
    if call.op.has(ReadsShapeOnly):
        return [dim for tensor in call.tensors() for dim in tensor.shape]
    dims: list[Dim] = []
    for value in call.args.values():
        if type(value) is tuple:
            dims += (item for item in value if type(item) is Expr)
        elif type(value) is Expr:
            dims.append(value)
    return dims
