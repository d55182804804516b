"""`compile`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..dialects.core.dtypes import Array
from ..dialects.core.user_code import ours
from ..dialects.errors import Error, need
from ..dialects.ir.analysis import Analysis
from ..dialects.ir.signature import main_function, need_only_pd_ops
from ..interp.arguments import ArgumentChecker
from ..lowering.decompose import is_legal
from ..native.target import NATIVE
from .program import Program
from .transforms import decompose, no_garbage_collection


class CompiledProgram(Program):
    """Made by `compile`, and called like the program that it came from, whose `parameters` it shares."""

    def __init__(self, program: Program, threads: int | None):
        from ..native import cpu  # LLVM is slow to import
        from ..native.kernels import threads as threading
        from ..native.runtime import function as runtime  # LLVM is slow to import

        super().__init__((program if is_legal(program.module, NATIVE) else decompose(program)).module)
        self._weights, self._threads = program._weights, threads
        need_only_pd_ops(func := main_function(self.module), "compiled")
        analysis = Analysis(func)
        self._native = runtime.NativeFunction(analysis, cpu.host(), threads or threading.default_count())
        # The code relies on all that its own analysis found, whatever the function's attributes say.
        requirements = self._signature.requirements | analysis.facts.requirements
        self._checker = ArgumentChecker(replace(self._signature, requirements=requirements))

    def __reduce__(self) -> tuple[Callable[..., Program], tuple[object, ...]]:
        """It is compiled again where it is unpickled, since that CPU may be another."""
        return CompiledProgram, (Program(self.module)._with_weights(self._weights), self._threads)

    @property
    def kernels(self) -> str:
        """A listing of the fused kernels, matrix products and NumPy calls, in the order in which they run."""
        from ..native.runtime.listing import listing

        return listing(self._native.schedule, (argument.name for argument in self._signature.arguments))

    @property
    def llvm_ir(self) -> str:
        """The code of the kernels, under the names that `kernels` gives them."""
        return str(self._native.code)

    @property
    def numpy_ops(self) -> list[str]:
        """The names of the primitives that call their NumPy kernel somewhere in this program."""
        return self._native.numpy_ops

    def _run(self, arrays: Sequence[Array], sizes: dict[str, int], seed: int) -> Sequence[Array]:
        try:
            plan = self._native.plan(tuple(sizes.items()))
            if not plan.skips_indices:
                return self._native(plan, arrays, seed)
        except MemoryError as error:
            raise Error(f"out of memory: {error}") from None
        except IndexError:
            super()._run(arrays, sizes, seed)  # which fails too, and says where and why
            raise
        return super()._run(arrays, sizes, seed)


@no_garbage_collection()
@ours
def compile(program: Program, *, threads: int | None = None) -> CompiledProgram:
    """The program as native code for this CPU, for every size. What is not yet primitive is decomposed first.

    `threads` is how many a large kernel uses: by default `OMP_NUM_THREADS`, or else one for each core.
    """
    need(isinstance(program, Program), f"compile takes a Program, not {type(program).__name__}")
    need(threads is None or (type(threads) is int and threads > 0), "threads must be a positive integer")
    return CompiledProgram(program, threads)
