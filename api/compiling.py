"""`compile`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from ..dialects.collector import no_garbage_collection
from ..dialects.core.dtypes import Array
from ..dialects.core.params import Seed
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need, suggest
from ..dialects.ir.signature import Signature, main_function, need_only_pd_ops
from ..engines.registry import BACKENDS
from ..interp.arguments import ArgumentChecker
from ..lowering.decompose.precision import Precision, need_precision
from ..lowering.transforms.seeds import draws_numbers
from ..native.graph.steps import NeedsInterpreter
from .on_engine import EngineProgram
from .program import Program, chosen_seed
from .transforms import decompose, in_primitives

if TYPE_CHECKING:
    from ..native.graph.build import Layouts
    from ..native.runtime.profile import Profile

MAX_SHORTCUTS = 32


class CompiledProgram(Program):
    """Made by `compile`, and called like the program that it came from, whose `parameters` it shares."""

    def __init__(self, program: Program, threads: int | None, layouts: "Layouts | None" = None):
        from ..native import cache, compiler, cpu  # LLVM is slow to import

        # The text of a user's op does not say what it does, so the cache is asked only about its primitives.
        self._source = in_primitives(program) if program.own_ops() else program
        self.weights = program.weights
        self._threads = threads
        self._layouts = layouts = layouts or compiler.ROW_MAJOR
        self._draws = draws_numbers(self._source.module)
        self._fallbacks = 0
        host = cpu.host()

        def build() -> tuple[Signature, compiler.Compilation]:
            with compiler.head_start(self._source.module, host):
                need_only_pd_ops(func := main_function(self.module), "compiled")
                return Signature.read(func), compiler.Compilation.of(func, host, layouts=layouts)

        self.signature, self._compilation = cache.cached(lambda: f"{host}\n{layouts}\n{self._source}", build)
        self._native = compiler.Executable(self._compilation, threads)
        requirements = self.signature.requirements | self._compilation.requirements
        self.checker = ArgumentChecker(replace(self.signature, requirements=requirements))
        self._weight_order = [weight.name for weight in self.signature.weights]
        self._shortcuts: dict[Hashable, Callable[[list[Array]], list[Array]]] = {}

    @cached_property
    def module(self) -> ModuleOp:  # pyright: ignore[reportIncompatibleVariableOverride]
        """In primitives. A program that comes from the cache is not decomposed unless this is asked for."""
        return in_primitives(self._source).module

    def __reduce__(self) -> tuple[Callable[..., Program], tuple[object, ...]]:
        """It is compiled again where it is unpickled, since that CPU may be another. A half then takes any layout."""
        return CompiledProgram, (Program(self.module).with_weights(self.weights), self._threads)

    @property
    def fallbacks(self) -> int:
        """How many calls were handed to the interpreter, which are those with invalid input."""
        variants = cast(Iterable[CompiledProgram], self._by_absent_cotangents.values())
        return self._fallbacks + sum(variant.fallbacks for variant in variants)

    @property
    def kernels(self) -> str:
        """A listing of the fused kernels, matrix products and NumPy calls, in the order in which they run."""
        from ..native.runtime.listing import listing

        return listing(self._compilation.block, (argument.name for argument in self.signature.arguments))

    @property
    def llvm_ir(self) -> str:
        """The code of the kernels, under the names that `kernels` gives them."""
        return self._compilation.llvm_ir

    @property
    def numpy_ops(self) -> list[str]:
        """The names of the primitives that call their NumPy kernel somewhere in this program."""
        return self._compilation.numpy_ops

    def __call__(self, /, *args: object, seed: Seed | None = None, **named: Any) -> Any:
        """Arrays that are laid out as those of an earlier call were need no checks, and go straight to its plan."""
        parameters = self.weights.current()
        if named or not (seed is None or type(seed) is int) or len(parameters) != len(self._weight_order):
            return super().__call__(*args, seed=seed, **named)
        arrays: list[Any] = [*args, *map(parameters.get, self._weight_order)]
        layouts = tuple([(x.shape, x.strides, x.dtype) if type(x) is np.ndarray else None for x in arrays])
        if run := self._shortcuts.get(layouts):
            try:
                results = run([*arrays, _as_word(chosen_seed(seed) if self._draws else 0)])
                if len(results) == 1:
                    return results[0]
                return tuple(results)
            except (NeedsInterpreter, MemoryError):
                pass  # the long way explains it
        returned = super().__call__(*args, seed=seed)
        if None not in layouts and not any(self._layouts.arguments):
            self._remember(layouts, arrays)
        return returned

    def _remember(self, layouts: Hashable, arrays: list[Array]) -> None:
        checked, sizes = self.checker(arrays[: len(self.checker.inputs)], self.parameters)
        as_given = all(x is given and x.flags.c_contiguous for x, given in zip(checked, arrays, strict=True))
        if as_given and not any(argument.elements for argument in self.signature.arguments):
            if len(self._shortcuts) >= MAX_SHORTCUTS:
                self._shortcuts.clear()
            with suppress(NeedsInterpreter):
                self._shortcuts[layouts] = self._native.at_sizes(sizes)

    @entry_point
    def profile(self, /, *args: object, seed: int | None = None, **named: object) -> "Profile":
        """The time and the memory of each kernel, in a call with these arguments. An untimed call comes first."""
        from ..native.runtime.profile import Stopwatch

        self(*args, seed=seed, **named)
        arrays, sizes = self.checker(self.checker.in_order(args, named), self.parameters)
        stopwatch = Stopwatch()
        with suppress(NeedsInterpreter):
            self._native([*arrays, _as_word(chosen_seed(seed))], sizes, stopwatch)
        return stopwatch.profile()

    def _run_alike(self, module: ModuleOp) -> Program:
        return CompiledProgram(Program(module), self._threads, self._layouts)

    def run(self, arrays: Sequence[Array], sizes: dict[str, int], seed: int) -> Sequence[Array]:
        try:
            return self._native([*arrays, _as_word(seed)], sizes)
        except NeedsInterpreter:
            self._fallbacks += 1
        return super().run(arrays, sizes, seed)  # which fails too, and says where and why


@no_garbage_collection()
@entry_point
def compile_halves(forward: Program, backward: Program, threads: int | None) -> tuple[CompiledProgram, CompiledProgram]:
    """Compile the halves of a `split` together, so that the saved values stay as they lie in memory."""
    from ..native.graph.build import Layouts

    first = CompiledProgram(forward, threads, Layouts(saves_in_any_order=True))
    results = first._compilation.block.results
    orders = tuple(results[position].order for position in first.signature.saved)
    return first, CompiledProgram(backward, threads, Layouts(arguments=orders))


@lru_cache(maxsize=1)
def _as_word(seed: int) -> Array:
    return np.array(seed % 2**64, np.uint64)


@overload
def compile(
    program: Program,
    *,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: Literal["native"] = "native",
) -> CompiledProgram: ...
@overload
def compile(
    program: Program,
    *,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: str,
    devices: object = None,
) -> Program: ...
@no_garbage_collection()
@entry_point
def compile(
    program: Program,
    *,
    threads: int | None = None,
    precision: Precision = "float32",
    backend: str = "native",
    devices: object = None,
) -> Program:
    """The program as native code for this CPU, or on another system's devices. It is decomposed first, as needed.

    `backend` is "native", "jax", "onnxruntime" or "paddle", and `devices` names devices as that system does.
    `threads` is how many a large kernel uses: by default `OMP_NUM_THREADS`, or else one for each core that we may use.
    With the `precision` "bfloat16", products and convolutions round their operands to it, and sum in float32.
    """
    need(isinstance(program, Program), f"compile takes a Program, not {type(program).__name__}")
    need(threads is None or (type(threads) is int and threads > 0), "threads must be a positive integer")
    need_precision(precision)
    names = ["native", *BACKENDS]
    need(backend in names, f"there is no back end {backend!r:.40}; {suggest(backend, names)}")
    if backend != "native":
        return EngineProgram(program, backend, devices, threads, precision)
    need(devices is None, 'native code runs on this CPU; devices go with a back end such as "jax"')
    if precision != "float32":
        program = decompose(program, precision=precision).with_weights(program.weights)
    return CompiledProgram(program, threads)
