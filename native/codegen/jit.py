"""LLVM IR to machine code for this CPU."""

import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence

from llvmlite import binding

from ..cpu import Cpu
from . import backend

LARGE = 150_000  # characters of IR, which take LLVM a few times as long as a process takes to start
_LOCK = threading.Lock()  # LLVM's global context is not safe to share between threads


def _machine(cpu: Cpu) -> binding.TargetMachine:
    return backend.target_machine(cpu.name, cpu.features)


def optimised_text(sources: Iterable[str], cpu: Cpu) -> str:
    with _LOCK:
        return str(backend.optimised(sources, _machine(cpu)))


def object_code(sources: Sequence[str], cpu: Cpu) -> bytes:
    """An object file. If another thread is in LLVM, a large one is made by a process of its own."""
    if _LOCK.locked() and sum(map(len, sources)) >= LARGE and sys.executable:
        command = [sys.executable, "-P", backend.__file__, cpu.name, cpu.features]
        done = subprocess.run(command, input=backend.MODULE_END.join(sources).encode(), capture_output=True)
        if done.returncode == 0:  # otherwise it is done here, where any error shows
            return done.stdout
    with _LOCK:
        machine = _machine(cpu)
        return machine.emit_object(backend.optimised(sources, machine))


class MachineCode:
    """The functions of some object files, which can be called for as long as this object lives."""

    def __init__(self, files: Iterable[bytes], cpu: Cpu):
        with _LOCK:
            self._engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(cpu))
            for file in files:
                self._engine.add_object_file(binding.ObjectFileRef.from_data(file))
            self._engine.finalize_object()

    def address(self, name: str) -> int:
        with _LOCK:
            return self._engine.get_function_address(name)
