"""LLVM IR to machine code for this CPU."""

import threading
from collections.abc import Iterable

from llvmlite import binding

from ..cpu import Cpu

_LOCK = threading.Lock()  # LLVM's global context is not safe to share between threads


def _machine(cpu: Cpu) -> binding.TargetMachine:
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu.name, cpu.features, opt=2, jit=True)


def _optimised(sources: Iterable[str], machine: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly("")
    for source in sources:
        module.link_in(binding.parse_assembly(source))
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    # The loops are already vectors, and as unrolled as pays.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def optimised_text(sources: Iterable[str], cpu: Cpu) -> str:
    with _LOCK:
        return str(_optimised(sources, _machine(cpu)))


def object_code(sources: Iterable[str], cpu: Cpu) -> bytes:
    with _LOCK:
        machine = _machine(cpu)
        return machine.emit_object(_optimised(sources, machine))


class MachineCode:
    """The functions of an object file, which can be called for as long as this object lives."""

    def __init__(self, code: bytes, cpu: Cpu):
        with _LOCK:
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(cpu))
            self._engine.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _LOCK:
            return self._engine.get_function_address(name)
