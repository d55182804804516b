"""`ops`."""

import json

import click

from ...dialects.pd import LIBRARY_OPS, PRIMITIVES
from ...formats.paddle.importer import loadable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="A list of objects: name, primitive, library, differentiable.")
def ops(as_json: bool) -> None:
    """List the Paddle ops that load."""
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
