"""Compiles a function of primitives once, and runs it at any sizes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..dialects.builder import Builder
from ..dialects.dtypes import INT64, Array
from .arena import aligned_bytes
from .codegen import NAME, KernelWriter
from .fusion import fuse
from .graph import Interpreted, Product
from .jit import MachineCode, Target
from .launch import Kernel, KernelFunction
from .loops import Nest
from .lower import Lowering
from .plan import Plan, Stage

MOST_PLANS = 128


class NativeFunction:
    def __init__(self, builder: Builder, target: Target, threads: int):
        lowering = Lowering(builder, target)
        stages: list[Stage] = []
        for group in fuse(lowering.nodes, lowering.results):
            if isinstance(call := group.nodes[0], Product | Interpreted):
                stages.append(call)
            else:
                writer = KernelWriter(nest := Nest(group, target.lanes), target)
                stages.append(Kernel(nest, writer.source, writer.scratch_per_vector))
        # Layers repeat, and their kernels then have the same code.
        sources = dict.fromkeys(stage.source for stage in stages if isinstance(stage, Kernel))
        names = {source: f"{NAME}{index}" for index, source in enumerate(sources)}
        self.code = MachineCode((text.replace(f'@"{NAME}"', f'@"{name}"') for text, name in names.items()), target)
        functions = {source: KernelFunction(self.code.address(name)) for source, name in names.items()}
        self.stages = [s._replace(function=functions[s.source]) if isinstance(s, Kernel) else s for s in stages]
        arguments, results, stages = [*lowering.arguments, lowering.seed], lowering.results, self.stages
        self.plan = lru_cache(MOST_PLANS)(lambda sizes: Plan(stages, arguments, results, dict(sizes), threads))
        self._arenas: list[Array] = []  # that no call is using

    def __call__(self, plan: Plan, arrays: Sequence[Array], seed: int) -> list[Array]:
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.size < plan.arena_bytes:
            del arena  # before its successor is made
            arena = aligned_bytes(plan.arena_bytes)
        arguments = [array if array.flags.c_contiguous else array.copy() for array in arrays]
        try:
            with np.errstate(all="ignore"):
                return plan.run(arena, [*arguments, np.array(seed % 2**64, np.uint64).view(INT64)], seed)
        finally:
            self._arenas.append(arena)
