"""`run` and `kernels`."""

from pathlib import Path
from typing import Unpack

import click
import numpy as np

from ...dialects.core.dtypes import describe
from ...dialects.errors import need, within
from ...formats.arrays import in_call_order, read_arrays, write_arrays
from ...interp.eager import Eager
from .. import compiling
from ..progress import progress_bar
from .common import ModelOptions, as_plain_text, load_model, model_options, op_counts, spare_inputs


@click.command()
@model_options
@click.argument("inputs", type=Path)
@click.option("-o", "--output", type=Path, metavar="OUT.npz", help="Save the results as out0, out1 and so on.")
@click.option("--seed", default=0, help="The seed of random ops.")
@click.option("--native", is_flag=True, help="Compile it for this CPU, and run that.")
@click.option("--threads", type=int, help="For --native. Default: OMP_NUM_THREADS, or else one for each core.")
def run(
    model: str,
    inputs: Path,
    output: Path | None,
    seed: int,
    native: bool,
    threads: int | None,
    **options: Unpack[ModelOptions],
) -> None:
    """Run a program on the arrays in an .npz file, which go by name or by position."""
    need(native or threads is None, "--threads applies to --native")
    spare_inputs(output, inputs)
    program = load_model(model, **options)
    program._need_weights()
    named = read_arrays(inputs)
    with within(inputs):
        arrays, _ = program._checker(in_call_order(named, program._signature.inputs), program.parameters)
    with within(model), progress_bar("run", op_counts(program).total(), "op") as bar:
        if native:
            fast = compiling.compile(program, threads=threads)
            results = fast(*arrays[: len(fast.input_names)], seed=seed)
            results = results if isinstance(results, tuple) else [results]
        else:
            results = program._executable(arrays, Eager(seed), lambda *_: bar.update())
    if output:
        write_arrays(output, {f"out{index}": result for index, result in enumerate(results)})
    for index, result in enumerate(results):
        values = "" if output else f"\n{np.array2string(result, threshold=50, edgeitems=2)}"
        click.echo(f"out{index}: {describe(result.shape, result.dtype)}{values}")


@click.command()
@model_options
@click.option("--llvm", is_flag=True, help="Print their LLVM IR.")
def kernels(model: str, llvm: bool, **options: Unpack[ModelOptions]) -> None:
    """Show the fused kernels that `run --native` makes of a program."""
    program = load_model(model, **options)
    with within(model):
        fast = compiling.compile(program)
    click.echo(fast.llvm_ir if llvm else as_plain_text(fast.kernels.split("\n")))
