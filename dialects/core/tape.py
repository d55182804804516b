"""The reverse walk: record calls, then call their grad ops in the opposite order."""

from collections.abc import Collection, Iterable, Sequence

from ..shapes.dims import Shape
from .handler import Expansion, ForwardingHandler, Handler, current
from .params import TENSOR, Param
from .registry import ops
from .schema import Call, Schema, Step
from .tensor import Tensor
from .traits import HasBodies


class _Alias(Schema):
    def expand(self, call: Call) -> Expansion:
        return [call.args["x"]]

    def pull_back(
        self, step: Step, cotangents: Sequence[Tensor | None], active: Collection[Tensor]
    ) -> Iterable[tuple[Tensor, Tensor]]:
        return [(step.call.args["x"], g) for g in cotangents if g is not None]


_ALIAS = _Alias("alias", [Param("x", TENSOR)], ["out"], (), returns_list=False)


class Tape(ForwardingHandler):
    """Passes calls on to another handler, and records them."""

    def __init__(self, inner: Handler):
        super().__init__(inner)
        self.steps: list[Step] = []

    def emit(self, call: Call) -> list[Tensor]:
        if self.unrolls and call.op.has(HasBodies):
            return call.op.unroll(call)
        # The inner handler may hand back a tensor that exists already, and cotangents go by identity.
        results = [self.inner.alias(result) for result in super().emit(call)]
        self.steps.append(Step(call, results))
        return results

    def alias(self, tensor: Tensor) -> Tensor:
        """Another tape above this one asks for these, and this one must see through them."""
        twin = super().alias(tensor)
        self.steps.append(Step(Call(_ALIAS, {"x": tensor}), [twin]))
        return twin


def zeros_like(x: Tensor) -> Tensor:
    return ops.full(x.shape, 0, x.dtype)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """`x` has this shape, though that may not be proven."""
    if x.shape == shape:
        return x
    return x.reshape(shape)


def alias_inputs(inputs: Sequence[Tensor], wanted: Collection[int]) -> list[Tensor]:
    """One tensor may stand at several positions, and each that is wanted gets its own gradient."""
    return [current().alias(x) if position in wanted else x for position, x in enumerate(inputs)]


def active_tensors(steps: Iterable[Step], wrt: Iterable[Tensor]) -> set[Tensor]:
    """`wrt`, and all that varies smoothly with it."""
    active = set(wrt)
    for call, results in steps:
        if call.op.differentiable and not active.isdisjoint(call.tensors()):
            active.update(filter(call.op.carries_gradient, results))
    return active


def pull_back(steps: Sequence[Step], seeds: Iterable[tuple[Tensor, Tensor]], wrt: Sequence[Tensor]) -> list[Tensor]:
    """The cotangent of each of `wrt`, given (result, cotangent) seeds.

    For `y = x * x` and the seed `(y, g)`, the one step gives `x` two gradients, `g * x` each, which are added.
    """
    active = active_tensors(steps, wrt)
    wanted = set(wrt)
    cotangents: dict[Tensor, Tensor] = {}  # an absent one stands for zeros

    def accumulate(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for primal, cotangent in pairs:
            if primal in active:
                if primal in cotangents:
                    cotangents[primal] = cotangents[primal] + cotangent
                else:
                    cotangents[primal] = cotangent

    accumulate(seeds)
    for step in reversed(steps):
        given = [cotangents.get(result) for result in step.results]
        for result in set(step.results) - wanted:  # on arrays, this frees them
            cotangents.pop(result, None)
        if any(cotangent is not None for cotangent in given):
            accumulate(step.call.op.pull_back(step, given, active))
    return [cotangents[primal] if primal in cotangents else zeros_like(primal) for primal in wrt]
