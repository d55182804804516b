"""What each id of a Paddle program stands for, at one point of the program."""

from enum import Enum
from typing import TypeAlias

from ....dialects import pd
from ....dialects.core.dtypes import FLOATS
from ....dialects.core.schema import flatten
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, need
from ....dialects.pd.complex_numbers import real
from ....dialects.shapes.dims import Dim
from ..records import Result
from .tensor_arrays import AnyArray


class Unavailable(Enum):
    RESULT = "a result that only Paddle's own kernels use"

    def __str__(self) -> str:
        return self.value


Value: TypeAlias = Tensor | list[Tensor] | AnyArray | Unavailable | None  # None is an operand that is left out


class Values:
    """Paddle's ops may write in place, and ours never do, so an id names a variable, whose value changes.

    After `%3 = add_(%1, %2)`, the ids 1 and 3 name one variable, which holds the sum.
    """

    def __init__(self) -> None:
        self.declared: dict[int, Result] = {}
        self.constants: dict[int, object] = {}  # as the file has them, not yet rounded to the tensor's dtype
        self.comparisons: dict[Tensor, tuple[Dim, Dim]] = {}  # the sides of each `<` of known sizes
        self.written: dict[int, None] = {}  # the variables that have been overwritten, in order
        self._variables: dict[int, int] = {}  # for each id, the first id of its variable
        self._contents: dict[int, Value] = {}

    def scope(self) -> "Values":
        """For a region, whose writes are not seen out here."""
        inner = Values()
        vars(inner).update({name: dict(table) for name, table in vars(self).items()})
        return inner

    def variable(self, id: int) -> int:
        need(id in self._variables, f"it uses the value %{id}, which no earlier op defines")
        return self._variables[id]

    def __getitem__(self, id: int | None) -> Value:
        if id is None:
            return None
        return self._contents[self.variable(id)]

    def tensor(self, id: int | None) -> Tensor:
        if not isinstance(value := self[id], Tensor):
            raise Error(f"a tensor is needed, and this is {value}")
        return value

    def define(self, result: Result, value: Value, overwriting: int | None = None) -> None:
        need(result.id not in self.declared, f"it defines the value %{result.id} a second time")
        self.declared[result.id] = result
        if overwriting is None:
            self._variables[result.id] = result.id
            self._contents[result.id] = value
        else:
            self._variables[result.id] = self.variable(overwriting)
            self.write(overwriting, value)

    def write(self, id: int, value: Value) -> None:
        variable = self.variable(id)
        self._contents[variable] = value
        self.written[variable] = None
        self.constants.pop(variable, None)

    def passes_gradient(self, id: int | None) -> bool:
        """Whether it holds floats, and the file does not flag it `stop_gradient`."""
        return id is not None and is_floating(self[id]) and not self.declared[id].stop_gradient


def is_floating(value: Value) -> bool:
    return any(isinstance(item, Tensor) and real(item).dtype in FLOATS for item in flatten([value]))


def detached(value: Value) -> Value:
    if isinstance(value, list):
        return [pd.share_data(item) if is_floating(item) else item for item in value]
    if not is_floating(value):
        return value
    return pd.share_data(value)
