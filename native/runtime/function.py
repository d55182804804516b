"""Compiles a function of primitives once, and runs it at any sizes."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache

import numpy as np

from ...dialects.core.dtypes import Array
from ...dialects.ir.analysis import Analysis
from ..codegen.jit import MachineCode
from ..codegen.writer import NAME, KernelWriter
from ..cpu import Cpu
from ..graph.lower import Lowering
from ..graph.nodes import Interpreted, Product
from ..kernels.blas import ONE_BLAS_THREAD
from ..schedule.fusion import fuse
from ..schedule.loops import Nest
from .arena import aligned_bytes
from .launch import Kernel, KernelFunction
from .plan import Plan, Schedule

MOST_PLANS = 128


class NativeFunction:
    def __init__(self, analysis: Analysis, cpu: Cpu, threads: int):
        lowering = Lowering(analysis, cpu)
        groups = fuse(lowering.nodes, lowering.results)
        nests = {group: Nest(group, cpu) for group in groups if group.space}
        sources = {group: KernelWriter(nest, cpu).source for group, nest in nests.items()}
        # Layers repeat, and their kernels then have the same code.
        names = {source: f"{NAME}{index}" for index, source in enumerate(dict.fromkeys(sources.values()))}
        self.code = MachineCode((source.replace(f'@"{NAME}"', f'@"{name}"') for source, name in names.items()), cpu)
        kernels = {
            group: Kernel(nests[group], name := names[source], KernelFunction(self.code.address(name)))
            for group, source in sources.items()
        }
        stages: list = [kernels.get(group) or group.nodes[0] for group in groups]
        arguments = [*lowering.arguments, lowering.seed]
        self.schedule = schedule = Schedule(stages, arguments, lowering.results, lowering.computed_sizes, threads)
        self.plan = lru_cache(MOST_PLANS)(lambda sizes: Plan(schedule, dict(sizes)))
        self._blas = ONE_BLAS_THREAD if any(isinstance(stage, Product) for stage in stages) else nullcontext()
        self.numpy_ops = sorted({stage.operation.name for stage in stages if isinstance(stage, Interpreted)})
        self._arenas: list[Array] = []  # that no call is using

    def __call__(self, plan: Plan, arrays: Sequence[Array], seed: int) -> list[Array]:
        arguments = [array if array.flags.c_contiguous else array.copy() for array in arrays]
        arena = self._idle_arena(plan.arena_bytes)
        with np.errstate(all="ignore"), self._blas:
            results = plan.run(arena, [*arguments, np.array(seed % 2**64, np.uint64)], seed)
        self._arenas.append(arena)  # but not after an interrupt, which may leave a thread writing to it
        return results

    def _idle_arena(self, size: int) -> Array:
        try:
            while (arena := self._arenas.pop()).size < size:
                pass
        except IndexError:
            return aligned_bytes(size)
        return arena
