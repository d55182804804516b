"""A module with its weights, callable on NumPy arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import Array
from ..dialects.core.user_code import ours
from ..dialects.errors import Error, need
from ..dialects.ir.signature import Signature, main_function
from ..interp.arguments import ArgumentChecker, detached
from ..interp.eager import Eager
from ..interp.interpreter import Executable

MOST_DISPLAYED = 500  # ops


class Program:
    """Made by `load`, `parse`, `trace` and the transformations.

    `module` is the xDSL module, which should not be changed in place. `parameters` maps names to arrays, and is read
    at each call, so training is assigning to it.
    """

    def __init__(self, module: ModuleOp, parameters: Mapping[str, Array] | None = None):
        self.module = module
        self.parameters = dict(parameters or {})
        self._weights_file: str | None = None  # where the weights should have been

    @cached_property
    def _signature(self) -> Signature:
        return Signature.read(main_function(self.module))

    @cached_property
    def _checker(self) -> ArgumentChecker:
        return ArgumentChecker(self._signature)

    @cached_property
    def _executable(self) -> Executable:
        return Executable(self.module)

    @property
    def input_names(self) -> list[str]:
        """The names of the arguments that a call takes, in order."""
        return [argument.name for argument in self._signature.inputs]

    @property
    def trainable(self) -> list[str]:
        """The names of the parameters that are differentiated by default, in order."""
        return [weight.name for weight in self._signature.weights if weight.role == "parameter"]

    @property
    def updates(self) -> dict[int, str]:
        """Which results are the new values of running statistics: `{position: parameter name}`."""
        return dict(self._signature.updates)

    @ours
    def __call__(self, *args: Any, seed: int = 0) -> Any:
        """Run the program. `seed` chooses the random numbers, so pass a new one for each training step."""
        need(hasattr(seed, "__index__"), "seed must be an integer")
        self._need_weights()
        arrays, sizes = self._checker(args, self.parameters)
        results = self._run(arrays, sizes, int(seed))
        return results[0] if len(results) == 1 else tuple(results)

    def _run(self, arrays: Sequence[Array], sizes: dict[str, int], seed: int) -> Sequence[Array]:
        return detached(self._executable(arrays, Eager(seed)), arrays, self._signature.saved)

    def _need_weights(self) -> None:
        if self._weights_file and any(weight.name not in self.parameters for weight in self._checker.weights):
            raise Error(f"{self._weights_file}: the weights file is missing, and the program has parameters")

    def _derive(self, module: ModuleOp) -> "Program":
        """Another module with the same weights. The arrays are shared, and the mapping is not."""
        program = Program(module, self.parameters)
        program._weights_file = self._weights_file
        return program

    def _repr_svg_(self) -> str | None:
        """A notebook shows this. Without Graphviz, or for a large program, it shows `repr`."""
        from .drawing import rendered

        if len(main_function(self.module).body.ops) <= MOST_DISPLAYED:
            with suppress(Error):
                return rendered(self, "svg").decode()

    def __str__(self) -> str:
        return str(self.module)

    def __repr__(self) -> str:
        func = main_function(self.module)
        inputs, outputs = ", ".join(map(str, self._signature.inputs)), len(func.function_type.outputs)
        return f"<Program ({inputs}) -> {outputs} results, {len(func.body.ops) - 1} ops>"
