"""Axes and window sizes that reach an op only at run time.

The backward program of Paddle's `to_static` takes them as arguments, though they are constants of the forward one.
Our ops need them as constants. Few values fit the operands' types, so the op is made for each, and a branch picks one.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, product

from ....dialects import pd
from ....dialects.core.handler import Handler, current
from ....dialects.core.schema import Arguments, flatten
from ....dialects.core.tensor import Tensor
from ....dialects.errors import Error, need
from ....dialects.pd.control import emit_if
from ....dialects.shapes.dims import is_static, static
from ..records import Result
from .values import Value

LATE = ("axis", "kernel_size")
MAX_WINDOW = 16  # that is tried
MAX_BRANCHES = 16
Constant = tuple[int, ...]


def late_constant(args: Arguments) -> str | None:
    """The name of such an argument, if there is one."""
    tensors = {name: x for name in LATE if type(x := args.get(name)) is Tensor}
    return next((name for name, x in tensors.items() if x.elements is None and x.size != 0), None)


def for_each_value(
    name: str, args: Arguments, results: Callable[[Arguments], list[Value]], declared: Result
) -> list[Value]:
    given: Tensor = args[name].astype("int64").reshape([-1])
    (count,) = static(given.size)
    shapes = [x.shape for x in flatten(args.values()) if type(x) is Tensor and x is not args[name]]
    rank = max(map(len, shapes))
    candidates: Iterable[Constant] = combinations(range(rank), count)
    if name == "kernel_size":
        candidates = product(range(1, MAX_WINDOW + 1), repeat=count)
        if not all(is_static(shape[2:]) for shape in shapes):  # then the types rule out none, and squares must do
            candidates = [(size,) * count for size in range(1, MAX_WINDOW + 1)]

    def with_value(value: Constant) -> list[Value]:
        return results(args | {name: value[0] if count == 1 else value})

    found = {value: _on_types(with_value, value) for value in candidates}
    fitting = {value: each for value, each in found.items() if each and _may_be(each[0], declared)}
    need(0 < len(fitting) <= MAX_BRANCHES, f"its {name} is known only at run time, and its types do not settle it")

    def is_given(value: Constant) -> Tensor:
        constant = pd.assign_value([count], "int64", value)
        if name == "kernel_size":
            return pd.all(given == constant)
        return pd.all(pd.any((given % rank).reshape([1, count]) == constant.reshape([count, 1]), 1))

    def chosen(values: Sequence[Constant]) -> list[Tensor]:
        first, *others = values

        def taken(_: object) -> list[Tensor]:
            return [x for x in flatten(with_value(first)) if x is not None]

        if others:
            return emit_if(is_given(first), taken, lambda _: chosen(others))
        return [pd.asserted(x, is_given(first)) for x in taken(())]

    tensors = iter(chosen(list(fitting)))

    def rebuilt(like: Value) -> Value:
        if isinstance(like, list):
            return [next(tensors) for _ in like]
        if like is None:
            return None
        return next(tensors)

    return list(map(rebuilt, next(iter(fitting.values()))))


def _may_be(result: Value, declared: Result) -> bool:
    if not isinstance(result, Tensor) or declared.shape is None:
        return True
    pairs = zip(result.shape, declared.shape, strict=False)
    return result.ndim == len(declared.shape) and all(a == b or b < 0 or not isinstance(a, int) for a, b in pairs)


def _on_types(results: Callable[[Constant], list[Value]], value: Constant) -> list[Value] | None:
    try:
        with Handler(current().facts.scope()):
            return results(value)
    except Error:
        return None
