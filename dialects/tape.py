"""The reverse walk: record calls, then call their grad ops in the opposite order."""

from collections.abc import Iterable, Sequence

from .context import Context
from .dims import Dim, Shape
from .dtypes import FLOATS
from .schema import Call, flatten
from .tensor import Tensor

Step = tuple[Call, list[Tensor]]


class Tape(Context):
    """Passes calls on to another context, and records them."""

    def __init__(self, inner: Context):
        super().__init__(inner.facts)
        self.inner = inner
        self.steps: list[Step] = []

    def emit(self, call: Call) -> list[Tensor]:
        with self.inner:
            # The inner context may hand back a tensor that exists already, and cotangents go by identity.
            results = [result.alias() for result in self.inner.emit(call)]
        self.steps.append((call, results))
        return results

    def elements(self, tensor: Tensor) -> list[Dim]:
        return self.inner.elements(tensor)

    def sizes(self, dims: Shape) -> Tensor:
        with self.inner:
            return self.inner.sizes(dims)


def pull_back(steps: Sequence[Step], seeds: Iterable[tuple[Tensor, Tensor]], wrt: Sequence[Tensor]) -> list[Tensor]:
    """The cotangent of each of `wrt`, given (result, cotangent) seeds. An absent cotangent stands for zeros."""
    from .pd.sources import zeros_like  # ops are declared with this module

    active = set(wrt)
    for call, results in steps:
        if call.op.differentiable and not active.isdisjoint(call.tensors()):
            active.update(result for result in results if result.dtype in FLOATS)
    cotangents: dict[Tensor, Tensor] = {}

    def accumulate(pairs: Iterable[tuple[Tensor, Tensor]]) -> None:
        for primal, cotangent in pairs:
            if primal in active:
                cotangents[primal] = cotangents[primal] + cotangent if primal in cotangents else cotangent

    accumulate(seeds)
    for call, results in reversed(steps):
        given = [cotangents.pop(result, None) for result in results]
        if any(cotangent is not None for cotangent in given):
            grad = call.op.grad
            wanted = [name for name in grad.floating(call.args) if not active.isdisjoint(flatten([call.args[name]]))]
            if wanted:
                operands = flatten(call.args[name] for name in wanted)
                accumulate(zip(operands, grad.for_call(call, results, given, wanted), strict=True))
    return [cotangents[primal] if primal in cotangents else zeros_like(primal) for primal in wrt]
