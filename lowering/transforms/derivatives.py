"""Derivatives of a function of tensors, in the current handler. All of them come from the reverse rules."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext

from ...dialects import pd
from ...dialects.core.dtypes import FLOATS
from ...dialects.core.grad_op import require_type
from ...dialects.core.handler import current
from ...dialects.core.params import BodyFunction
from ...dialects.core.tape import alias_inputs, pull_back, reshaped
from ...dialects.core.tensor import Tensor
from ...dialects.errors import need
from .autodiff import HigherOrderTape
from .vmap import vmap

PullBack = Callable[[Sequence[Tensor | None]], list[Tensor]]


def vjp(function: BodyFunction, inputs: Sequence[Tensor], wrt: Sequence[int]) -> tuple[list[Tensor], PullBack]:
    """The outputs, and a function from a cotangent or None for each of them to the gradients of the inputs `wrt`."""
    inputs = alias_inputs(inputs, wrt)
    with HigherOrderTape(current()) as tape:
        outputs = function(inputs)

    def gradients(cotangents: Sequence[Tensor | None]) -> list[Tensor]:
        seeds = [(out, _fitted(g, out)) for out, g in zip(outputs, cotangents, strict=True) if g is not None]
        with expanding_inside_ops():
            return pull_back(tape.steps, seeds, [inputs[position] for position in wrt])

    return outputs, gradients


def expanding_inside_ops() -> AbstractContextManager[object]:
    """A user's op is differentiated by a plain tape, which must meet the ops that a grad op stands for."""
    if current().facts.is_inside_op:
        return HigherOrderTape(current())
    return nullcontext()


def _floating(outputs: Sequence[Tensor], passed: Collection[int]) -> list[int]:
    return [position for position, out in enumerate(outputs) if out.dtype in FLOATS and position not in passed]


def _fitted(g: Tensor, primal: Tensor) -> Tensor:
    require_type(g, primal)
    return reshaped(g, primal.shape)


def jvp(
    function: BodyFunction,
    inputs: Sequence[Tensor],
    wrt: Sequence[int],
    tangents: Sequence[Tensor],
    passed: Collection[int] = (),
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and the tangent of each floating-point one that is not at a position in `passed`.

    Pulling back is the linear map `u -> J'u`, so pulling `t` back through that map gives `Jt`, at whatever `u`. The
    values that depend on `u` are then unused, and what remains costs what a forward-mode rule would.
    """
    outputs, gradients = vjp(function, inputs, wrt)
    floating = _floating(outputs, passed)
    ones = [pd.full(outputs[position].shape, 1, outputs[position].dtype) for position in floating]

    def transposed(cotangents: Sequence[Tensor]) -> list[Tensor]:
        given = dict(zip(floating, cotangents, strict=True))
        return gradients([given.get(position) for position in range(len(outputs))])

    _, push_forward = vjp(transposed, ones, range(len(ones)))
    return outputs, push_forward(tangents)


def jacobians(
    function: BodyFunction, inputs: Sequence[Tensor], wrt: Sequence[int], passed: Collection[int] = ()
) -> list[list[Tensor]]:
    """For each floating-point output, its derivative by each of `wrt`: the rows of an identity matrix, pulled back."""
    outputs, gradients = vjp(function, inputs, wrt)

    def derivatives_of(out: Tensor, position: int) -> list[Tensor]:
        def row(cotangent: Sequence[Tensor]) -> list[Tensor]:
            return gradients([cotangent[0] if place == position else None for place in range(len(outputs))])

        basis = pd.eye(out.size, out.size, out.dtype).reshape([out.size, *out.shape])
        return [rows.reshape(out.shape + rows.shape[1:]) for rows in vmap(row, [basis], [0], draws_apart=False)]

    need(_floating(outputs, passed), "there is no floating-point output to differentiate")
    return [derivatives_of(outputs[position], position) for position in _floating(outputs, passed)]
