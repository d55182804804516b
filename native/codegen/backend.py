"""LLVM's own work: from IR text to an object file.

llvmlite lets one thread into LLVM at a time, so modules are compiled side by side in processes that run this file. It
imports nothing of ours, which lets them start quickly.
"""

import sys
from collections.abc import Iterable

from llvmlite import binding

MODULE_END = "\0"


def target_machine(name: str, features: str) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(name, features, opt=2, jit=True)


def optimised(sources: Iterable[str], machine: binding.TargetMachine) -> binding.ModuleRef:
    module = binding.parse_assembly("")
    for source in sources:
        module.link_in(binding.parse_assembly(source))
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)  # level 2 takes longer, for the same speed
    # The loops are already vectors, and as unrolled as pays.
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = options.loop_interleaving = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


if __name__ == "__main__":
    host = target_machine(*sys.argv[1:])
    sys.stdout.buffer.write(host.emit_object(optimised(sys.stdin.read().split(MODULE_END), host)))
