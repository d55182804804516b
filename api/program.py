"""A module with its weights, callable on NumPy arrays."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, SupportsIndex, cast
from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..dialects import pd
from ..dialects.core.complex import Complex
from ..dialects.core.dtypes import Array
from ..dialects.core.grad_op import GradOp
from ..dialects.core.op import Op
from ..dialects.core.params import Seed
from ..dialects.core.schema import as_list
from ..dialects.core.streams import fresh_seed
from ..dialects.core.tensor import Tensor
from ..dialects.core.user_code import entry_point
from ..dialects.errors import Error, need, printable, suggest
from ..dialects.ir.operation import PdOperation
from ..dialects.ir.signature import Signature, main_function
from ..dialects.shapes.dims import Expr
from ..formats.dot import rendered
from ..formats.mlir_text import parse_module
from ..interp.arguments import ArgumentChecker, detached
from ..interp.eager import Eager
from ..interp.interpreter import Executable
from ..lowering.reports.cost import Cost, cost
from ..lowering.transforms.absent import drop_absent
from ..lowering.transforms.complex_ends import complex_array, complex_results
from ..lowering.transforms.minimize import NEXT_SEED
from .calling import call_in_trace
from .weights import Weights

MAX_DISPLAYED_OPS = 500  # ops


class Program:
    """Made by `load`, `parse`, `trace` and the transformations.

    `module` is the xDSL module, which should not be changed in place. `parameters` maps names to arrays, and is read
    at each call, so training is assigning to it.
    """

    def __init__(self, module: ModuleOp, parameters: Mapping[str, Array] | None = None):
        self.module = module
        self.weights = Weights(dict(parameters or {}))

    @property
    def parameters(self) -> dict[str, Array]:
        return self.weights.current()

    @parameters.setter
    def parameters(self, arrays: dict[str, Array]) -> None:
        need(isinstance(arrays, Mapping), f"parameters must map names to arrays, and not be a {type(arrays).__name__}")
        self.weights.bind(arrays)

    @cached_property
    def signature(self) -> Signature:
        return Signature.read(main_function(self.module))

    @cached_property
    def checker(self) -> ArgumentChecker:
        return ArgumentChecker(self.signature)

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.module)

    @property
    def input_names(self) -> list[str]:
        """The names of the arguments that a call takes, in order."""
        return [argument.name for argument in self.signature.inputs]

    @property
    def trainable(self) -> list[str]:
        """The names of the parameters that are differentiated by default, in order."""
        return [weight.name for weight in self.signature.weights if weight.role == "parameter"]

    @property
    def updates(self) -> dict[int, str]:
        """Which results are the new values of weights, such as running statistics: `{position: parameter name}`."""
        return dict(self.signature.updates)

    @entry_point
    def cost(self, sizes: Mapping[str, int] | None = None) -> Cost:
        """Its arithmetic, its peak memory and a plan of its buffers. A dim that is not given takes its upper bound."""
        return cost(main_function(self.module), {} if sizes is None else sizes)

    @entry_point
    def __call__(
        self,
        /,
        *args: object,
        seed: Seed | None = None,
        parameters: Mapping[str, object] | None = None,
        **named: object,
    ) -> Any:
        """Run the program, on arguments by position or by name. A cotangent may be None.

        The same `seed` gives the same random numbers; with none, each call draws new ones. `parameters` stand in for
        some of the weights, for this call. On the tensors of a trace, its ops, its other weights and their updates
        become part of that trace.
        """
        arguments = self.checker.in_order(args, named)
        program = self._without(arguments)
        given = self._given_weights(parameters)
        if any(type(value) in (Tensor, Complex, Expr) for value in (*arguments, seed, *given.values())):
            func = main_function(program.module)
            return unpacked(call_in_trace(func, self.signature, arguments, self.weights, given, seed))
        try:
            results = list(self._call_on_arrays(program, arguments, given, chosen_seed(seed)))
        except MemoryError as error:
            raise Error(f"out of memory: {error}".removesuffix(": ")) from None
        for position in self._complex_results:
            results[position] = complex_array(results[position])
        return unpacked(results)

    @cached_property
    def _complex_results(self) -> set[int]:
        return complex_results(self.signature)

    def _call_on_arrays(
        self, program: "Program", arguments: Sequence[object], given: Mapping[str, object], seed: int
    ) -> Sequence[Array]:
        """Check the arguments, and run `program`, which is this one or has its signature."""
        if not self._weight_names <= given.keys() or not given:
            self.need_weights()
        arrays, sizes = self.checker(arguments, {**self.parameters, **given} if given else self.parameters)
        return program.run(arrays, sizes, seed)

    def _given_weights(self, parameters: Mapping[str, object] | None) -> dict[str, object]:
        if parameters is None:
            return {}
        need(isinstance(parameters, Mapping), "parameters must map the names of weights to arrays or tensors")
        given = {self.weights.aliases.get(name, name): value for name, value in parameters.items()}
        for name in given.keys() - self._weight_names - self.weights.known:
            advice = suggest(name, sorted(self._weight_names))
            raise Error(f"parameters holds {printable(str(name))!r}, which names no weight; {advice}")
        return given

    @entry_point
    def step(self, /, *args: object, seed: int | None = None, **named: object) -> Any:
        """Run the program, store its updates in `parameters`, and return its other results.

        Each step draws new random numbers. In a program from `minimize` they follow from the parameter "next_seed".
        """
        if seed is None and NEXT_SEED in self._weight_names and NEXT_SEED in self.parameters:
            seed = chosen_seed(self.parameters[NEXT_SEED])
        arguments = self.checker.in_order(args, named)
        need(not any(type(value) is Tensor for value in arguments), "step takes arrays; in a trace, call the program")
        return unpacked(self._step(arguments, seed))

    def _step(self, arguments: Sequence[object], seed: int | None) -> Sequence[Array]:
        results = as_list(self(*arguments, seed=seed))
        updates = self.signature.updates
        self.parameters.update({name: results[position] for position, name in updates.items()})
        return [result for position, result in enumerate(results) if position not in updates]

    def _without(self, arguments: Sequence[object]) -> "Program":
        """Return the program that leaves out what only absent cotangents would reach."""
        given = zip(self.checker.inputs, arguments, strict=False)
        absent = tuple(place for place, (each, value) in enumerate(given) if value is None and each.role == "cotangent")
        if not absent:
            return self
        if absent not in self._by_absent_cotangents:
            module = self.module.clone()
            drop_absent(main_function(module), absent)
            self._by_absent_cotangents[absent] = self._run_alike(module)
        return self._by_absent_cotangents[absent]

    @cached_property
    def _by_absent_cotangents(self) -> dict[tuple[int, ...], "Program"]:
        return {}

    def _run_alike(self, module: ModuleOp) -> "Program":
        """Return a program of another module, whose `run` uses the same back end."""
        return Program(module)

    def run(self, arrays: Sequence[Array], sizes: dict[str, int], seed: int) -> Sequence[Array]:
        return detached(self.executable(arrays, Eager(seed)), arrays, self.signature.saved)

    @cached_property
    def _weight_names(self) -> frozenset[str]:
        return frozenset(weight.name for weight in self.signature.weights)

    def need_weights(self) -> None:
        given = self.parameters.keys()
        names = self._weight_names
        if given == names:
            return
        if self.weights.missing_file and not names <= given:
            raise Error(f"{self.weights.missing_file}: the weights file is missing, and the program has parameters")
        if stray := sorted(map(str, given - names - self.weights.known)):
            advice = suggest(stray[0], sorted(names))
            warn(
                f"parameters holds {printable(stray[0])!r}, which names no weight and is not used; {advice}",
                stacklevel=5,
            )

    def with_prefix(self, prefix: str) -> "Program":
        """The same program, with `prefix` before the name of each weight. The arrays are shared."""
        need(isinstance(prefix, str) and prefix, "the prefix must be a string that is not empty")
        module = self.module.clone()
        names = {name: prefix + name for name in self._weight_names}
        self.signature.renamed(names).write(main_function(module))
        program = Program(module)
        program.weights = Weights(
            {names[name]: array for name, array in self.parameters.items() if name in names},
            self.weights.missing_file,
            aliases={prefix + alias: prefix + name for alias, name in self.weights.aliases.items()},
        )
        if schedule := self.weights.schedule:
            program.weights.schedule = replace(schedule, name=prefix + schedule.name)
        return program

    def checked_weights(self) -> dict[str, Array]:
        """The arrays of the weights, as a call would take them."""
        self.need_weights()
        weights = self.signature.weights
        arrays, _ = ArgumentChecker(Signature(weights, dtypes=self.signature.dtypes))((), self.parameters)
        return {weight.name: array for weight, array in zip(weights, arrays, strict=True)}

    def derive(self, module: ModuleOp) -> "Program":
        """Another module with the same weights. The arrays are shared, and the mapping is not."""
        program = Program(module)
        known = self.weights.known | self._weight_names
        program.weights = replace(self.weights.copy(), known=known)
        return program

    def __copy__(self) -> Self:
        return self.with_weights(self.weights.copy())

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.with_weights(replace(self.weights, arrays=deepcopy(self.parameters, memo)))

    def with_weights(self, weights: Weights) -> Self:
        """Nothing else in a program ever changes, so copies share it."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), weights=weights)
        return twin

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[object, ...]]:
        """A program is pickled as its text, with the user's own ops that it holds."""
        weights = replace(self.weights, arrays=self.parameters, schedule=None)  # a scheduler stays in its process
        return _unpickled, (str(self), self.own_ops(), weights)

    def own_ops(self) -> list[Op[object]]:
        """Return the user's ops that the program holds, itself or as grad ops."""
        schemas = {op.SCHEMA for op in self.module.walk() if isinstance(op, PdOperation)}
        ops = {schema.forward if isinstance(schema, GradOp) else schema for schema in schemas}
        return [op for op in ops if isinstance(op, Op) and op.name not in pd.OPS]

    def _repr_svg_(self) -> str | None:
        """A notebook shows this. Without Graphviz, or for a large program, it shows `repr`."""
        func = main_function(self.module)
        if len(func.body.ops) <= MAX_DISPLAYED_OPS:
            with suppress(Error):
                return rendered(func, "svg").decode()

    def __str__(self) -> str:
        return str(self.module)

    def __repr__(self) -> str:
        func = main_function(self.module)
        inputs = ", ".join(map(str, self.signature.inputs))
        outputs = len(func.function_type.outputs)
        return f"<Program ({inputs}) -> {outputs} results, {len(func.body.ops) - 1} ops>"


def unpacked(results: Sequence[object]) -> object:
    """A single result is returned as it is, and several in a tuple."""
    if len(results) == 1:
        return results[0]
    return tuple(results)


def chosen_seed(seed: object) -> int:
    """Return the seed of a call: the one that was given, or else a fresh one."""
    if seed is None:
        return fresh_seed()
    need(isinstance(seed, SupportsIndex), "seed must be an integer")
    return operator.index(cast(SupportsIndex, seed))


def _unpickled(text: str, ops: list[Op[object]], weights: Weights) -> Program:
    program = Program(parse_module(text, ops))
    program.weights = weights
    return program
