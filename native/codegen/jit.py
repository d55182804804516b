"""LLVM IR to machine code for this CPU."""

import threading
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from llvmlite import binding

_LOCK = threading.Lock()  # LLVM's global context is not safe to share between threads


class Target(NamedTuple):
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def lanes(self) -> int:
        """How many float32 a loop takes at a time, at least."""
        return 16 if self.has("avx512f") else 8

    @property
    def registers(self) -> int:
        """How many such vectors the CPU holds."""
        return 32 if self.has("avx512f") else 16

    @property
    def has_cheap_masks(self) -> bool:
        return self.has("avx512f")

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.has("fp-armv8") or self.has("neon")


@cache
def host() -> Target:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return Target(binding.get_host_cpu_name(), features)


class MachineCode:
    """The functions of some modules, which can be called for as long as this object lives."""

    def __init__(self, sources: Iterable[str], target: Target):
        with _LOCK:
            machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
                target.cpu, target.features, opt=2, jit=True
            )
            self._module = module = binding.parse_assembly("")
            for source in sources:
                module.link_in(binding.parse_assembly(source))
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            options = binding.create_pipeline_tuning_options(speed_level=2)
            # The loops are already vectors, and as unrolled as pays.
            options.loop_vectorization = options.slp_vectorization = False
            options.loop_unrolling = options.loop_interleaving = False
            passes = binding.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
            self._engine = binding.create_mcjit_compiler(module, machine)
            self._engine.finalize_object()

    def __str__(self) -> str:
        """The LLVM IR, as optimised."""
        with _LOCK:
            return str(self._module)

    def address(self, name: str) -> int:
        return self._engine.get_function_address(name)
