"""Runs a function with xDSL's `Interpreter`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.interpreter import Interpreter, InterpreterFunctions, impl, register_impls
from xdsl.interpreters.func import FuncFunctions
from xdsl.ir import Operation, SSAValue

from ..dialects.context import current
from ..dialects.dtypes import Array, read_type
from ..dialects.irdl import PdOperation, check_results
from ..dialects.signature import main_function
from .eager import Eager
from .products import is_only_summed

Watcher = Callable[[Operation, Sequence[Array]], None]


class Executable:
    """What is worked out once for all runs of a function."""

    def __init__(self, module: ModuleOp, *, fuse: bool = True):
        """Without `fuse`, every value is computed, so that it can be watched."""
        self.module, self.func = module, main_function(module)
        operations = [op for op in self.func.body.ops if isinstance(op, PdOperation)]
        decoded = {op: (op.arguments(), list(map(read_type, op.result_types))) for op in operations}
        put_off = set(filter(is_only_summed, operations if fuse else ()))

        def run(
            _: InterpreterFunctions, __: Interpreter, op: PdOperation, arrays: tuple[Array, ...]
        ) -> tuple[Any, ...]:
            eager: Any = current()
            given, types = decoded[op]
            call = op.as_call(dict(zip(op.operands, map(eager.wrap, arrays), strict=True)).__getitem__, given)
            results = eager.run(call, eager.put_off if op in put_off else None)
            if eager.keeps_types:
                check_results(call, results, types)
            return tuple(result.value for result in results)

        methods = {cls.name: impl(cls)(run) for cls in set(map(type, operations))}
        self.functions: InterpreterFunctions = register_impls(type("PdFunctions", (InterpreterFunctions,), methods))()
        last_use = {value: op for op in self.func.body.ops for value in (*op.operands, *op.results)}
        self.dying: dict[Operation, list[SSAValue]] = {op: [] for op in self.func.body.ops}
        for value, op in last_use.items():
            self.dying[op].append(value)

    def __call__(self, arrays: Sequence[Array], eager: Eager, watch: Watcher | None = None) -> tuple[Array, ...]:
        interpreter = Interpreter(self.module)
        interpreter.register_implementations(FuncFunctions())
        interpreter.register_implementations(self.functions)
        interpreter.listeners = (_Freeing(interpreter, self.dying, watch),)
        try:
            with eager, np.errstate(all="ignore"):
                return interpreter.call_op(self.func, tuple(arrays))
        finally:
            interpreter.listeners = ()  # they refer to each other


class _Freeing(Interpreter.Listener):
    """xDSL keeps every value until its region ends. This drops each one after its last use."""

    def __init__(self, interpreter: Interpreter, dying: dict[Operation, list[SSAValue]], watch: Watcher | None):
        self.interpreter, self.dying, self.watch = interpreter, dying, watch

    def will_interpret_op(self, op: Operation, args: Any) -> None:
        if op.prev_op is not None:
            self.interpreter.set_values((value, None) for value in self.dying[op.prev_op])

    def did_interpret_op(self, op: Operation, results: Any) -> None:
        if self.watch and op.results:
            self.watch(op, results)
