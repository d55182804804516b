"""The options and conventions that commands share."""

import json
import os
import re
import runpy
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeAlias, TypedDict, get_args

import click

from ...checker.prove.proof import Proof
from ...checker.search.report import Report
from ...dialects.errors import Error, error_prefix, need, printable
from ...dialects.ir.signature import main_function
from ...formats.files import reading
from ...formats.paths import program_file
from ...lowering.decompose.precision import Precision
from ...lowering.transforms.specialize import Bounds
from ..loading import load
from ..program import Program
from ..specializing import specialize
from ..user_ops import UserOp

# Exit statuses
DIFFERENCE = 1
BAD_INPUT = 2
MAX_LINE_LENGTH = 2000
OPS_MODULE = "users_ops"
Command: TypeAlias = Callable[..., None]


class ModelOptions(TypedDict):
    """What `model_options` passes beside `model`, for `load_model`."""

    dim: Sequence[str]
    weights: str | None
    training: bool
    ops: str | None


def as_plain_text(lines: Sequence[str]) -> str:
    """Names come from files, and must not steer the terminal."""
    return "\n".join(printable(line, MAX_LINE_LENGTH) for line in lines)


def spare_inputs(output: Path | str | None, *inputs: Path | str | None) -> None:
    if output and os.path.exists(output):
        for file in (program_file(each) for each in inputs if each):
            need(not os.path.samefile(output, file), f"{output}: it is an input, so choose another name for the output")


def model_options(command: Command, *, required: bool = True) -> Command:
    for option in (
        click.option("--training", is_flag=True, help="Put dropout and batch norm in training mode."),
        click.option("--ops", metavar="FILE", help="A Python file to run, with functions for Paddle ops that we lack."),
        click.option("--weights", metavar="FILE", help="A .pdparams, or a .pdiparams that is not beside the model."),
        click.option(
            "--dim",
            multiple=True,
            metavar="NAME=DIMS",
            help="Name or fix dims, as in x0=batch,?,16 or batch=4 or length=1..512.",
        ),
        click.argument("model", required=required),
    ):
        command = option(command)
    return command


def list_option(name: str, help: str) -> Callable[[Command], Command]:
    def split(_: object, __: object, values: Sequence[str]) -> list[str]:
        return [part.strip() for value in values for part in value.split(",")]

    return click.option(name, multiple=True, metavar="NAMES", help=help, callback=split)


precision_option = click.option(
    "--precision",
    type=click.Choice(get_args(Precision)),
    default="float32",
    help="Of the operands of products and convolutions. Default: float32.",
)
wrt_option = list_option("--wrt", "The inputs and parameters to differentiate for. Default: all.")
keep_option = list_option("--keep", "Ops to leave whole, with their grad ops.")


target_option = click.option(
    "--target", metavar="FILE", help='The ops and dtypes of your hardware: a TOML file, "minimal" or "primitives".'
)


counterexample_option = click.option(
    "-o", "--output", type=Path, metavar="OUT.npz", help="Where to save a counterexample. Default: a temporary file."
)


def need_npz(output: Path | None) -> None:
    """Before a search, so that what it finds is not lost."""
    need(not output or output.suffix.lower() == ".npz", f"{output}: the name must end in .npz")


def load_other(against: str | None, options: ModelOptions) -> Program | None:
    """The program of `--against`."""
    if not against:
        return None
    return load(against, training=options["training"], ops=users_ops(options["ops"]))


def print_verdict(verdict: Report | Proof, output: Path | None, *, as_json: bool) -> None:
    """Also saves its counterexample, if it has one."""
    saved = None
    if verdict.counterexample:
        saved = str(output or Path(tempfile.mkdtemp(prefix="xdsl-paddle-")) / "counterexample.npz")
        verdict.counterexample.save(saved)
    if as_json:
        click.echo(json.dumps(verdict.to_json() | {"saved": saved}))
        return
    lines = str(verdict).split("\n")
    if saved:
        lines.append(f"saved the inputs, for `xdsl-paddle run`, in {saved}")
    click.echo(as_plain_text(lines))


def load_model(model: str, dim: Sequence[str], weights: str | None, training: bool, ops: str | None) -> Program:
    """`--dim` gives the dims of an input, or else the size or the bounds of one dim."""
    dims: dict[str, list[str]] = {}
    for text in dim:
        name, equals, listing = text.rpartition("=")
        need(equals and name not in dims, f"--dim {text}: write each name once, as in --dim x0=batch,?,16")
        parts = [part.strip() for part in listing.strip("[]").split(",")]
        dims[name] = ["?" if part in ("", "-1", "None") else part for part in parts]
    sizes = {name: size for name, parts in dims.items() if (size := _size_or_bounds(parts)) is not None}
    read = partial(load, model, weights=weights, training=training, ops=users_ops(ops))
    if sizes:
        inputs = read().input_names
        sizes = {name: size for name, size in sizes.items() if name not in inputs}
    program = read({name: dims[name] for name in dims if name not in sizes})
    with error_prefix(model):
        if not sizes:
            return program
        return specialize(program, sizes)


def users_ops(file: str | None) -> dict[str, Callable[..., object]]:
    """The public functions and ops that a Python file defines."""
    if file is None:
        return {}
    with reading(file):
        try:
            names = runpy.run_path(file, run_name=OPS_MODULE)
        except (OSError, Error):
            raise
        except Exception as error:  # it is the user's code
            raise Error(f"{type(error).__name__}: {error}") from error
    return {
        name: value
        for name, value in names.items()
        if not name.startswith("_") and (isinstance(value, UserOp) or getattr(value, "__module__", "") == OPS_MODULE)
    }


def _size_or_bounds(parts: list[str]) -> int | Bounds | None:
    """From "4", "1..512", "..512" or "2.."."""
    if len(parts) == 1 and (match := re.fullmatch(r"([0-9]{0,20})(\.\.([0-9]{0,20}))?", parts[0])):
        low, is_range, high = match.groups()
        if is_range:
            return (int(low or 0), int(high) if high else None)
        return int(low)
    return None


def op_counts(program: Program) -> Counter[str]:
    return Counter(op.name.removeprefix("pd.") for op in main_function(program.module).body.ops if op.results)
