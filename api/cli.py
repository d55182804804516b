"""The `xdsl-paddle` command."""

import io
import json
import os
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..dialects.core.dtypes import describe
from ..dialects.errors import Error, need, plain, within
from ..dialects.ir.signature import main_function
from ..formats.arrays import in_call_order, read_arrays, write_arrays
from ..formats.paddle.importer import loadable
from ..interp.eager import Eager
from . import checking, compiling, drawing
from .explain import explain_reductions
from .loading import load
from .paths import program_file
from .program import Program
from .progress import progress_bar
from .saving import save
from .transforms import decompose, vjp

BAD_INPUT, DIFFERENCE = 2, 1
LONGEST_LINE = 2000


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack the letters of a name
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
                return super().invoke(ctx)
        except (Error, MemoryError) as error:
            click.echo(f"error: {plain(str(error) or 'out of memory', LONGEST_LINE)}", err=True)
            ctx.exit(BAD_INPUT)


def _plain(lines: Sequence[str]) -> str:
    """Names come from files, and must not steer the terminal."""
    return "\n".join(plain(line, LONGEST_LINE) for line in lines)


def _spare_inputs(output: Path | str | None, *inputs: Path | str | None) -> None:
    if output and os.path.exists(output):
        for file in (program_file(each) for each in inputs if each):
            need(not os.path.samefile(output, file), f"{output}: it is an input, so choose another name for the output")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xdsl-paddle")
def main() -> None:
    """Paddle programs in, gradients made of a few primitive ops out.

    MODEL is a .json that paddle.jit.save wrote, its folder or prefix, a .mlir file, or Paddle's printed form.
    The exit status is 0 if all is well, 1 if check found a difference, and 2 on bad input.
    """


def _model_options(command: Callable[..., None]) -> Any:
    for option in (
        click.option("--training", is_flag=True, help="Put dropout and batch norm in training mode."),
        click.option("--weights", metavar="FILE", help="The .pdiparams file, if it is not beside the model."),
        click.option("--dim", multiple=True, metavar="INPUT=DIMS", help="Name or fix dims, as in x0=batch,?,16."),
        click.argument("model"),
    ):
        command = option(command)
    return command


def _list_option(name: str, help: str) -> Any:
    def split(_: object, __: object, values: Sequence[str]) -> list[str]:
        return [part.strip() for value in values for part in value.split(",")]

    return click.option(name, multiple=True, metavar="NAMES", help=help, callback=split)


_wrt_option = _list_option("--wrt", "The inputs and parameters to differentiate for. Default: all.")
_keep_option = _list_option("--keep", "Ops to leave whole, with their grad ops.")


def _load(model: str, dim: Sequence[str], weights: str | None, training: bool) -> Program:
    dims: dict[str, list[str]] = {}
    for text in dim:
        name, equals, listing = text.rpartition("=")
        need(equals and name not in dims, f"--dim {text}: write each input once, as in --dim x0=batch,?,16")
        dims[name] = [
            "?" if part.strip() in ("", "-1", "None") else part.strip() for part in listing.strip("[]").split(",")
        ]
    return load(model, dims, weights=weights, training=training)


def _op_counts(program: Program) -> Counter[str]:
    return Counter(op.name.removeprefix("pd.") for op in main_function(program.module).body.ops if op.results)


@main.command()
@_model_options
@click.option("-o", "--output", metavar="OUT", help="Where to write the program. Default: print it.")
@_wrt_option
@_keep_option
@click.option("--assume-no-broadcast", is_flag=True, help="Take it that dynamic dims never broadcast; runs check it.")
@click.option("--explain", is_flag=True, help="Say why each reduce_as stayed, and which names would remove it.")
def grad(
    model: str,
    output: str | None,
    wrt: list[str],
    keep: list[str],
    assume_no_broadcast: bool,
    explain: bool,
    **options: Any,
) -> None:
    """Differentiate and decompose a model."""
    _spare_inputs(output, model)
    with progress_bar("load, differentiate, decompose", 3, "step") as bar:
        program = _load(model, **options)
        bar.update()
        with within(model):
            both = vjp(program, wrt or None)
            bar.update()
            low = decompose(both, keep, assume_no_broadcast=assume_no_broadcast)
    if output:
        save(low, output)
    else:
        click.echo(str(low))
    before, middle, after = map(_op_counts, (program, both, low))
    lines = [
        f"{model}: {before.total()} ops, {middle.total()} with grad ops, {after.total()} after decomposition",
        f"takes      {', '.join(map(str, low._signature.inputs))}",
        f"gradients  {', '.join(low._signature.gradients.values())}",
        f"uses       {', '.join(f'{name} ({count})' for name, count in after.most_common())}",
        *([f"wrote      {output}"] if output else []),
        *(explain_reductions(main_function(low.module)) if explain else []),
    ]
    click.echo(_plain(lines), err=not output)


