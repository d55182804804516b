"""A program that another system runs. Between steps, its weights stay on that system's device."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import NoReturn

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import Array, DType
from ..dialects.errors import Error, need, printable
from ..engines.engine import Backend, RunFailed
from ..engines.registry import BACKENDS
from ..interp.eager import Eager
from ..lowering.decompose.decompose import is_legal
from ..lowering.decompose.precision import Precision
from .program import Program, chosen_seed
from .transforms import decompose
from .weights import PartlyResident, Resident


def need_packages(backend: Backend) -> None:
    for package in backend.packages:
        need(
            find_spec(package),
            f"the {backend.name} back end needs {package}: pip install 'xdsl-paddle[{backend.extra}]'",
        )


class EngineProgram(Program):
    """Made by `compile`, and called like the program that it came from, whose `parameters` it shares."""

    def __init__(
        self, program: Program, backend: str, devices: object, threads: int | None, precision: Precision = "float32"
    ):
        chosen = BACKENDS[backend]
        need_packages(chosen)
        target = chosen.target(program.signature)
        if precision != "float32":
            program = decompose(program, target=target, precision=precision).with_weights(program.weights)
        self.module = program.module
        self.weights = program.weights
        self.weights.on_devices()
        self.fallbacks = 0  # the calls that were handed to the interpreter, which are those with invalid input
        self._options = backend, devices, threads
        if not is_legal(program.module, target):
            program = decompose(program, target=target)
        self.signature = program.signature  # which holds what the decomposition requires
        self.engine = chosen.build(program.module, devices, threads)

    def __reduce__(self) -> tuple[Callable[..., Program], tuple[object, ...]]:
        """It is compiled again where it is unpickled, for the default device there."""
        backend, _, threads = self._options
        return EngineProgram, (Program(self.module).with_weights(self.weights), backend, None, threads)

    def _run_alike(self, module: ModuleOp) -> Program:
        return EngineProgram(Program(module), *self._options)

    def _call_on_arrays(
        self, program: Program, arguments: Sequence[object], given: Mapping[str, object], seed: int
    ) -> Sequence[Array]:
        if given or program is not self:
            return super()._call_on_arrays(program, arguments, given, seed)
        inputs, weights = self._on_device(arguments)
        return self._run(inputs, weights, seed)

    def run(self, arrays: Sequence[Array], sizes: dict[str, int], seed: int) -> Sequence[Array]:
        count = len(self.signature.inputs)
        return self._run(arrays[:count], list(map(self.engine.put, arrays[count:])), seed)

    def _run(self, inputs: Sequence[Array], weights: Sequence[object], seed: int) -> list[Array]:
        try:
            return list(map(self.engine.get, self.engine.run(inputs, weights, seed)))
        except RunFailed as failure:
            self._explain(failure, inputs, weights, seed)

    def _step(self, arguments: Sequence[object], seed: int | None) -> Sequence[Array]:
        if self._without(arguments) is not self:
            return super()._step(arguments, seed)
        seed = chosen_seed(seed)
        inputs, weights = self._on_device(arguments)
        held = self.weights.on_devices()
        values = {weight.name: value for weight, value in zip(self.signature.weights, weights, strict=True)}
        try:
            results = self.engine.step(inputs, weights, seed)
        except BaseException as failure:  # Ctrl-C too, since the weights may have moved
            self._keep(dict(zip(values, weights, strict=True)), held)
            if isinstance(failure, RunFailed):
                self._explain(failure, inputs, weights, seed)
            raise
        updates = self.signature.updates
        self._keep(values | {name: results[position] for position, name in updates.items()}, held)
        return [self.engine.get(result) for position, result in enumerate(results) if position not in updates]

    def _keep(self, values: Mapping[str, object], held: PartlyResident) -> None:
        for name, value in values.items():
            old = held.held(name)
            held.keep(name, Resident(self.engine, value, old.shape if isinstance(old, Resident) else np.shape(old)))

    def _on_device(self, arguments: Sequence[object]) -> tuple[list[Array], list[object]]:
        """Check a call. Return its inputs, and its weights on the device, to which any others are copied."""
        self.need_weights()
        held = self.weights.on_devices()
        resident: dict[str, object] = {}
        checked: dict[str, object] = {}
        for weight in self.signature.weights:
            if weight.name not in held:
                continue  # which the checker reports
            value = held.held(weight.name)
            if isinstance(value, Resident) and value.engine is self.engine:
                resident[weight.name] = value.value
                checked[weight.name] = _stand_in(value.shape, weight.dtype)
            else:
                checked[weight.name] = held[weight.name]
        arrays, _ = self.checker(arguments, checked)
        count = len(self.signature.inputs)
        pairs = zip(checked, arrays[count:], strict=True)
        return arrays[:count], [resident[name] if name in resident else self.engine.put(x) for name, x in pairs]

    def _explain(self, failure: RunFailed, inputs: Sequence[Array], weights: Sequence[object], seed: int) -> NoReturn:
        """Raise the interpreter's error, which names the op and the cause, or else the engine's."""
        self.fallbacks += 1
        self.executable([*inputs, *map(self.engine.get, weights)], Eager(seed))
        raise Error(f"the {self._options[0]} back end cannot run this call: {printable(str(failure), 600)}")


@cache
def _stand_in(shape: tuple[int, ...], dtype: DType) -> Array:
    """An array of this type that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)
