"""Programs to files."""

from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..dialects import pd
from ..dialects.collector import no_garbage_collection
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..formats.format import Format
from ..formats.paths import PathLike, as_path
from ..formats.registry import format_to_write
from ..lowering.decompose.decompose import is_legal
from ..lowering.decompose.target import TargetLike
from .program import Program
from .transforms import decompose


@entry_point
@no_garbage_collection()
def save(program: Program, path: PathLike, *, target: TargetLike | None = None) -> None:
    """Write a program and its weights, in the format that the name ends in. Files appear whole or not at all.

    With a `target`, the program is decomposed for it first. So is whatever the format cannot hold.
    """
    need(isinstance(program, Program), f"save takes a Program and then a path, not {type(program).__name__}")
    file = as_path(path)
    format = format_to_write(file)
    assert format.write is not None
    if target is not None:
        program = decompose(program, target=target)
    module = legal_module(program, format)
    arrays = {}
    if program.signature.weights and (program.parameters or format.needs_weights):
        arrays = program.checked_weights()
    format.write(module, arrays, file)


def legal_module(program: Program, format: Format) -> ModuleOp:
    """Return the program in the ops that a format holds."""
    if format.target is None:
        return program.module
    target = format.target(program.signature)
    if is_legal(program.module, target):
        return program.module
    held = {op.name for op in program.module.walk()} & pd.with_grad_ops(pd.OPS.values()).keys()
    rewritten = {rule.op.name for rule in target.rules}
    if lost := sorted(held.intersection(program.signature.keeps) - target.ops - rewritten):
        warn(f"{', '.join(lost)} cannot be written whole in {format.suffix}, and will be decomposed", stacklevel=1)
    return decompose(program, target=target).module
