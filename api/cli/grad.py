"""`grad`."""

from typing import Unpack

import click

from ...dialects.errors import error_prefix, need
from ...dialects.ir.signature import main_function
from ...formats.format import Format
from ...formats.paths import as_path
from ...formats.registry import format_to_write, written_suffixes
from ...formats.text import MLIR
from ...lowering.decompose.precision import Precision
from ...lowering.decompose.target import Target
from ...lowering.reports.explain import explain_reductions
from ...lowering.transforms.optimizers import SGD, AdamW, Momentum
from ..program import Program
from ..progress import progress_bar
from ..saving import save
from ..training import minimize
from ..transforms import decompose, vjp
from .common import (
    ModelOptions,
    as_plain_text,
    keep_option,
    load_model,
    model_options,
    op_counts,
    precision_option,
    spare_inputs,
    target_option,
    wrt_option,
)

OPTIMIZERS = {"sgd": SGD, "momentum": Momentum, "adamw": AdamW}


@click.command()
@model_options
@click.option("-o", "--output", metavar="OUT", help=f"A {written_suffixes()} file. Default: print the program.")
@wrt_option
@keep_option
@target_option
@precision_option
@click.option("--assume-no-broadcast", is_flag=True, help="Take it that dynamic dims never broadcast; runs check it.")
@click.option("--optimizer", type=click.Choice(list(OPTIMIZERS)), help="Write a whole training step, for a loss.")
@click.option("--learning-rate", type=float, help="For --optimizer. Default: 0.001.")
@click.option("--weight-decay", type=float, help="For --optimizer. Default: none, or 0.01 for adamw.")
@click.option("--clip-norm", type=float, help="For --optimizer: the largest joint norm of the gradients.")
@click.option("--explain", is_flag=True, help="Say why each reduce_as stayed, and which names would remove it.")
def grad(
    model: str,
    output: str | None,
    wrt: list[str],
    keep: list[str],
    target: str | None,
    precision: Precision,
    assume_no_broadcast: bool,
    optimizer: str | None,
    learning_rate: float | None,
    weight_decay: float | None,
    clip_norm: float | None,
    explain: bool,
    **options: Unpack[ModelOptions],
) -> None:
    """Differentiate and decompose a model."""
    settings = {"learning_rate": learning_rate, "weight_decay": weight_decay}
    settings = {name: value for name, value in settings.items() if value is not None}
    need(optimizer or (not settings and clip_norm is None), "the rate, the decay and clipping go with --optimizer")
    spare_inputs(output, model)
    format = format_to_write(as_path(output)) if output else MLIR
    chosen = Target.load(target) if target else None
    with progress_bar("load, differentiate, decompose", 3, "step") as bar:
        program = load_model(model, **options)
        bar.update()
        with error_prefix(model):
            if optimizer:
                both = minimize(program, OPTIMIZERS[optimizer](**settings), wrt or None, clip_norm)
            else:
                both = vjp(program, wrt or None)
            bar.update()
            low = decompose(
                both,
                keep,
                target=chosen or _default_target(both, format),
                assume_no_broadcast=assume_no_broadcast,
                precision=precision,
            )
    if output:
        save(low, output)
    else:
        click.echo(str(low))
    before, middle, after = map(op_counts, (program, both, low))
    signature = low.signature
    lines = [
        f"{model}: {before.total()} ops, {middle.total()} with grad ops, {after.total()} after decomposition",
        f"takes      {', '.join(map(str, low.signature.inputs))}",
        f"{'updates' if optimizer else 'gradients':11}{', '.join((signature.gradients or signature.updates).values())}",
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
