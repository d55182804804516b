"""`vectors` and `qualify`."""

import json
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Unpack

import click

from ...checker.kit.one_op import one_op_programs
from ...checker.kit.targets import programs_for_op
from ...dialects.errors import Error, error_prefix, need
from ...dialects.ir.signature import main_function
from ...formats.registry import FORMATS
from ...lowering.decompose.target import as_target
from .. import kit
from ..checking import with_gradients
from ..transforms import decompose
from .common import DIFFERENCE, ModelOptions, as_plain_text, load_model, model_options, target_option, wrt_option

EXPORTS = {format.name: format for format in FORMATS if format.write and format.target}


@click.command()
@partial(model_options, required=False)
@target_option
@wrt_option
@click.option("-o", "--output", type=Path, required=True, metavar="FOLDER", help="Where to write them.")
@click.option("--also", type=click.Choice(list(EXPORTS)), multiple=True, help="Write each program in this format too.")
@click.option(
    "--budget", type=click.IntRange(1), default=12, show_default=True, help="The most classes of shapes for a program."
)
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the values and of the sample of shapes.")
def vectors(
    model: str | None,
    target: str | None,
    wrt: list[str],
    output: Path,
    also: tuple[str, ...],
    budget: int,
    seed: int,
    **options: Unpack[ModelOptions],
) -> None:
    """Write one-op programs with inputs, expected values and tolerances.

    They cover each op of the target, or with MODEL each use of an op in training it.
    """
    chosen = as_target(target)
    if model is None:
        need(not wrt and not any(options.values()), "these options apply to a MODEL")
        wanted = sorted(chosen.ops)
        programs = [(name, module) for name in wanted for module in programs_for_op(name, chosen)]
    else:
        program = load_model(model, **options)
        with error_prefix(model):
            low = decompose(with_gradients(program, wrt or None), target=chosen)
        programs = sorted(one_op_programs(main_function(low.module)), key=lambda pair: pair[0])
        wanted = [name for name, _ in programs]
    cases = kit.write_vectors(programs, output, [EXPORTS[name] for name in also], budget, seed)
    covered = {case.op for case in cases}
    click.echo(
        f"wrote {sum(case.runs for case in cases)} runs of {len(cases)} programs, for {len(covered)} ops, to {output}"
    )
    if uncovered := sorted(set(wanted) - covered):
        advice = "" if model else "; name a MODEL that uses them"
        click.echo(as_plain_text([f"warning: there are no vectors for {', '.join(uncovered)}{advice}"]), err=True)


@click.command()
@click.argument("folder", type=Path)
@click.argument("back_end", metavar="FILE.py:FUNCTION")
@click.option("--json", "as_json", is_flag=True, help="Print the table as JSON.")
def qualify(folder: Path, back_end: str, as_json: bool) -> None:
    """Run a back end on what `vectors` wrote, and print a table by op.

    It is called as FUNCTION(program, *inputs), and returns the results. A module's name may stand for FILE.py.
    """
    scores = kit.qualify(folder, _imported(back_end))
    failing = sum(score.failed > 0 for score in scores.values())
    if as_json:
        click.echo(json.dumps({op: vars(score) for op, score in scores.items()}, indent=1))
    else:
        rows = [(op.removeprefix("pd."), score.runs, score.failed, score.first_failure) for op, score in scores.items()]
        lines = [
            f"{op:24}{runs:>6}{failed:>8}  {first}".rstrip()
            for op, runs, failed, first in [("op", "runs", "failed", ""), *rows]
        ]
        click.echo(as_plain_text([*lines, f"{len(scores) - failing} of {len(scores)} ops pass"]))
    sys.exit(DIFFERENCE if failing else 0)


def _imported(given: str) -> Callable[..., object]:
    source, _, name = given.rpartition(":")
    need(source and name, f"{given}: name the back end as FILE.py:FUNCTION")
    sys.path.insert(0, str(Path(source).parent))  # as if Python ran it, it finds the modules beside it
    try:
        if source.endswith(".py"):
            names = runpy.run_path(source)
        else:
            names = vars(import_module(source))
    except Exception as error:  # it may be anyone's code
        raise Error(f"{source}: cannot be imported: {error!r:.200}") from None
    need(callable(names.get(name)), f"{source} has no function {name}")
    return names[name]
