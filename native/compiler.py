"""A function of primitives to native code, once for every size."""

from collections.abc import Generator, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from ..dialects.core.dtypes import FLOAT32, read_type
from ..dialects.core.traits import Multiplies
from ..dialects.ir.operation import PdOperation
from ..dialects.shapes.facts import Requirement
from ..lowering.decompose.decompose import is_legal
from ..lowering.decompose.target import PRIMITIVE
from .cache import cached
from .codegen.function import ENTRY
from .codegen.jit import LARGE, MachineCode, object_code, optimised_text
from .codegen.writer import KernelWriter, code_key
from .cpu import Cpu
from .cpu.system import default_threads, usable_cores
from .graph.build import ROW_MAJOR, Layouts, lower
from .graph.nodes import Block, Chain, Interpreted, Product, Tiled
from .graph.operands import Operand
from .graph.views import View
from .kernels.choice import routines
from .kernels.launch import Routine
from .runtime.control import SHARED_LOOP
from .runtime.function import NativeFunction
from .runtime.plan import DRIVER
from .runtime.threads import MAX_THREADS
from .schedule.donation import donate
from .schedule.stages import fused_kernels, schedule


class Compilation(NamedTuple):
    """Plain data, which the cache can hold."""

    block: Block
    requirements: dict[Requirement, str]  # all that the code relies on, whatever the function's attributes say
    cpu: Cpu
    code: list[bytes]  # the object files of its fused kernels

    @staticmethod
    def of(func: FuncOp, cpu: Cpu, targets: Sequence[int] = (), layouts: Layouts = ROW_MAJOR) -> "Compilation":
        """With `targets`, the results replace the arguments at those positions."""
        block, facts = lower(func, cpu, layouts)
        schedule(block, cpu)
        if targets:
            donate(block, targets, cpu)
        # LLVM works while the next kernels are written.
        with _in_background(_routines(block, cpu), cpu), ThreadPoolExecutor(usable_cores()) as pool:
            files = [pool.submit(object_code, batch, cpu) for batch in _batches(_named_sources(block, cpu))]
            return Compilation(block, facts.requirements, cpu, [file.result() for file in files])

    @property
    def llvm_ir(self) -> str:
        return optimised_text(_named_sources(self.block, self.cpu), self.cpu)

    @property
    def numpy_ops(self) -> list[str]:
        return sorted({stage.template.op.name for stage in self.block.walk() if isinstance(stage, Interpreted)})


def _named_sources(block: Block, cpu: Cpu) -> Iterator[str]:
    """Name each fused kernel, and return their sources. Kernels with the same code, as in equal layers, share one."""
    names: dict[Hashable, str] = {}
    for kernel in fused_kernels(block):
        key = code_key(kernel)
        is_new = key not in names
        kernel.name = names.setdefault(key, f"{ENTRY}{len(names)}")
        if is_new:
            yield KernelWriter(kernel, cpu).source().replace(f'@"{ENTRY}"', f'@"{kernel.name}"')


def _batches(sources: Iterable[str]) -> Iterator[list[str]]:
    """Groups that are each worth a process."""
    batch: list[str] = []
    for source in sources:
        batch.append(source)
        if sum(map(len, batch)) >= LARGE:
            yield batch
            batch = []
    if batch:
        yield batch


def _routines(block: Block, cpu: Cpu) -> list[Routine]:
    """The shared code that a block may launch."""
    stages = list(block.walk())
    needed = [routine for stage in stages for routine in routines(stage, cpu)]
    if any(isinstance(stage, Tiled | Chain) for stage in stages):
        needed.append(SHARED_LOOP)
    return list(dict.fromkeys([*needed, DRIVER]))


_loaded: dict[tuple[Routine, Cpu], MachineCode] = {}  # for ever, since helper threads sleep in the driver's code
_loading: dict[Routine, Lock] = {}


def shared_code(routine: Routine, cpu: Cpu) -> MachineCode:
    with _loading.setdefault(routine, Lock()):
        if (routine, cpu) not in _loaded:
            write, options = routine
            key = write.__name__, options, cpu
            code = cached(lambda: repr(key), lambda: object_code([write(cpu, *options)], cpu))
            _loaded[routine, cpu] = MachineCode([code], cpu)
    return _loaded[routine, cpu]


@contextmanager
def _in_background(needed: Iterable[Routine], cpu: Cpu) -> Generator[None]:
    """With no core to spare, they are left until they are loaded."""
    with ThreadPoolExecutor(1) as pool:
        if usable_cores() > 1:
            for routine in needed:
                pool.submit(shared_code, routine, cpu)
        yield


def head_start(module: ModuleOp, cpu: Cpu) -> AbstractContextManager[None]:
    """Compile on another core the shared code that a program will need, while this one decomposes it.

    One that is primitive already has no such wait, and may hold the casts that call for other kernels.
    """
    needed = [DRIVER]
    products = (op for op in module.walk() if isinstance(op, PdOperation) and op.SCHEMA.has(Multiplies))
    if any(read_type(op.results[0].type)[1] == FLOAT32 for op in products) and not is_legal(module, PRIMITIVE):
        matrix = Operand.of(View.new((1, 1), FLOAT32))  # products of any shape share their code
        needed += routines(Product((1, 1), FLOAT32, [], matrix, matrix, matrix), cpu)
    return _in_background(needed, cpu)


class Executable(NativeFunction):
    """A compilation, loaded into this process."""

    def __init__(self, compilation: Compilation, threads: int | None):
        block, _, cpu, code = compilation
        self._code = MachineCode(code, cpu)
        addresses: dict[str | Routine, int] = {}
        for routine in _routines(block, cpu):
            addresses[routine] = shared_code(routine, cpu).address(ENTRY)
        for kernel in fused_kernels(block):
            addresses[kernel.name] = self._code.address(kernel.name)
        super().__init__(block, cpu, min(threads or default_threads(), MAX_THREADS), addresses)
