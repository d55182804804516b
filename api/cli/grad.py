"""`grad`."""

from typing import Unpack

import click

from ...dialects.errors import error_prefix
from ...dialects.ir.signature import main_function
from ...formats.format import Format
from ...formats.paths import as_path
from ...formats.registry import format_to_write, written_suffixes
from ...formats.text import MLIR
from ...lowering.decompose.target import Target
from ...lowering.reports.explain import explain_reductions
from ..program import Program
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
    target_option,
    wrt_option,
)


@click.command()
@model_options
@click.option("-o", "--output", metavar="OUT", help=f"A {written_suffixes()} file. Default: print the program.")
@wrt_option
@keep_option
@target_option
@click.option("--assume-no-broadcast", is_flag=True, help="Take it that dynamic dims never broadcast; runs check it.")
@click.option("--explain", is_flag=True, help="Say why each reduce_as stayed, and which names would remove it.")
def grad(
    model: str,
    output: str | None,
    wrt: list[str],
    keep: list[str],
    target: str | None,
    assume_no_broadcast: bool,
    explain: bool,
    **options: Unpack[ModelOptions],
) -> None:
    """Differentiate and decompose a model."""
    spare_inputs(output, model)
    format = format_to_write(as_path(output)) if output else MLIR
    chosen = Target.load(target) if target else None
    with progress_bar("load, differentiate, decompose", 3, "step") as bar:
        program = load_model(model, **options)
        bar.update()
        with error_prefix(model):
            both = vjp(program, wrt or None)
            bar.update()
            low = decompose(
                both, keep, target=chosen or _default_target(both, format), assume_no_broadcast=assume_no_broadcast
            )
    if output:
        save(low, output)
    else:
        click.echo(str(low))
    before, middle, after = map(op_counts, (program, both, low))
    lines = [
        f"{model}: {before.total()} ops, {middle.total()} with grad ops, {after.total()} after decomposition",
        f"takes      {', '.join(map(str, low.signature.inputs))}",
        f"gradients  {', '.join(low.signature.gradients.values())}",
        f"uses       {', '.join(f'{name} ({count})' for name, count in after.most_common())}",
    ]
    if output:
        lines.append(f"wrote      {output}")
    if explain:
        lines += explain_reductions(main_function(low.module))
    click.echo(as_plain_text(lines), err=not output)


def _default_target(program: Program, format: Format) -> Target | None:
    if format.target is None:
        return None
    return format.target(program.signature)
