"""`prove`."""

import sys
from pathlib import Path
from typing import Unpack

import click

from ...dialects.errors import error_prefix
from .. import proving
from .common import (
    DIFFERENCE,
    ModelOptions,
    counterexample_option,
    load_model,
    load_other,
    model_options,
    need_npz,
    print_verdict,
    wrt_option,
)

EXIT_STATUS = {"proved": 0, "refuted": DIFFERENCE, "unknown": 3}


@click.command()
@model_options
@click.option("--against", metavar="OTHER", help="Prove that MODEL equals this program, which has the same signature.")
@wrt_option
@counterexample_option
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
    need_npz(output)
    program = load_model(model, **options)
    other = load_other(against, options)
    with error_prefix(f"{model} against {against}" if against else model):
        proof = proving.prove(program, other, wrt or None, timeout=timeout)
    print_verdict(proof, output, as_json=as_json)
    sys.exit(EXIT_STATUS[proof.status])
