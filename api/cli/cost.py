"""`cost`."""

import json
from typing import Unpack

import click

from ...dialects.errors import error_prefix
from .common import ModelOptions, as_plain_text, load_model, model_options


@click.command()
@model_options
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON, with the plan of the buffers.")
def cost(model: str, as_json: bool, **options: Unpack[ModelOptions]) -> None:
    """Count a program's arithmetic and memory. Give each dim a size or a bound, as in --dim batch=4."""
    program = load_model(model, **options)
    with error_prefix(model):
        report = program.cost()
    if as_json:
        click.echo(json.dumps(report.to_json()))
    else:
        click.echo(as_plain_text(str(report).split("\n")))
