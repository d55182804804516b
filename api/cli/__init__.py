"""The `xdsl-paddle` command. Each module here holds a subcommand or two."""

import io
import sys
import warnings

import click

from ...dialects.errors import Error, printable
from . import check, cost, draw, grad, kit, ops, prove, run
from .common import BAD_INPUT, MAX_LINE_LENGTH


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack the letters of a name
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: click.echo(f"warning: {message}", err=True)
                return super().invoke(ctx)
        except (Error, MemoryError) as error:
            click.echo(f"error: {printable(str(error) or 'out of memory', MAX_LINE_LENGTH)}", err=True)
            ctx.exit(BAD_INPUT)


COMMANDS = [
    check.check,
    cost.cost,
    draw.draw,
    grad.grad,
    kit.qualify,
    kit.vectors,
    ops.ops,
    prove.prove,
    run.kernels,
    run.run,
]


@click.group(cls=_Commands, commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="xdsl-paddle")
def main() -> None:
    """Paddle programs in, gradients made of a few primitive ops out.

    MODEL is Paddle's .json, .pdmodel or printed form, an .onnx or .mlir file, or its folder or prefix.
    The exit status is 0 if all is well, 1 if a difference was found, 2 on bad input, and 3 if prove cannot decide.
    """
