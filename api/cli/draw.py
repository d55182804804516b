"""`draw`."""

from typing import Unpack

import click

from ...dialects.errors import error_prefix, need
from .. import drawing
from ..transforms import decompose, vjp
from .common import ModelOptions, keep_option, load_model, model_options, wrt_option


@click.command()
@model_options
@click.option("-o", "--output", metavar="OUT", required=True, help="A .dot file, or with Graphviz a .svg or .png.")
@click.option("--grad", "differentiate", is_flag=True, help="Draw its gradient, with grad ops.")
@click.option("--decompose", "lower", is_flag=True, help="Draw primitives, grouped under the ops they came from.")
@wrt_option
@keep_option
def draw(
    model: str,
    output: str,
    differentiate: bool,
    lower: bool,
    wrt: list[str],
    keep: list[str],
    **options: Unpack[ModelOptions],
) -> None:
    """Draw a program, with symbolic shapes on its edges."""
    need(differentiate or not wrt, "--wrt applies to --grad")
    need(lower or not keep, "--keep applies to --decompose")
    program = load_model(model, **options)
    with error_prefix(model):
        if differentiate:
            program = vjp(program, wrt or None)
        if lower:
            program = decompose(program, keep)
    drawing.draw(program, output)
