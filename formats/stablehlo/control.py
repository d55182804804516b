"""Branches and loops as XLA's. One that sizes alone decide is decided here, in Python."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from ...dialects.core.handler import ResultType
from ...dialects.core.params import BodyFunction
from ...dialects.core.schema import Call
from ...dialects.core.tensor import Tensor
from ...dialects.pd.control import IF, SCAN, WHILE, trip_count
from ...dialects.shapes.dims import Shape
from .replay import CONTROL_FLOW, Replay, is_on_host, varying_alike


class _Body:
    """A block as a function of JAX arrays. Its results are followed by whether some op in it failed."""

    def __init__(self, replay: Replay, block: BodyFunction, own: Sequence[ResultType], captured: Sequence[Tensor]):
        self.replay = replay
        self.block = block
        self.own = own
        self.captured = captured
        self.types: list[ResultType] = []  # of its results, once it has been called

    def __call__(self, values: Sequence[Array]) -> tuple[list[Array], Array]:
        replay = self.replay
        outer = replay.failures
        replay.failures = []
        try:
            results = self.block([*map(replay.define, self.own, values), *self.captured])
            self.types = _types(results)
            return _values(results), replay.has_failed()
        finally:
            replay.failures = outer


def _types(tensors: Sequence[Tensor]) -> list[ResultType]:
    return [ResultType(x.shape, x.dtype) for x in tensors]


def _values(tensors: Sequence[Tensor]) -> list[Array]:
    return [jnp.asarray(x.value) for x in tensors]


def _need_same_shapes(replay: Replay, op: str, these: Sequence[Shape], those: Sequence[Shape]) -> None:
    if list(these) != list(those):
        replay.source = op
        raise replay.size_from_data()


def _initial(replay: Replay, call: Call) -> list[Array]:
    """Return a loop's carried values, and then the flag of failure."""
    return varying_alike(
        [*_values(call.args["carried"]), jnp.asarray(False)], [replay.seed, *_values(list(call.tensors()))]
    )


def _next(replay: Replay, op: str, before: Sequence[Array], after: Sequence[Array]) -> list[Array]:
    _need_same_shapes(replay, op, [x.shape for x in before], [x.shape for x in after])
    return varying_alike(after, before)


@CONTROL_FLOW.register(IF)
def _if(replay: Replay, call: Call, condition: Tensor, captured: list[Tensor]) -> list[Tensor]:
    if is_on_host(condition):
        return IF.unroll(call)
    operands = [replay.seed, *_values(list(call.tensors()))]
    bodies = [_Body(replay, call.args[name], [], captured) for name in ("if_true", "if_false")]
    shapes: list[list[Shape]] = []

    def branch(body: _Body) -> list[Array]:
        values, failed = body([])
        shapes.append([x.shape for x in values])
        _need_same_shapes(replay, IF.name, shapes[0], shapes[-1])
        return varying_alike([*values, failed], operands)

    *values, failed = lax.cond(condition.value, lambda: branch(bodies[0]), lambda: branch(bodies[1]))
    replay.failures.append(failed)
    return list(map(replay.define, bodies[0].types, values))


@CONTROL_FLOW.register(WHILE)
def _while(replay: Replay, call: Call, carried: list[Tensor], captured: list[Tensor]) -> list[Tensor]:
    while replay.unrolls_loops and is_on_host(goes_on := call.args["test"]([*carried, *captured])[0]):
        if not goes_on.value:
            return carried
        carried = call.args["body"]([*carried, *captured])
    call = Call(WHILE, call.args | {"carried": carried})
    test, body = (_Body(replay, call.args[name], _types(carried), captured) for name in ("test", "body"))

    def goes_further(state: list[Array]) -> Array:
        (verdict,), failed = test(state[:-1])
        return verdict & ~failed & ~state[-1]  # after a failure the values mean nothing, and might never end it

    def trip(state: list[Array]) -> list[Array]:
        values, failed = body(state[:-1])
        return _next(replay, WHILE.name, state, [*values, failed])

    *values, failed = lax.while_loop(goes_further, trip, _initial(replay, call))
    replay.failures += [failed, test(values)[1]]
    return list(map(replay.define, _types(carried), values))


@CONTROL_FLOW.register(SCAN)
def _scan(
    replay: Replay, call: Call, carried: list[Tensor], xs: list[Tensor], captured: list[Tensor], reverse: bool
) -> list[Tensor]:
    trips = trip_count(xs)
    if trips == 0 or (replay.unrolls_loops and isinstance(trips, int)):
        return SCAN.unroll(call)
    count = len(carried)
    rows = [ResultType(x.shape[1:], x.dtype) for x in xs]
    body = _Body(replay, call.args["body"], [*_types(carried), *rows], captured)

    def trip(state: list[Array], row: list[Array]) -> tuple[list[Array], list[Array]]:
        values, failed = body([*state[:-1], *row])
        return _next(replay, SCAN.name, state, [*values[:count], state[-1] | failed]), values[count:]

    (*values, failed), ys = lax.scan(trip, _initial(replay, call), _values(xs), reverse=reverse)
    replay.failures.append(failed)
    stacked = [ResultType((trips, *y.shape), y.dtype) for y in body.types[count:]]
    return list(map(replay.define, [*_types(carried), *stacked], [*values, *ys]))
