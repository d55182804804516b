"""Someone else's code as a runner, and the op at which it first goes wrong."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ...dialects.core.dtypes import Array, read_type
from ...dialects.errors import Error, need, printable
from ...dialects.ir.operation import PdOperation
from ...dialects.ir.signature import returned
from ...interp.eager import Eager
from ...interp.interpreter import Watcher
from ..search.check import clearly_differ, described, values_of
from ..search.runner import Runner
from .one_op import alone
from .vectors import as_arrays, vector_for

RunModule: TypeAlias = Callable[[ModuleOp, Sequence[Array]], object]


def guarded(function: Callable[..., object], inputs: Sequence[Array]) -> list[Array]:
    """Call a back end on copies of the inputs, which it must leave as they are. Whatever it raises is an `Error`."""
    copies = [x.copy() for x in inputs]
    try:
        results = [x.copy() for x in as_arrays(function(*copies))]
    except Exception as error:  # it may be anyone's code
        raise Error(f"it raises {printable(repr(error))}") from error
    need(all(x.tobytes() == y.tobytes() for x, y in zip(inputs, copies, strict=True)), "it overwrites an input")
    return results


class Outside(Runner):
    """A function that should give what `reference` gives."""

    def __init__(self, reference: Runner, function: Callable[..., object]):
        super().__init__("against", reference.module, reference.parameters)
        self.function = function

    def __call__(
        self, inputs: Sequence[Array], handler: Eager | None = None, watch: Watcher | None = None
    ) -> list[Array]:
        need(handler is None, "only our own interpreter can shake its rounding")
        results = guarded(self.function, inputs)
        count = len(self.func.function_type.outputs)
        need(len(results) == count, f"it gives {len(results)} results in place of {count}")
        return results


class Widened(Runner):
    """A program for a target without int64, with its results in the dtypes of the `reference` that it came from."""

    def __init__(self, name: str, module: ModuleOp, reference: Runner):
        super().__init__(name, module, reference.parameters)
        self.func = reference.func

    def __call__(
        self, inputs: Sequence[Array], handler: Eager | None = None, watch: Watcher | None = None
    ) -> list[Array]:
        results = super().__call__(inputs, handler, watch)
        return [x.astype(read_type(type)[1]) for x, type in zip(results, self.func.function_type.outputs, strict=True)]


def first_wrong_op(reference: Runner, run: RunModule, inputs: Sequence[Array]) -> str | None:
    """Gives a back end each op by itself, on the operands that the reference computed for it."""
    values = values_of(reference, inputs)
    for op in reference.func.body.ops:
        if isinstance(op, PdOperation) and all(result in values for result in op.results):
            module = alone(op)
            operands = [np.asarray(values[operand]) for operand in op.operands]
            vector = vector_for(Runner("op", module, {}), operands)
            try:
                fault = vector.fault(guarded(lambda *arrays, module=module: run(module, arrays), operands))
            except Error as error:
                fault = str(error)
            if fault:
                return f"{described(op, values)}: {fault}"
    return None


def first_wrong_result(reference: Runner, other: Runner, inputs: Sequence[Array]) -> str | None:
    """Of a function that shows only its results, the earliest op that makes one of those which differ."""
    values = values_of(reference, inputs)
    with suppress(Error):
        pairs = zip(returned(reference.func).operands, other(inputs), strict=True)
        wrong = {value.owner for value, got in pairs if clearly_differ(values[value], got)}
        for op in reference.func.body.ops:
            if op in wrong:
                return f"{described(op, values)} or before it: that is the first result to differ"
    return None
