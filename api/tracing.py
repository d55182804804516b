"""Programs from Python functions."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from numpy.typing import DTypeLike

from ..dialects.core.schema import as_list
from ..dialects.core.user_code import entry_point, wrap_user_code
from ..dialects.errors import Error, need
from ..dialects.ir.functions import Tracer
from ..dialects.ir.signature import Signature
from ..lowering.transforms.complex_ends import as_declared, declared_input, marked_results
from .calling import Trace
from .program import Program


@dataclass(frozen=True)
class InputSpec:
    """The type of an input. A dim is a size, a name, or None; dims with the same name are equal."""

    shape: Sequence[int | str | None]
    dtype: DTypeLike = "float32"
    name: str | None = None

    def __post_init__(self) -> None:
        declared_input(self.name or "an input", self.shape, self.dtype)


@entry_point
def trace(function: Callable[..., object], inputs: Sequence[InputSpec]) -> Program:
    """Record what `function` does to symbolic tensors. Inputs with no name are `x0`, `x1` and so on.

    It may call programs, whose weights and updates then become those of the result.
    """
    specs = list(inputs) if isinstance(inputs, Iterable) else [inputs]
    need(all(isinstance(spec, InputSpec) for spec in specs), "trace needs an InputSpec for each input")
    _need_arity(function, len(specs))
    tracer = Tracer(Signature([declared_input(s.name or f"x{i}", s.shape, s.dtype) for i, s in enumerate(specs)]))
    gathered = Trace(tracer)
    with gathered.active():
        results = as_list(wrap_user_code(function)(*as_declared(tracer.signature.arguments, tracer.inputs)))
        need(results and all(result is not None for result in results), "the traced function must return tensors")
        tracer.signature.updates = dict(enumerate(gathered.updates, len(results)))
        tracer.finish([*marked_results(tracer.signature, results), *gathered.updates.values()])
    program = Program(tracer.module, gathered.arrays)
    program.weights.schedule = gathered.schedule
    return program


def _need_arity(function: Callable[..., object], count: int) -> None:
    need(callable(function), f"trace takes a function and then its inputs, not {type(function).__name__}")
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError as error:
        raise Error(f"the traced function cannot be called on {count} inputs: {error}") from None
    except ValueError:
        pass  # some built-in functions have no signature
