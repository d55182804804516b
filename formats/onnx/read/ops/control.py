"""`If`, `Loop` and `Scan`."""

from collections.abc import Sequence

import numpy as np

from .....dialects import pd
from .....dialects.core.control import carried_types
from .....dialects.core.dtypes import INT64
from .....dialects.core.handler import Handler, ResultType, current
from .....dialects.core.params import lift, wrap_axis
from .....dialects.core.streams import Streams
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.control import as_condition, emit_if, emit_scan, emit_while
from .....dialects.pd.movement import move_axis
from ..registry import Setting, Subgraph, Value, reads

TRUE = np.array(True)


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    return list(map(lift, values))


@reads("If")
def branch(condition: Setting, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Value]:
    if isinstance(condition, Tensor):
        return emit_if(
            as_condition(condition), lambda _: _tensors(then_branch([])), lambda _: _tensors(else_branch([]))
        )
    if condition.item():
        return then_branch([])
    return else_branch([])


@reads("Loop")
def loop(
    limit: Setting | None = None, condition: Setting | None = None, *initial: Tensor, body: Subgraph
) -> list[Tensor]:
    """A loop whose number of trips is known at its start is a scan. Any other is a `while`.

    A `while` has no stacked outputs. For those it only counts the trips, and a scan then repeats them.
    """
    count = len(initial)
    if condition is None:
        condition = TRUE

    def trip(values: Sequence[Tensor]) -> list[Value]:
        return body([current().tensor(ResultType((), INT64)), TRUE, *values])

    with Streams(0) as draws, Handler(current().facts.scope()) as trial:
        types = carried_types(lambda values: _tensors(trip(values)[1 : 1 + count]), initial)
        goes_on, *results = trip(list(map(trial.tensor, types)))

    def scan_step(values: Sequence[Tensor]) -> list[Tensor]:
        return _tensors(body([values[count], TRUE, *values[:count]])[1:])

    if limit is not None and _is_true(condition) and _is_true(goes_on):
        return emit_scan(scan_step, initial, [pd.arange(lift(limit).reshape([]))])

    def test(values: Sequence[Tensor]) -> list[Tensor]:
        if limit is None:
            return [values[1]]
        return [values[1] & (values[0] < lift(limit).reshape([]))]

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        goes_on, *results = _tensors(body([values[0], TRUE, *values[2:]]))
        return [values[0] + 1, as_condition(goes_on), *results[:count]]

    need(limit is not None or not (_is_true(condition) and _is_true(goes_on)), "the loop never ends")
    trips, _, *final = emit_while(test, step, [pd.full([], 0, INT64), as_condition(condition), *initial])
    if len(results) == count:
        return final
    need(not draws.count, "a loop that draws random numbers, stacks outputs and may stop early is not supported")
    return emit_scan(scan_step, initial, [pd.arange(trips)])


def _is_true(value: Value) -> bool:
    return isinstance(value, np.ndarray) and bool(value.item())


@reads("Scan")
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    opset: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Tensor]:
    need(opset > 8, "the Scan of opset 8, with its batch axis, is not supported")
    need(0 < num_scan_inputs <= len(inputs), f"it cannot scan {num_scan_inputs} of its inputs")
    count = len(inputs) - num_scan_inputs
    xs = list(inputs[count:])
    for place, axis in enumerate(scan_input_axes):
        xs[place] = move_axis(xs[place], wrap_axis(axis, xs[place].ndim), 0)
    results = emit_scan(lambda values: _tensors(body(values)), inputs[:count], _flipped(xs, scan_input_directions))
    ys = _flipped(results[count:], scan_output_directions)
    for place, axis in enumerate(scan_output_axes):
        ys[place] = move_axis(ys[place], 0, wrap_axis(axis, ys[place].ndim))
    return [*results[:count], *ys]


def _flipped(tensors: list[Tensor], directions: Sequence[int]) -> list[Tensor]:
    pairs = zip(tensors, directions or [0] * len(tensors), strict=True)
    return [pd.flip(x, 0) if is_reversed else x for x, is_reversed in pairs]
