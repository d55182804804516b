"""Collects the records of a Paddle program that is being written."""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np

from ....dialects.core.dtypes import FLOATS, INT64, DeclaredType, DType
from ....dialects.core.schema import Arguments
from ....dialects.ir.signature import Argument
from ..json_writer import ANYWHERE, ON_CPU, IntArray
from ..records import ELEMENTS, Record, Region, Result, paddle_shape


def type_of(value: Result) -> DeclaredType:
    return value.shape or (), value.dtype


class Recorder:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.ids = count(1)
        self.argument_ids = count(-1, -1)
        self.constants: dict[object, Result] = {}
        self.statistics: dict[object, list[Result]] = {}  # what each norm gave beside its output, for its grad op
        self.named: set[Result] = set()

    def result(self, type: DeclaredType, stopped: bool = False, id: int | None = None) -> Result:
        sizes, dtype = type
        shape = paddle_shape(sizes)
        has_gradient = not stopped and (dtype in FLOATS or dtype.kind == "c")
        return Result(id or next(self.ids), shape, ELEMENTS[dtype.name], stop_gradient=not has_gradient)

    def add(
        self,
        name: str,
        operands: Sequence[Result | None],
        types: Sequence[DeclaredType | None],
        attributes: Arguments | None = None,
        *,
        regions: Sequence[Region] = (),
        stops: bool = False,
    ) -> list[Result]:
        """None stands for an operand that is absent, and for a result that is not wanted."""
        stops = stops or (not regions and all(each.stop_gradient for each in operands if each))
        results = [self.result(type, stops) if type else Result(next(self.ids), omitted=True) for type in types]
        ids = [each.id if each else None for each in operands]
        self.records.append(Record(f"pd_op.{name}", ids, results, attributes or {}, list(regions)))
        return results

    def region(self, types: Sequence[DeclaredType], fill: Callable[[list[Result]], Sequence[Result]]) -> Region:
        """`fill` adds the records, given the region's arguments, and returns what it yields."""
        outer = self.records, self.constants, self.statistics
        self.records = []
        self.constants = dict(self.constants)
        self.statistics = dict(self.statistics)
        arguments = [self.result(type, id=next(self.argument_ids)) for type in types]
        # Paddle hands a yielded buffer on, so it must be one that nothing else uses.
        yielded = [self.copy(value) for value in fill(arguments)]
        region = Region(arguments, [*self.records, Record("cf.yield", [value.id for value in yielded], [])])
        self.records, self.constants, self.statistics = outer
        return region

    def copy(self, value: Result) -> Result:
        return self.add("assign", [value], [type_of(value)])[0]

    def cast(self, value: Result, dtype: DType) -> Result:
        return self.add("cast", [value], [(type_of(value)[0], dtype)], {"dtype": dtype})[0]

    def argument(self, name: str, argument: Argument, type: DeclaredType) -> Result:
        result = self.result(type, argument.role == "buffer")
        if argument.is_weight:
            self.records.append(Record("builtin.parameter", [], [result], {"name": name}))
        else:
            attributes = {
                "name": name,
                "shape": IntArray(result.shape or ()),
                "dtype": argument.dtype,
                "place": ANYWHERE,
            }
            self.records.append(Record("pd_op.data", [], [result], attributes))
        self.named.add(result)
        return result

    def fetch(self, value: Result, column: int) -> None:
        """Make a value a result, which the executor copies to the host."""
        if value in self.named:  # a value has one name in Paddle
            value = self.copy(value)
        self.named.add(value)
        self.add("fetch", [value], [type_of(value)], {"name": f"fetch_name_{column}", "col": column})

    def leave_in_scope(self, value: Result, name: str) -> None:
        """Make a value a variable of the executor's scope. The copy gives it a buffer that no other value shares."""
        self.records.append(Record("builtin.shadow_output", [self.copy(value).id], [], {"output_name": name}))

    def combine(self, parts: list[Result]) -> Result:
        packed = Result(next(self.ids), stop_gradient=all(part.stop_gradient for part in parts))
        self.records.append(Record("builtin.combine", [part.id for part in parts], [packed]))
        return packed

    def ints(self, value: Result | tuple[int, ...]) -> Result:
        """A list of integers as Paddle passes it: in a tensor."""
        if isinstance(value, Result):
            return value
        if value not in self.constants:
            attributes = {"value": list(map(np.int64, value)), "dtype": INT64, "place": ON_CPU}
            (self.constants[value],) = self.add("full_int_array", [], [((len(value),), INT64)], attributes)
        return self.constants[value]

    def number(self, value: Result | float, dtype: DType) -> Result:
        """A number as Paddle passes it: in a tensor."""
        if isinstance(value, Result):
            return value
        if (key := (str(dtype), value)) not in self.constants:
            attributes = {"shape": IntArray([1]), "value": float(value), "dtype": dtype, "place": ON_CPU}
            (self.constants[key],) = self.add("full", [], [((1,), dtype)], attributes)
        return self.constants[key]
