"""The transformations, for a Python function of tensors. Each gives a function, to be called in a trace.

Arguments and results may be lists, tuples and dicts of tensors, and `wrt` and `over` are positions of arguments.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from itertools import accumulate
from typing import Any, TypeAlias

from ..dialects import pd
from ..dialects.core.dtypes import FLOATS
from ..dialects.core.params import lift
from ..dialects.core.schema import as_list
from ..dialects.core.tensor import Tensor
from ..dialects.core.trees import leaves, like, outline
from ..dialects.core.user_code import entry_point, wrap_user_code
from ..dialects.errors import Error, need
from ..lowering.transforms import derivatives
from ..lowering.transforms import vmap as batching
from ..lowering.transforms.autodiff import loss_position

TensorFunction: TypeAlias = Callable[..., Any]


class _Flat:
    """A call of a user's function, seen as a list of tensors in and a list out."""

    def __init__(self, function: TensorFunction, arguments: Sequence[object], chosen: object, what: str = "wrt"):
        self.function = function
        self.arguments = list(arguments)
        parts = [[lift(x) for x in leaves(argument)] for argument in arguments]
        self.inputs = [x for part in parts for x in part]
        if chosen is None:
            chosen = [place for place, part in enumerate(parts) if part and all(x.dtype in FLOATS for x in part)]
        self.chosen = _positions(chosen, len(parts), what)
        starts = list(accumulate(map(len, parts), initial=0))
        self.places = [place for position in self.chosen for place in range(starts[position], starts[position + 1])]
        if what == "wrt":
            for x in (self.inputs[place] for place in self.places):
                need(x.dtype in FLOATS, f"wrt: {x} is not floating point")
        self.returned: object = None

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        self.returned = wrap_user_code(self.function)(*like(self.arguments, inputs))
        need(leaves(self.returned), "the function must return tensors")
        return [lift(x) for x in leaves(self.returned)]

    def results(self, tensors: Sequence[Tensor]) -> list[object]:
        """As the function returned them, and in a list even if there is one."""
        return as_list(like(self.returned, tensors))

    def by_argument(self, tensors: Sequence[Tensor]) -> list[object]:
        """One tensor for each of `places`, in the form of the chosen arguments."""
        return like([self.arguments[position] for position in self.chosen], tensors)


def _positions(given: object, count: int, what: str) -> list[int]:
    if isinstance(given, list | tuple | range):
        listed = list(given)
    else:
        listed = [given]
    positions = [position for position in listed if type(position) is int and 0 <= position < count]
    need(listed, f"{what}: the function is given no argument that it could name")
    if len(set(positions)) != len(listed):
        raise Error(
            f"for a function, {what} holds positions of its {count} arguments, each once, and not {given!r:.60}"
        )
    return positions


def _bare(results: Sequence[object]) -> object:
    if len(results) == 1:
        return results[0]
    return tuple(results)


def value_and_grad(
    function: TensorFunction, wrt: object, loss: int | None, *, with_value: bool = True
) -> TensorFunction:
    @wraps(function, updated=())
    @entry_point
    def transformed(*arguments: object) -> object:
        flat = _Flat(function, arguments, wrt)
        outputs, gradients = derivatives.vjp(flat, flat.inputs, flat.places)
        chosen = loss_position(dict(enumerate(outputs)), loss)
        cotangents: list[Tensor | None] = [None] * len(outputs)
        cotangents[chosen] = pd.full(outputs[chosen].shape, 1, outputs[chosen].dtype)
        grads = gradients(cotangents)
        if with_value:
            return _bare([*flat.results(outputs), *flat.by_argument(grads)])
        return _bare(flat.by_argument(grads))

    return transformed


def _arity(function: TensorFunction) -> int:
    """How many arguments the function needs, which tells them from the cotangents or tangents that follow."""
    parameters = inspect.signature(function).parameters.values()
    need(all(p.kind is not p.VAR_POSITIONAL for p in parameters), "the function must name its arguments: no *args")
    return sum(p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)


def vjp(function: TensorFunction, wrt: object) -> TensorFunction:
    @entry_point
    def transformed(*arguments: object) -> object:
        count = _arity(function)
        flat = _Flat(function, arguments[:count], wrt)
        outputs, gradients = derivatives.vjp(flat, flat.inputs, flat.places)
        given = [g for tree in arguments[count:] for g in (leaves(tree) or [None])]
        floating = [position for position, out in enumerate(outputs) if out.dtype in FLOATS]
        need(len(given) == len(floating), f"the function has {len(floating)} outputs, and {len(given)} cotangents")
        cotangents = {p: lift(g, outputs[p]) for p, g in zip(floating, given, strict=True) if g is not None}
        grads = gradients([cotangents.get(position) for position in range(len(outputs))])
        return _bare([*flat.results(outputs), *flat.by_argument(grads)])

    return transformed


def jvp(function: TensorFunction, wrt: object) -> TensorFunction:
    @entry_point
    def transformed(*arguments: object) -> object:
        count = _arity(function)
        flat = _Flat(function, arguments[:count], wrt)
        wanted = outline([arguments[position] for position in flat.chosen])
        given = outline(arguments[count:])
        need(wanted == given, f"the tangents must be {wanted}, not {given}")
        tangents = [
            lift(t, flat.inputs[place]) for t, place in zip(leaves(arguments[count:]), flat.places, strict=True)
        ]
        outputs, pushed = derivatives.jvp(flat, flat.inputs, flat.places, tangents)
        if len(pushed) == len(outputs):
            return _bare([*flat.results(outputs), *flat.results(pushed)])
        return _bare([*flat.results(outputs), *pushed])

    return transformed


def jacobian(function: TensorFunction, wrt: object) -> TensorFunction:
    @wraps(function, updated=())
    @entry_point
    def transformed(*arguments: object) -> object:
        flat = _Flat(function, arguments, wrt)
        rows = derivatives.jacobians(flat, flat.inputs, flat.places)
        return _bare([block for row in rows for block in flat.by_argument(row)])

    return transformed


def vmap(function: TensorFunction, over: object) -> TensorFunction:
    @wraps(function, updated=())
    @entry_point
    def transformed(*arguments: object) -> object:
        flat = _Flat(function, arguments, range(len(arguments)) if over is None else over, "over")
        results = batching.vmap(flat, flat.inputs, flat.places)
        return like(flat.returned, results)

    return transformed
