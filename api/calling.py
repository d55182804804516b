"""A program that is called in a trace. Its ops are replayed there, and its weights and updates become the trace's."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from ..dialects import pd
from ..dialects.core.dtypes import Array
from ..dialects.core.handler import current
from ..dialects.core.params import SEED, Seed, lift
from ..dialects.core.tensor import Tensor
from ..dialects.errors import Error, need, printable
from ..dialects.ir.functions import Tracer
from ..dialects.ir.signature import Argument, Signature
from ..dialects.pd.complex_numbers import as_complex
from ..lowering.transforms.calls import call_function
from ..lowering.transforms.complex_ends import as_pairs, complex_results
from ..lowering.transforms.derivatives import expanding_inside_ops
from .weights import Schedule, Weights

_TRACE: ContextVar["Trace | None"] = ContextVar("trace", default=None)


@dataclass
class Trace:
    """What a trace gathers from the programs that it calls."""

    tracer: Tracer
    arrays: dict[str, Array] = field(default_factory=dict[str, Array])
    updates: dict[str, Tensor] = field(default_factory=dict[str, Tensor])
    weights: dict[str, tuple[Argument, Tensor]] = field(default_factory=dict[str, tuple[Argument, Tensor]])
    schedule: Schedule | None = None

    @contextmanager
    def active(self) -> Generator[None]:
        token = _TRACE.set(self)
        try:
            with self.tracer:
                yield
        finally:
            _TRACE.reset(token)

    def weight(self, argument: Argument, array: Array | None) -> Tensor:
        """Programs share a weight if they hold the same array under its name. A later call sees an earlier update."""
        name = argument.name
        signature = self.tracer.signature
        if name not in self.weights:
            is_free = all(each.name != name for each in signature.inputs)
            need(is_free, f"an input and a weight are both named {printable(name)!r}; give the input another name")
            self.weights[name] = argument, self.tracer.add_argument(len(signature.arguments), argument)
            if array is not None:
                self.arrays[name] = array
        if self.weights[name][0] != argument or self.arrays.get(name) is not array:
            advice = 'rename those of one program, as in program.with_prefix("teacher.")'
            raise Error(f"two different weights are named {printable(name)!r}; {advice}")
        return self.updates.get(name, self.weights[name][1])

    def update(self, name: str, value: Tensor) -> None:
        if value.facts is not self.tracer.emitter.facts or not isinstance(value.value, SSAValue):
            advice = "call the program outside, or load it with training=False"
            raise Error(f"{printable(name)} cannot be updated inside a branch, a loop or vmap; {advice}")
        self.updates[name] = value


def call_in_trace(
    func: FuncOp,
    signature: Signature,
    arguments: Sequence[object],
    weights: Weights,
    given: Mapping[str, object],
    seed: Seed | None,
) -> list[Tensor]:
    """Return the program's results, less the updates that become the trace's. `given` stand in for weights."""
    if len(arguments) != len(signature.inputs):
        listing = ", ".join(map(str, signature.inputs))
        raise Error(f"the program takes {len(signature.inputs)} arguments ({listing}), and got {len(arguments)}")
    inputs = _as_tensors(signature.inputs, list(map(as_pairs, arguments)))
    trace = _TRACE.get()
    if trace is not None and signature.inexact:
        trace.tracer.signature.inexact = sorted({*trace.tracer.signature.inexact, *signature.inexact})
    arrays = weights.current()
    for weight in signature.weights:
        if weight.name in given:
            inputs += _as_tensors([weight], [given[weight.name]])
        elif trace is None or current().facts.is_inside_op:
            raise Error("a program with weights can be called in a traced function, but not in an op or a rule")
        else:
            trace.schedule = trace.schedule or weights.schedule
            inputs.append(trace.weight(weight, arrays.get(weight.name)))
    if seed is not None:
        seed = cast(Seed, SEED.coerce(seed, None))
    with expanding_inside_ops():
        results = call_function(func, inputs, seed)
    for position in complex_results(signature):
        results[position] = as_complex(results[position])
    taken = {position: name for position, name in signature.updates.items() if name not in given}
    for position, name in taken.items():
        assert trace is not None
        trace.update(name, results[position])
    return [result for position, result in enumerate(results) if position not in taken]


def _as_tensors(declared: Sequence[Argument], values: Sequence[object]) -> list[Tensor]:
    """A plain number takes the declared dtype, and a cotangent of None is zeros."""
    pairs = list(zip(declared, values, strict=True))
    given = {
        argument: lift(value, Tensor((), argument.dtype, current().facts))
        for argument, value in pairs
        if value is not None or argument.role != "cotangent"
    }
    sizes = {str(dim): size for a, x in given.items() for dim, size in zip(a.shape, x.shape, strict=False)}
    return [given[a] if a in given else pd.full(a.shape_of_zeros(sizes), 0, a.dtype) for a in declared]
