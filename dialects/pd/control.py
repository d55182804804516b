"""Branches and loops. The ops take blocks; `cond`, `while_loop` and `scan` make those of Python functions."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ..core.control import ControlOp, SymbolScope, carried_types, infer_body, need_alike, with_captured
from ..core.dtypes import BOOL
from ..core.handler import Expansion, ResultType, current
from ..core.params import BODY, OPERANDS, BodyFunction, Mask, Param, lift
from ..core.schema import Call
from ..core.streams import Streams, TripStreams, current_streams
from ..core.tensor import Tensor, as_objects
from ..core.trees import leaves, like, outline
from ..core.user_code import entry_point, wrap_user_code
from ..errors import Error, need
from ..ir.emitter import close_over
from ..ir.replay import BlockBody
from ..shapes.dims import Dim, static, substitute, symbol
from .constraints import require_equal, require_rank
from .movement import concat
from .slicing import split
from .sources import full


def _list_param(name: str) -> Param:
    return Param(name, OPERANDS, [])


class If(ControlOp):
    """The results of `if_true(*captured)` if the 0-d `condition` holds, and otherwise those of `if_false`."""

    def own_arguments(self, call: Call) -> list[ResultType]:
        return []

    def expand(self, call: Call) -> Expansion:
        condition = call.args["condition"]
        captured = call.args["captured"]
        require_rank(condition, 0)
        if (known := condition.elements) is not None:
            return call.args["if_true" if known.item() else "if_false"](captured)
        scope = SymbolScope()
        yes, no = (infer_body(with_captured(call.args[name], captured), []) for name in ("if_true", "if_false"))
        need_alike("the results of the two branches", yes, no)
        shapes = [list(zip(a.shape, b.shape, strict=True)) for a, b in zip(yes, no, strict=True)]
        either = {(a, b): a if a == b else current().facts.fresh() for pairs in shapes for a, b in pairs}
        return scope.visible(
            [ResultType(tuple(map(either.__getitem__, pairs)), a.dtype) for pairs, a in zip(shapes, yes, strict=True)]
        )

    def unroll(self, call: Call) -> list[Tensor]:
        return call.args["if_true" if call.args["condition"].value else "if_false"](call.args["captured"])


class While(ControlOp):
    """`while test(*carried, *captured): carried = body(*carried, *captured)`. A carried value may change its sizes."""

    def own_arguments(self, call: Call) -> list[ResultType]:
        return carried_types(with_captured(call.args["body"], call.args["captured"]), call.args["carried"])

    def expand(self, call: Call) -> Expansion:
        types = self.own_arguments(call)
        verdict = infer_body(with_captured(call.args["test"], call.args["captured"]), types)
        need(verdict == [ResultType((), BOOL)], "its test must give one 0-d boolean")
        return types

    def unroll(self, call: Call) -> list[Tensor]:
        carried = call.args["carried"]
        captured = call.args["captured"]
        while call.args["test"]([*carried, *captured])[0].value:
            carried = call.args["body"]([*carried, *captured])
        return carried


class Scan(ControlOp):
    """For each row `x` of `xs`: `*carried, *y = body(*carried, *x, *captured)`. Gives `carried` and the stacked `y`.

    With `reverse`, the rows are visited from the last, and each `y` still goes to the row of its `x`. Every `y` must
    have the shape that it has on the first trip.
    """

    def own_arguments(self, call: Call) -> list[ResultType]:
        return scan_arguments(
            with_captured(call.args["body"], call.args["captured"]), call.args["carried"], call.args["xs"]
        )

    def expand(self, call: Call) -> Expansion:
        count = len(call.args["carried"])
        return [*self.own_arguments(call)[:count], *self._stacked_types(call)]

    def _stacked_types(self, call: Call) -> list[ResultType]:
        carried = call.args["carried"]
        xs = call.args["xs"]
        scope = SymbolScope()
        first = [*(ResultType(x.shape, x.dtype) for x in carried), *map(_row_type, xs)]
        ys = infer_body(with_captured(call.args["body"], call.args["captured"]), first)[len(carried) :]
        return [ResultType((trip_count(xs), *y.shape), y.dtype) for y in scope.visible(ys)]

    def unroll(self, call: Call) -> list[Tensor]:
        carried = call.args["carried"]
        xs = call.args["xs"]
        captured = call.args["captured"]
        (trips,) = static(trip_count(xs))
        if not trips:
            return [*carried, *(full((0, *y.shape), 0, y.dtype) for y in _rows_of_no_trip(call))]
        # One split, since the gradient of each of many slices would be as large as the whole.
        rows = list(zip(*(split(x, [1] * trips) for x in xs), strict=True))
        ys: dict[int, list[Tensor]] = {}
        for trip in reversed(range(trips)) if call.args["reverse"] else range(trips):
            results = call.args["body"]([*carried, *(x.reshape(x.shape[1:]) for x in rows[trip]), *captured])
            carried = results[: len(carried)]
            ys[trip] = [y.reshape([1, *y.shape]) for y in results[len(carried) :]]
        return [*carried, *map(concat, zip(*(ys[trip] for trip in range(trips)), strict=True))]


def _rows_of_no_trip(call: Call) -> list[ResultType]:
    """Infer the type of each `y` of a scan that is run on arrays with no rows. A size that depends on data is 0.

    The body need not fit these sizes: it may read `xs[2]`. Then it is inferred for any sizes, as when it was traced.
    """
    body = call.args["body"]
    carried = call.args["carried"]
    types = [*(ResultType(x.shape, x.dtype) for x in carried), *map(_row_type, call.args["xs"])]
    types += map(_type_and_elements, call.args["captured"])
    sizes: dict[str, Dim] = {}

    def any_size(size: Dim) -> Dim:
        sizes[f"size{size}"] = size
        return symbol(f"size{size}")

    try:
        results = infer_body(body, types)
    except Error:
        if not isinstance(body, BlockBody):
            raise
        pairs = zip(types, body.argument_types, strict=True)
        results = infer_body(body, [_generalised(typed, declared, any_size) for typed, (declared, _) in pairs])
    return [ResultType(tuple(_size_or_zero(dim, sizes) for dim in y.shape), y.dtype) for y in results[len(carried) :]]


def _type_and_elements(x: Tensor) -> ResultType:
    if not x.holds_sizes:
        return ResultType(x.shape, x.dtype)
    return ResultType(x.shape, x.dtype, as_objects(current().elements(x), x.shape))


def _generalised(typed: ResultType, declared: Sequence[int | None], any_size: Callable[[Dim], Dim]) -> ResultType:
    """Put a symbol in place of each dynamic size that a type has or holds."""
    shape = tuple(any_size(size) if fixed is None else size for size, fixed in zip(typed.shape, declared, strict=True))
    if typed.elements is None or shape != typed.shape:
        return ResultType(shape, typed.dtype)
    elements = (number if number < 0 else any_size(number) for number in typed.elements.flat)
    return ResultType(shape, typed.dtype, as_objects(elements, shape))


def _size_or_zero(dim: Dim, sizes: dict[str, Dim]) -> int:
    with suppress(Error):  # such as sizes that do not broadcast
        if isinstance(size := substitute(dim, sizes), int):
            return max(size, 0)
    return 0


def trip_count(xs: Sequence[Tensor]) -> Dim:
    need(xs and all(x.ndim for x in xs), "a scan needs at least one tensor to go over, and none that is 0-d")
    return require_equal(*(x.shape[0] for x in xs))


def _row_type(x: Tensor) -> ResultType:
    return ResultType(x.shape[1:], x.dtype)


def scan_arguments(body: BodyFunction, carried: Sequence[Tensor], xs: Sequence[Tensor]) -> list[ResultType]:
    trip_count(xs)
    rows = list(map(_row_type, xs))

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        return body([*values, *map(current().tensor, rows)])[: len(carried)]

    return [*carried_types(step, carried), *rows]


IF = If(
    "pd.if",
    [Param.declared("condition", Mask), _list_param("captured"), Param("if_true", BODY), Param("if_false", BODY)],
)
WHILE = While("pd.while", [_list_param("carried"), _list_param("captured"), Param("test", BODY), Param("body", BODY)])
SCAN = Scan(
    "pd.scan",
    [*map(_list_param, ("carried", "xs", "captured")), Param.declared("reverse", bool, False), Param("body", BODY)],
)
CONTROL_OPS = (IF, WHILE, SCAN)


def emit_if(condition: Tensor, if_true: BodyFunction, if_false: BodyFunction) -> list[Tensor]:
    """Call `pd.if`. As in `emit_while` and `emit_scan`, a body takes a list, and may use any tensor in scope."""
    if (known := condition.elements) is not None:
        return (if_true if known.item() else if_false)([])
    return current().run(
        Call(IF, {"condition": condition} | close_over({"if_true": if_true, "if_false": if_false}, []))
    )


def emit_while(test: BodyFunction, body: BodyFunction, carried: Sequence[Tensor]) -> list[Tensor]:
    with Streams(0) as trial:
        types = carried_types(body, carried)
        infer_body(test, types)
    if not trial.count or not current_streams():
        return _emit_while(test, body, carried, types)
    counter = full((), 0, "int64")
    test = _with_own_draws(test, counts=False)
    body = _with_own_draws(body)
    return _emit_while(test, body, [counter, *carried], [ResultType((), counter.dtype), *types])[1:]


def _emit_while(
    test: BodyFunction, body: BodyFunction, carried: Sequence[Tensor], types: list[ResultType]
) -> list[Tensor]:
    return current().run(Call(WHILE, {"carried": list(carried)} | close_over({"test": test, "body": body}, types)))


def emit_scan(
    body: BodyFunction, carried: Sequence[Tensor], xs: Sequence[Tensor], *, reverse: bool = False
) -> list[Tensor]:
    with Streams(0) as trial:
        types = scan_arguments(body, carried, xs)
    counters: list[Tensor] = []
    if trial.count and current_streams():
        counters.append(full((), 0, "int64"))
        body = _with_own_draws(body)
        types = [ResultType((), counters[0].dtype), *types]
    args = {"carried": [*counters, *carried], "xs": list(xs), "reverse": reverse} | close_over({"body": body}, types)
    return current().run(Call(SCAN, {name: args[name] for name in SCAN.names}))[len(counters) :]


def _with_own_draws(body: BodyFunction, *, counts: bool = True) -> BodyFunction:
    """Give a body one more carried value: the count of trips, which goes into the seed of each draw."""

    def counting(values: Sequence[Tensor]) -> list[Tensor]:
        trip, *others = values
        with TripStreams(trip):
            results = body(others)
        if not counts:
            return results
        return [trip + 1, *results]

    return counting


def as_condition(value: object) -> Tensor:
    condition = lift(value)
    if condition.dtype != BOOL or any(isinstance(dim, int) and dim != 1 for dim in condition.shape):
        raise Error(f"a condition must be one boolean, not {condition}")
    if (known := condition.elements) is not None:
        return full((), bool(known.item()), BOOL)
    if not condition.ndim:
        return condition
    return condition.reshape([])


def _next_values(returned: object, before: object) -> list[Tensor]:
    if outline(returned) != outline(before):
        raise Error(f"the body must return the carried values as {outline(before)}, not {outline(returned)}")
    return [lift(value, old) for value, old in zip(leaves(returned), leaves(before), strict=True)]


@entry_point
def cond(condition: object, if_true: Callable[[], object], if_false: Callable[[], object]) -> Any:
    """`if_true() if condition else if_false()`, decided when the program runs.

    The functions return a tensor, or lists, tuples and dicts of them, with the same ranks and dtypes.
    """
    need(callable(if_true) and callable(if_false), "cond takes a condition and two functions of no arguments")
    trees: list[object] = []

    def branch(function: Callable[[], object]) -> BodyFunction:
        def body(_: Sequence[Tensor]) -> list[Tensor]:
            trees.append(wrap_user_code(function)())
            first = outline(trees[0])
            last = outline(trees[-1])
            need(first == last, f"the two branches must return the same structure, not {first} and {last}")
            return [lift(value) for value in leaves(trees[-1])]

        return body

    results = emit_if(as_condition(condition), branch(if_true), branch(if_false))
    return like(trees[0], results)


@entry_point
def while_loop(condition: Callable[..., object], body: Callable[..., object], carried: Sequence[object]) -> list[Any]:
    """`while condition(*carried): carried = body(*carried)`, and then `carried`, as a list."""
    need(callable(condition) and callable(body), "while_loop takes two functions, and then the carried values")
    need(isinstance(carried, list | tuple) and carried, "while_loop takes a list of one or more carried values")
    carried = list(carried)

    def test(values: Sequence[Tensor]) -> list[Tensor]:
        return [as_condition(wrap_user_code(condition)(*like(carried, values)))]

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        before = like(carried, values)
        after = wrap_user_code(body)(*before)
        return _next_values(after if isinstance(after, list | tuple) else [after], before)

    return like(carried, emit_while(test, step, [lift(value) for value in leaves(carried)]))


@entry_point
def scan(body: Callable[..., object], initial: object, xs: object, *, reverse: bool = False) -> tuple[Any, Any]:
    """`carry = initial`, then `carry, y = body(carry, x)` for each row `x` of `xs`. Gives `(carry, stacked ys)`.

    Each of `initial`, `xs` and `y` is a tensor, or lists, tuples and dicts of them; `initial` and `y` may be None.
    """
    need(callable(body), "scan takes a function, the initial carry, and the tensors to go over")
    count = len(leaves(initial))
    y_trees = list[object]()

    def step(values: Sequence[Tensor]) -> list[Tensor]:
        before = like(initial, values[:count])
        returned = wrap_user_code(body)(before, like(xs, values[count:]))
        if not isinstance(returned, list | tuple) or len(returned) != 2:
            raise Error("the body of a scan must return a pair: the next carry, and the output or None")
        y_trees.append(returned[1])
        return [*_next_values(returned[0], before), *(lift(value) for value in leaves(returned[1]))]

    results = emit_scan(step, [lift(x) for x in leaves(initial)], [lift(x) for x in leaves(xs)], reverse=bool(reverse))
    return like(initial, results[:count]), like(y_trees[-1], results[count:])
