"""`grad`."""

from typing import Unpack

import click

from ...dialects.errors import within
from ...dialects.ir.signature import main_function
from ..explain import explain_reductions
from ..progress import progress_bar
from ..saving import save
from ..transforms import decompose, vjp
from .common import (
    ModelOptions,
    as_plain_text,
    keep_option,
    load_model,
    model_options,
    op_counts,
    spare_inputs,
    wrt_option,
)


@click.command()
@model_options
@click.option("-o", "--output", metavar="OUT", help="Where to write the program. Default: print it.")
@wrt_option
@keep_option
@click.option("--assume-no-broadcast", is_flag=True, help="Take it that dynamic dims never broadcast; runs check it.")
@click.option("--explain", is_flag=True, help="Say why each reduce_as stayed, and which names would remove it.")
def grad(
    model: str,
    output: str | None,
    wrt: list[str],
    keep: list[str],
    assume_no_broadcast: bool,
    explain: bool,
    **options: Unpack[ModelOptions],
) -> None:
    """Differentiate and decompose a model."""
    spare_inputs(output, model)
    with progress_bar("load, differentiate, decompose", 3, "step") as bar:
        program = load_model(model, **options)
        bar.update()
        with within(model):
            both = vjp(program, wrt or None)
            bar.update()
            low = decompose(both, keep, assume_no_broadcast=assume_no_broadcast)
    if output:
        save(low, output)
    else:
        click.echo(str(low))
    before, middle, after = map(op_counts, (program, both, low))
    lines = [
        f"{model}: {before.total()} ops, {middle.total()} with grad ops, {after.total()} after decomposition",
        f"takes      {', '.join(map(str, low._signature.inputs))}",
        f"gradients  {', '.join(low._signature.gradients.values())}",
        f"uses       {', '.join(f'{name} ({count})' for name, count in after.most_common())}",
        *([f"wrote      {output}"] if output else []),
        *(explain_reductions(main_function(low.module)) if explain else []),
    ]
    click.echo(as_plain_text(lines), err=not output)
