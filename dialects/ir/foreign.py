"""Operations of other dialects, as calls. Passes walk past them, and know only their types."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from xdsl.ir import Attribute, Operation, SSAValue

from ..core.dtypes import read_type
from ..core.handler import Expansion, ResultType, current
from ..core.params import TENSORS, Param
from ..core.schema import Call, Schema, Step
from ..core.tensor import Tensor
from ..errors import Error
from ..shapes.dims import Shape
from ..shapes.facts import Facts
from .locations import line_prefix

OPAQUE = np.dtype(object)  # the dtype that stands for a value which is not one of our tensors


class Foreign(Schema):
    """One operation. Its operands are all the outer values that it uses, in its regions too."""

    def __init__(self, operation: Operation):
        super().__init__(operation.name, [Param("operands", TENSORS)], ["results"], (), returns_list=True)
        self.operation = operation
        self.uses = outer_values(operation)

    def as_call(self, tensor_of: Callable[[SSAValue], Tensor]) -> Call:
        return Call(self, {"operands": list(map(tensor_of, self.uses))})

    def expand(self, call: Call) -> Expansion:
        return [unknown_type(type, current().facts) for type in self.operation.result_types]

    def pull_back(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        raise self.refusal("a gradient must pass through it")

    def carries_gradient(self, result: Tensor) -> bool:
        return result.dtype == OPAQUE or super().carries_gradient(result)

    def refusal(self, why: str) -> Error:
        return Error(f"{line_prefix(self.operation)}{self.name} is not a pd op, and {why}")


def outer_values(operation: Operation) -> list[SSAValue]:
    used = dict.fromkeys(value for inner in operation.walk() for value in inner.operands)
    return [value for value in used if not operation.is_ancestor(value.owner)]


def unknown_type(type: Attribute, facts: Facts) -> ResultType:
    """The type of a value of which nothing else is known."""
    try:
        sizes, dtype = read_type(type)
    except Error:
        return ResultType((), OPAQUE)
    return ResultType(fresh_dims(sizes, facts), dtype)


def fresh_dims(sizes: Iterable[int | None], facts: Facts) -> Shape:
    """Return declared sizes, with a new symbol for each that is unknown."""
    return tuple(facts.fresh() if size is None else size for size in sizes)
