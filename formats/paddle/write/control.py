"""Branches and loops, as Paddle's `if` and `while`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from xdsl.ir import Region

from ....dialects.core.dtypes import BOOL, INT32, INT64, DeclaredType
from ....dialects.pd.control import IF, SCAN, WHILE
from ...export.exporter import four_bytes
from ..json_writer import TensorArray
from ..records import Record, Result
from .recorder import type_of
from .writer import PaddleWriter, writes

_COUNTER: DeclaredType = ((1,), INT64)


@writes(IF)
def _if(
    writer: PaddleWriter,
    types: list[DeclaredType],
    condition: Result,
    captured: list[Result],
    if_true: Region,
    if_false: Region,
) -> list[Result]:
    regions = [
        writer.region([], lambda _, body=body: writer.block(body.block, captured)) for body in (if_true, if_false)
    ]
    return writer.add("if", [condition], types, regions=regions)


@writes(WHILE)
def _while(
    writer: PaddleWriter,
    types: list[DeclaredType],
    carried: list[Result],
    captured: list[Result],
    test: Region,
    body: Region,
) -> list[Result]:
    """Paddle takes the first verdict as an operand, and each later one from the body."""

    def trip(values: list[Result]) -> list[Result]:
        values = writer.block(body.block, [*values, *captured])
        return [*writer.block(test.block, [*values, *captured]), *values]

    goes_on = writer.block(test.block, [*carried, *captured])
    return _loop(writer, goes_on[0], carried, types, trip)


def _loop(
    writer: PaddleWriter,
    goes_on: Result,
    carried: list[Result],
    types: list[DeclaredType],
    trip: Callable[[list[Result]], list[Result]],
) -> list[Result]:
    operands = [writer.copy(value) for value in (goes_on, *carried)]  # Paddle overwrites them
    return writer.add("while", operands, types, regions=[writer.region(types, trip)])


@writes(SCAN)
def _scan(
    writer: PaddleWriter,
    types: list[DeclaredType],
    carried: list[Result],
    xs: list[Result],
    captured: list[Result],
    body: Region,
) -> list[Result]:
    """A `while` over a counter, which appends what it stacks to tensor arrays."""
    own = types[: len(carried)]
    stacked = types[len(carried) :]
    arrays = [_array(writer, (sizes[1:], four_bytes(dtype))) for sizes, dtype in stacked]
    (shape,) = writer.add("shape64", [xs[0]], [((len(xs[0].shape or ()),), INT64)])
    trips = _rows(writer, shape, writer.ints((0,)), writer.ints((1,)), _COUNTER)

    def goes_on(index: Result) -> Result:
        return writer.add("less_than", [index, trips], [((1,), BOOL)])[0]

    def trip(values: list[Result]) -> list[Result]:
        index, *values = values
        (following,) = writer.add("add", [index, writer.ints((1,))], [_COUNTER])
        rows = [_rows(writer, x, index, following, (type_of(x)[0][1:], x.dtype), drops_axis=True) for x in xs]
        results = writer.block(body.block, [*values, *rows, *captured])
        for array, y in zip(arrays, results[len(own) :], strict=True):
            if y.dtype != array.dtype:
                y = writer.cast(y, array.dtype)
            writer.records.append(
                Record("pd_op.array_write_", [array.id, y.id, index.id], [replace(array, id=next(writer.ids))])
            )
        return [goes_on(following), following, *results[: len(own)]]

    start = writer.ints((0,))
    last = _loop(writer, goes_on(start), [start, *carried], [_COUNTER, *own], trip)[1:]
    for array, (sizes, dtype) in zip(arrays, stacked, strict=True):
        joined = [(sizes, array.dtype), ((None,), INT32)]
        stack, _lengths = writer.add("array_to_tensor", [array], joined, {"axis": 0, "use_stack": True})
        if dtype != array.dtype:
            stack = writer.cast(stack, dtype)
        last.append(stack)
    return last


def _array(writer: PaddleWriter, type: DeclaredType) -> TensorArray:
    array = TensorArray(**vars(writer.result(type)))
    writer.records.append(Record("pd_op.create_array", [], [array], {"dtype": None}))
    return array


def _rows(
    writer: PaddleWriter, x: Result, start: Result, end: Result, type: DeclaredType, *, drops_axis: bool = False
) -> Result:
    zero = [np.int64(0)]
    attributes = {"axes": zero, "infer_flags": [np.int64(-1)], "decrease_axis": zero if drops_axis else []}
    return writer.add("slice", [x, start, end], [type], attributes)[0]
