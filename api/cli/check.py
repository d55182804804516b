"""`check`."""

import sys
from pathlib import Path
from typing import Unpack

import click

from ...dialects.errors import error_prefix
from .. import checking
from .common import (
    DIFFERENCE,
    ModelOptions,
    counterexample_option,
    keep_option,
    load_model,
    load_other,
    model_options,
    need_npz,
    print_verdict,
    target_option,
    wrt_option,
)


@click.command()
@model_options
@click.option("--against", metavar="OTHER", help="Compare MODEL with this program, which has the same signature.")
@wrt_option
@keep_option
@target_option
@counterexample_option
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
    need_npz(output)
    program = load_model(model, **options)
    other = load_other(against, options)
    for each in (program, other or program):
        each.need_weights()
    with error_prefix(f"{model} against {against}" if against else model):
        report = checking.check(program, other, wrt=wrt or None, keep=keep, target=target, budget=budget, seed=seed)
    print_verdict(report, output, as_json=as_json)
    sys.exit(0 if report.ok else DIFFERENCE)
