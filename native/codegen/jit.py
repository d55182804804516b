"""LLVM IR to machine code for this CPU."""

import threading
from collections.abc import Iterable

from llvmlite import binding

from ..cpu import Cpu

_LOCK = threading.Lock()  # LLVM's global context is not safe to share between threads


class MachineCode:
    """The functions of some modules, which can be called for as long as this object lives."""

    def __init__(self, sources: Iterable[str], cpu: Cpu):
        with _LOCK:
            machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
                cpu.name, cpu.features, opt=2, jit=True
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
