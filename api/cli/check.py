"""`check`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Unpack

import click

from ...dialects.errors import need, within
from .. import checking
from ..loading import load
from .common import (
    DIFFERENCE,
    ModelOptions,
    as_plain_text,
    keep_option,
    load_model,
    model_options,
    target_option,
    users_ops,
    wrt_option,
)


@click.command()
@model_options
@click.option("--against", metavar="OTHER", help="Compare MODEL with this program, which has the same signature.")
@wrt_option
@keep_option
@target_option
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
    target: str | None,
    output: Path | None,
    budget: int,
    seed: int,
    as_json: bool,
    **options: Unpack[ModelOptions],
) -> None:
    """Search for shapes and values at which a decomposition is wrong."""
    need(not output or output.suffix.lower() == ".npz", f"{output}: the name must end in .npz")
    program = load_model(model, **options)
    other = load(against, training=options["training"], ops=users_ops(options["ops"])) if against else None
    for each in (program, other or program):
        each._need_weights()
    with within(f"{model} against {against}" if against else model):
        report = checking.check(program, other, wrt=wrt or None, keep=keep, target=target, budget=budget, seed=seed)
    if report.counterexample:
        output = output or Path(tempfile.mkdtemp(prefix="xdsl-paddle-")) / "counterexample.npz"
        report.counterexample.save(output)
    if as_json:
        click.echo(json.dumps(report.to_json() | {"saved": None if report.ok else str(output)}))
    else:
        saved = [] if report.ok else [f"saved the inputs, for `xdsl-paddle run`, in {output}"]
        click.echo(as_plain_text([*str(report).split("\n"), *saved]))
    sys.exit(0 if report.ok else DIFFERENCE)
