"""Runs `pd` ops in xDSL's `Interpreter`."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_terminator,
    register_impls,
)
from xdsl.ir import Operation, SSAValue

from ..dialects import pd
from ..dialects.core.dtypes import Array, DeclaredType, read_type
from ..dialects.core.schema import Arguments
from ..dialects.ir.operation import PdOperation, check_results
from ..dialects.ir.signature import main_function, need_only_pd_ops
from .eager import Eager

Watcher = Callable[[Operation, Sequence[Array]], None]


class OpFunctions(InterpreterFunctions):
    """One implementation serves every op: it calls the op on NumPy arrays. `seed` chooses the random numbers."""

    def __init__(self, seed: int = 0):
        self.eager = Eager(seed)
        self.decoded: dict[Operation, tuple[Arguments, list[DeclaredType]]] = {}

    def run(self, _: Interpreter, op: PdOperation, arrays: PythonValues) -> PythonValues:
        if op not in self.decoded:
            self.decoded[op] = op.arguments(), list(map(read_type, op.result_types))
        given, types = self.decoded[op]
        with self.eager as eager, np.errstate(all="ignore"):
            tensors = {value: eager.wrap(np.asarray(array)) for value, array in zip(op.operands, arrays, strict=True)}
            call = op.as_call(tensors.__getitem__, given)
            results = eager.run(call)
        if eager.keeps_types:
            check_results(call, results, types)
        return tuple(result.value for result in results)


def functions_for(classes: Iterable[type[PdOperation]]) -> type[OpFunctions]:
    methods = {cls.name: impl(cls)(OpFunctions.run) for cls in classes}
    return register_impls(type("PdFunctions", (OpFunctions,), methods))


@cache
def all_functions() -> type[OpFunctions]:
    return functions_for(cls for cls in pd.dialect().operations if issubclass(cls, PdOperation))


@register_impls
class _Returning(InterpreterFunctions):
    """In place of xDSL's `FuncFunctions`, whose package imports every dialect that it can run, which is slow."""

    @impl_terminator(ReturnOp)
    def run_return(self, _: Interpreter, op: ReturnOp, arrays: PythonValues) -> tuple[ReturnedValues, PythonValues]:
        return ReturnedValues(arrays), ()


class Executable:
    """What is worked out once for all runs of a function."""

    def __init__(self, module: ModuleOp):
        self.module = module
        self.func = main_function(module)
        need_only_pd_ops(self.func, "run")
        self.functions = functions_for({type(op) for op in self.func.body.ops if isinstance(op, PdOperation)})
        self.decoded: dict[Operation, tuple[Arguments, list[DeclaredType]]] = {}
        last_use = {value: op for op in self.func.body.ops for value in (*op.operands, *op.results)}
        self.dying: dict[Operation, list[SSAValue]] = {op: [] for op in self.func.body.ops}
        for value, op in last_use.items():
            self.dying[op].append(value)

    def __call__(self, arrays: Sequence[Array], eager: Eager, watch: Watcher | None = None) -> tuple[Array, ...]:
        functions = self.functions()
        functions.eager = eager
        functions.decoded = self.decoded
        interpreter = Interpreter(self.module)
        interpreter.register_implementations(_Returning())
        interpreter.register_implementations(functions)
        interpreter.listeners = (_Freeing(interpreter, self.dying, watch),)
        try:
            return interpreter.run_ssacfg_region(self.func.body, tuple(arrays))
        finally:
            interpreter.listeners = ()  # they refer to each other


class _Freeing(Interpreter.Listener):
    """xDSL keeps every value until its region ends. This drops each one after its last use."""

    def __init__(self, interpreter: Interpreter, dying: dict[Operation, list[SSAValue]], watch: Watcher | None):
        self.interpreter = interpreter
        self.dying = dying
        self.watch = watch

    def will_interpret_op(self, op: Operation, args: PythonValues) -> None:
        if op.prev_op is not None:
            self.interpreter.set_values((value, None) for value in self.dying[op.prev_op])

    def did_interpret_op(self, op: Operation, results: PythonValues) -> None:
        if self.watch and op.results:
            self.watch(op, results)
