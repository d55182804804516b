"""`prove`."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Unpack

import click

from ...dialects.errors import need, within
from .. import proving
from ..loading import load
from .common import DIFFERENCE, ModelOptions, as_plain_text, load_model, model_options, wrt_option

EXIT_STATUS = {"proved": 0, "refuted": DIFFERENCE, "unknown": 3}


@click.command()
@model_options
@click.option("--against", metavar="OTHER", help="Prove that MODEL equals this program, which has the same signature.")
@wrt_option
@click.option(
    "-o", "--output", type=Path, metavar="OUT.npz", help="Where to save a counterexample. Default: a temporary file."
)
@click.option("--timeout", default=float(proving.DEFAULT_TIMEOUT), show_default=True, help="The seconds to try for.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def prove(
    model: str,
    against: str | None,
    wrt: list[str],
    output: Path | None,
    timeout: float,
    as_json: bool,
    **options: Unpack[ModelOptions],
) -> None:
    """Prove that a gradient is right at every size."""
    need(not output or output.suffix.lower() == ".npz", f"{output}: the name must end in .npz")
    program = load_model(model, **options)
    other = load(against, training=options["training"]) if against else None
    with within(f"{model} against {against}" if against else model):
        proof = proving.prove(program, other, wrt or None, timeout=timeout)
    saved = None
    if proof.counterexample:
        saved = output or Path(tempfile.mkdtemp(prefix="xdsl-paddle-")) / "counterexample.npz"
        proof.counterexample.save(saved)
    if as_json:
        click.echo(json.dumps(proof.to_json() | {"saved": saved and str(saved)}))
    else:
        last = [f"saved the inputs, for `xdsl-paddle run`, in {saved}"] if saved else []
        click.echo(as_plain_text([*str(proof).split("\n"), *last]))
    sys.exit(EXIT_STATUS[proof.status])
