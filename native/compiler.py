"""A function of primitives to native code, once for every size."""

import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from xdsl.dialects.func import FuncOp

from ..dialects.shapes.facts import Requirement
from .cache import cached
from .codegen.function import ENTRY
from .codegen.jit import MachineCode, object_code, optimised_text
from .codegen.writer import KernelWriter
from .cpu import Cpu
from .cpu.system import usable_cores
from .graph.build import lower
from .graph.nodes import Block, Interpreted, Tiled
from .kernels.choice import routines
from .kernels.launch import Routine
from .runtime.control import SHARED_LOOP
from .runtime.function import NativeFunction
from .runtime.plan import DRIVER
from .runtime.threads import MAX_THREADS
from .schedule.stages import fused_kernels, schedule


class Compilation(NamedTuple):
    """Plain data, which the cache can hold."""

    block: Block
    requirements: dict[Requirement, str]  # all that the code relies on, whatever the function's attributes say
    cpu: Cpu
    code: bytes  # of its fused kernels

    @staticmethod
    def of(func: FuncOp, cpu: Cpu) -> "Compilation":
        block, facts = lower(func, cpu)
        schedule(block, cpu)
        return Compilation(block, facts.requirements, cpu, object_code(_named_sources(block, cpu), cpu))

    @property
    def llvm_ir(self) -> str:
        return optimised_text(_named_sources(self.block, self.cpu), self.cpu)

    @property
    def numpy_ops(self) -> list[str]:
        return sorted({stage.template.op.name for stage in self.block.walk() if isinstance(stage, Interpreted)})


def _named_sources(block: Block, cpu: Cpu) -> Iterator[str]:
    """Name each fused kernel, and return their sources. Kernels with the same code, as in equal layers, share one."""
    names: dict[str, str] = {}
    for kernel in fused_kernels(block):
        source = KernelWriter(kernel, cpu).source()
        kernel.name = names.setdefault(source, f"{ENTRY}{len(names)}")
    return (source.replace(f'@"{ENTRY}"', f'@"{name}"') for source, name in names.items())


@cache
def _shared_code(routine: Routine, cpu: Cpu) -> MachineCode:
    write, options = routine
    code = cached(lambda: repr((write.__name__, options, cpu)), lambda: object_code([write(cpu, *options)], cpu))
    return MachineCode(code, cpu)


class Executable(NativeFunction):
    """A compilation, loaded into this process."""

    def __init__(self, compilation: Compilation, threads: int | None):
        block, _, cpu, code = compilation
        self._code = MachineCode(code, cpu)
        stages = list(block.walk())
        shared = {DRIVER, *(routine for stage in stages for routine in routines(stage, cpu))}
        if any(isinstance(stage, Tiled) for stage in stages):
            shared.add(SHARED_LOOP)
        addresses: dict[str | Routine, int] = {each: _shared_code(each, cpu).address(ENTRY) for each in shared}
        addresses |= {kernel.name: self._code.address(kernel.name) for kernel in fused_kernels(block)}
        super().__init__(block, cpu, min(threads or default_threads(), MAX_THREADS), addresses)


def default_threads() -> int:
    """`OMP_NUM_THREADS`, which may list a count for each level of nesting, or else the cores that we may use."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return usable_cores()
