"""`run` and `kernels`."""

from pathlib import Path
from typing import Unpack

import click
import numpy as np

from ...dialects.core.dtypes import Array, describe
from ...dialects.errors import error_prefix, need
from ...formats.arrays import in_call_order, read_arrays, write_arrays
from ...interp.eager import Eager
from .. import compiling
from ..program import Program, chosen_seed
from ..progress import progress_bar
from .common import ModelOptions, as_plain_text, load_model, model_options, op_counts, spare_inputs


@click.command()
@model_options
@click.argument("inputs", type=Path)
@click.option("-o", "--output", type=Path, metavar="OUT.npz", help="Save the results as out0, out1 and so on.")
@click.option("--seed", type=int, help="The seed of random ops. Default: a new one.")
@click.option("--native", is_flag=True, help="Compile it for this CPU, and run that.")
@click.option("--threads", type=int, help="For --native. Default: OMP_NUM_THREADS, or else one for each core.")
def run(
    model: str,
    inputs: Path,
    output: Path | None,
    seed: int | None,
    native: bool,
    threads: int | None,
    **options: Unpack[ModelOptions],
) -> None:
    """Run a program on the arrays in an .npz file, which go by name or by position."""
    need(native or threads is None, "--threads applies to --native")
    spare_inputs(output, inputs)
    program = load_model(model, **options)
    arrays = _arguments(program, inputs)
    with error_prefix(model), progress_bar("run", op_counts(program).total(), "op") as bar:
        if native:
            fast = compiling.compile(program, threads=threads)
            results = fast(*arrays[: len(fast.input_names)], seed=seed)
            if not isinstance(results, tuple):
                results = [results]
        else:
            results = program.executable(arrays, Eager(chosen_seed(seed)), lambda *_: bar.update())
    if output:
        write_arrays(output, {f"out{index}": result for index, result in enumerate(results)})
    for index, result in enumerate(results):
        if output:
            values = ""
        else:
            values = f"\n{np.array2string(result, threshold=50, edgeitems=2)}"
        click.echo(f"out{index}: {describe(result.shape, result.dtype)}{values}")


@click.command()
@model_options
@click.option("--llvm", is_flag=True, help="Print their LLVM IR.")
@click.option("--profile", type=Path, metavar="INPUTS.npz", help="Print their time and memory on these arrays.")
@click.option("--threads", type=int, help="For --profile. Default: OMP_NUM_THREADS, or else one for each core.")
def kernels(model: str, llvm: bool, profile: Path | None, threads: int | None, **options: Unpack[ModelOptions]) -> None:
    """Show the fused kernels that `run --native` makes of a program."""
    need(not (llvm and profile), "give --llvm or --profile, not both")
    need(profile or threads is None, "--threads applies to --profile")
    program = load_model(model, **options)
    arrays = _arguments(program, profile) if profile else []
    with error_prefix(model):
        fast = compiling.compile(program, threads=threads)
        if llvm:
            return click.echo(fast.llvm_ir)
        if profile:
            text = str(fast.profile(*arrays[: len(fast.input_names)]))
        else:
            text = fast.kernels
    click.echo(as_plain_text(text.split("\n")))


def _arguments(program: Program, inputs: Path) -> list[Array]:
    """The arrays of a file, and then the weights."""
    program.need_weights()
    named = read_arrays(inputs)
    with error_prefix(inputs):
        return program.checker(in_call_order(named, program.signature.inputs), program.parameters)[0]
