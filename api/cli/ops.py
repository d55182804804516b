"""`ops`."""

import json
import sys
from dataclasses import asdict
from functools import partial
from typing import Unpack

import click

from ...dialects.errors import error_prefix, need
from ...dialects.pd import LIBRARY_OPS, PRIMITIVES
from ...dialects.shapes.dims import TYPICAL_SIZE
from ...formats.paddle.read.importer import loadable
from ...lowering.decompose.target import as_target
from ...lowering.reports.needs import Needs, needs
from ..checking import with_gradients
from .common import DIFFERENCE, ModelOptions, as_plain_text, load_model, model_options, target_option, wrt_option


@click.command()
@partial(model_options, required=False)
@target_option
@wrt_option
@click.option("--forward", is_flag=True, help="Take MODEL as it is, without its gradient.")
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
def ops(
    model: str | None, target: str | None, wrt: list[str], forward: bool, as_json: bool, **options: Unpack[ModelOptions]
) -> None:
    """List the Paddle ops that load, or what training MODEL needs of a target.

    With MODEL, the exit status is 1 if the target lacks an op for which there is no way.
    """
    if model is None:
        need(not (target or wrt or forward or any(options.values())), "these options apply to a MODEL")
        return _list_loadable(as_json)
    chosen = as_target(target)
    program = load_model(model, **options)
    with error_prefix(model):
        if not forward:
            program = with_gradients(program, wrt or None)
        found = needs(program.module, chosen)
    if as_json:
        click.echo(json.dumps(asdict(found), indent=1))
    else:
        click.echo(as_plain_text(_lines(found)).replace("pd.", ""))
    sys.exit(DIFFERENCE if found.missing else 0)


def _lines(found: Needs) -> list[str]:
    lines = [f"uses      {', '.join(f'{name} ({count})' for name, count in found.uses.items())}"]
    lines.append(f"expands   {', '.join(found.expanded) or 'nothing'}")
    lines += [f"needs     {name}, for {' -> '.join(chain)}" for name, chain in found.missing.items()]
    if not found.missing:
        lines.append("needs     nothing more")
    if found.savings:
        lines.append(f"adding one op would save the most, with each dynamic dim at {TYPICAL_SIZE}:")
    return lines + [f"  {each.op:36}{each.ops:>6} ops {each.elements:>15,} elements" for each in found.savings]


def _list_loadable(as_json: bool) -> None:
    rows = [
        {
            "name": name,
            "primitive": bool(op and op.name in PRIMITIVES),
            "library": bool(op and op.name in LIBRARY_OPS),
            # A grad op is differentiated through its rule.
            "differentiable": name.endswith("_grad") or op is None or op.differentiable,
        }
        for name, op in sorted(loadable().items())
    ]
    if as_json:
        click.echo(json.dumps(rows, indent=1))
        return
    for row in rows:
        notes = [kind for kind in ("primitive", "library") if row[kind]]
        if not row["differentiable"]:
            notes.append("no gradient")
        click.echo(f"{row['name']:44}{', '.join(notes)}".rstrip())
