"""Compile the gradient of each recorded case once with IREE, and compare it at each recorded shape."""

import argparse
import re
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from iree import compiler, runtime
from recorded import Case, parse_cases, run_cases

import xdsl_paddle as pdx
from xdsl_paddle.api.saving import legal_module
from xdsl_paddle.dialects.core.dtypes import read_type
from xdsl_paddle.dialects.ir.signature import Signature, main_function
from xdsl_paddle.formats.linalg.format import LINALG
from xdsl_paddle.formats.linalg.module import convert_to_linalg
from xdsl_paddle.lowering.transforms.seeds import draws_numbers

# docs/mlir.md explains the flags.
EXACT = ["--iree-input-demote-f64-to-f32=false"]
LOOPS = ["--iree-preprocessing-pass-pipeline=builtin.module(util.func(iree-top-level-scf-to-cfg))"]
LOCAL = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
CPU = [*EXACT, *LOCAL, "--iree-llvmcpu-target-cpu=host", "--iree-llvmcpu-link-embedded=false"]
CUDA = [
    *EXACT,
    "--iree-hal-target-device=cuda",
    "--iree-cuda-target=sm_80",
    "--iree-codegen-llvmgpu-use-reduction-vector-distribution=false",
]
KNOWN_ON_CPU = {
    f"control_flow/{name}": "IREE reads past a buffer in a loop whose carried tensor changes its size"
    for name in ("for_zero_trips", "greedy_kv_cache")
}
KNOWN_ON_CUDA: dict[str, str] = {}


class CompileError(Exception):
    """`iree-compile` refused the program, or crashed."""


def compile_program(program: pdx.Program, flags: Sequence[str]) -> bytes:
    module = legal_module(program, LINALG).clone()
    if any(op.regions for op in main_function(module).body.ops):
        flags = [*flags, *LOOPS]
    convert_to_linalg(module)
    try:
        return compiler.compile_str(str(module), extra_args=flags)
    except compiler.CompilerToolError as error:
        raise CompileError(next(iter(re.findall(r"error: (.*)", str(error))), str(error))) from None


def on_cpu(program: pdx.Program, flags: Sequence[str] = CPU) -> Callable[..., list[np.ndarray]]:
    """The program, compiled once, as a function from its inputs to the list of its results."""
    context = runtime.SystemContext(config=runtime.Config("local-sync"))
    context.add_vm_module(runtime.VmModule.copy_buffer(context.instance, compile_program(program, flags)))
    func = main_function(program.module)
    weights = [program.parameters[weight.name] for weight in Signature.read(func).weights]
    draws = draws_numbers(func)
    dtypes = [read_type(kind)[1] for kind in func.function_type.outputs]

    def call(*inputs: np.ndarray, seed: int = 0) -> list[np.ndarray]:
        seeds = [np.array(seed)] if draws else []
        results: Any = context.modules.module.main(*inputs, *seeds, *weights)
        results = results if isinstance(results, tuple) else [results]
        return [np.array(result.to_host()).view(dtype) for result, dtype in zip(results, dtypes, strict=True)]

    return call


def check_on_cpu(case: Case) -> None:
    compiled = on_cpu(case.gradient)
    for run in case.runs:
        case.compare(run, compiled(*run.arguments))


def check_on_cuda(case: Case) -> None:
    compile_program(case.gradient, CUDA)


def isolated(check: Callable[[Case], None], case: Case) -> None:
    """A crash inside IREE fails one case."""
    with ProcessPoolExecutor(1) as process:
        process.submit(check, case).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="compile for CUDA, and run nothing")
    cases, options = parse_cases(parser)
    if options.cuda:
        return run_cases("IREE, compiling for CUDA", cases, partial(isolated, check_on_cuda), KNOWN_ON_CUDA)
    return run_cases("IREE", cases, partial(isolated, check_on_cpu), KNOWN_ON_CPU)


if __name__ == "__main__":
    sys.exit(main())