@main.command()
@_model_options
@click.argument("inputs", type=Path)
@click.option("-o", "--output", type=Path, metavar="OUT.npz", help="Save the results as out0, out1 and so on.")
@click.option("--seed", default=0, help="The seed of random ops.")
@click.option("--native", is_flag=True, help="Compile it for this CPU, and run that.")
@click.option("--threads", type=int, help="For --native. Default: OMP_NUM_THREADS, or else one for each core.")
def run(
    model: str, inputs: Path, output: Path | None, seed: int, native: bool, threads: int | None, **options: Any
) -> None:
    """Run a program on the arrays in an .npz file, which go by name or by position."""
    need(native or threads is None, "--threads applies to --native")
    _spare_inputs(output, inputs)
    program = _load(model, **options)
    program._need_weights()
    named = read_arrays(inputs)
    with within(inputs):
        arrays, _ = program._checker(in_call_order(named, program._signature.inputs), program.parameters)
    with within(model), progress_bar("run", _op_counts(program).total(), "op") as bar:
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


@main.command()
@_model_options
@click.option("--llvm", is_flag=True, help="Print their LLVM IR.")
def kernels(model: str, llvm: bool, **options: Any) -> None:
    """Show the fused kernels that `run --native` makes of a program."""
    program = _load(model, **options)
    with within(model):
        fast = compiling.compile(program)
    click.echo(fast.llvm_ir if llvm else _plain(fast.kernels.split("\n")))


@main.command()
@_model_options
@click.option("--against", metavar="OTHER", help="Compare MODEL with this program, which has the same signature.")
@_wrt_option
@_keep_option
@click.option(
    "-o", "--output", type=Path, metavar="OUT.npz", help="Where to save a counterexample. Default: a temporary file."
)
@click.option("--budget", default=checking.DEFAULT_BUDGET, show_default=True, help="The most classes of shapes to run.")
@click.option("--seed", default=0, help="The seed of the values and of the sample of shapes.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def check(
    model: str,
    against: str | None,
    wrt: list[str],
    keep: list[str],
    output: Path | None,
    budget: int,
    seed: int,
    as_json: bool,
    **options: Any,
) -> None:
    """Search for shapes and values at which a decomposition is wrong."""
    need(not output or output.suffix.lower() == ".npz", f"{output}: the name must end in .npz")
    program = _load(model, **options)
    other = load(against, training=options["training"]) if against else None
    for each in (program, other or program):
        each._need_weights()
    with within(f"{model} against {against}" if against else model):
        report = checking.check(program, other, wrt=wrt or None, keep=keep, budget=budget, seed=seed)
    if report.counterexample:
        output = output or Path(tempfile.mkdtemp(prefix="xdsl-paddle-")) / "counterexample.npz"
        report.counterexample.save(output)
    if as_json:
        click.echo(json.dumps(report.to_json() | {"saved": None if report.ok else str(output)}))
    else:
        saved = [] if report.ok else [f"saved the inputs, for `xdsl-paddle run`, in {output}"]
        click.echo(_plain([*str(report).split("\n"), *saved]))
    sys.exit(0 if report.ok else DIFFERENCE)


@main.command()
@_model_options
@click.option("-o", "--output", metavar="OUT", required=True, help="A .dot file, or with Graphviz a .svg or .png.")
@click.option("--grad", "differentiate", is_flag=True, help="Draw its gradient, with grad ops.")
@click.option("--decompose", "lower", is_flag=True, help="Draw primitives, grouped under the ops they came from.")
@_wrt_option
@_keep_option
def draw(
    model: str, output: str, differentiate: bool, lower: bool, wrt: list[str], keep: list[str], **options: Any
) -> None:
    """Draw a program, with symbolic shapes on its edges."""
    need(differentiate or not wrt, "--wrt applies to --grad")
    need(lower or not keep, "--keep applies to --decompose")
    program = _load(model, **options)
    with within(model):
        program = vjp(program, wrt or None) if differentiate else program
        program = decompose(program, keep) if lower else program
    drawing.draw(program, output)


@main.command()
@click.option("--json", "as_json", is_flag=True, help="A list of objects: name, primitive, differentiable.")
def ops(as_json: bool) -> None:
    """List the Paddle ops that load."""
    rows = [
        {
            "name": name,
            "primitive": bool(op and op.primitive),
            # A grad op is differentiated through its rule.
            "differentiable": name.endswith("_grad") or op is None or op.differentiable,
        }
        for name, op in sorted(loadable().items())
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=1))
        return
    for row in rows:
        notes = ["primitive"] * row["primitive"] + ["no gradient"] * (not row["differentiable"])
        click.echo(f"{row['name']:44}{', '.join(notes)}".rstrip())
