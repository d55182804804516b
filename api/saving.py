"""Programs to files."""

import os
import sys
from pathlib import Path
from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..dialects import pd
from ..dialects.core.user_code import entry_point
from ..dialects.errors import Error, need
from ..formats.files import Writer, finish_pair, locked, real, write_file, write_pair
from ..formats.paddle.weights import holds_weights, write_weights
from ..formats.paddle.write.legalize import paddle_target
from ..formats.paddle.write.program import export_json
from ..formats.paths import PathLike, as_path, rival_weights, weights_beside, weights_to_write
from ..lowering.decompose.decompose import is_legal
from ..lowering.decompose.target import Target, TargetLike
from .loading import load
from .onnx_files import save_onnx
from .program import Program
from .transforms import decompose, no_garbage_collection


@entry_point
def save(program: Program, path: PathLike, *, target: TargetLike | None = None) -> None:
    """Write `.mlir` or Paddle's `.json` with the weights beside it, or `.onnx`. Files appear whole or not at all.

    With a `target`, the program is decomposed for it first. For `.json` and `.onnx`, so is what they cannot hold.
    """
    need(isinstance(program, Program), f"save takes a Program and then a path, not {type(program).__name__}")
    file = as_path(path)
    need(file.suffix in (".mlir", ".json", ".onnx"), f"{file}: the name must end in .mlir, .json or .onnx")
    if target is not None:
        program = decompose(program, target=target)
    if file.suffix == ".onnx":
        return save_onnx(program, file)
    text = _exported(program) if file.suffix == ".json" else f"{program}\n"
    with locked(file):
        _write_with_weights(program, file, lambda stream: stream.write(text.encode()))


def _write_with_weights(program: Program, file: Path, write_program: Writer) -> None:
    weights = weights_to_write(file)
    for_paddle = file.suffix == ".json"
    finish_pair(file, weights)
    has_weights = bool(program.signature.weights)
    if has_weights and (program.parameters or for_paddle):  # Paddle cannot open a program without its weights
        if rival := rival_weights(file, weights):
            raise Error(f"{file}: it is a link, and {weights} and {rival} both pass for its weights; remove one")
        may_replace = _is_only_owner(file, weights)
        if write_new_weights := _weights_writer(program, weights, may_replace=may_replace):
            return write_pair(file, write_program, weights, write_new_weights)
    elif (has_weights or for_paddle) and os.path.exists(weights):
        raise Error(
            f"{weights}: these weights would be taken for those of the new program, which has none; remove them"
        )
    write_file(file, write_program)


def export_module(module: ModuleOp, weights: PathLike | None = None, model: PathLike | None = None) -> str:
    """The `.json` text, for `xdsl-opt`. Its targets do not know their output's name, and IR holds no weights.

    So the weights are taken from `model`, and written only if `weights` names their file.
    """
    program = Program(module)
    text = _exported(program)
    if weights and program.signature.weights:
        target = as_path(weights)
        need(target.suffix == ".pdiparams", f"{target}: the name must end in .pdiparams")
        if not model:
            raise Error(f'{target}: MLIR holds no weights, so name the program that has them, as in model="m.mlir"')
        if write := _weights_writer(load(model).derive(module), target, may_replace=False):
            write_file(target, write)
    elif program.signature.weights:
        advice = """-t 'json{weights="OUT.pdiparams"}'"""
        print(f"warning: no weights were written; for those, use {advice}", file=sys.stderr)
    return text


def _weights_writer(program: Program, target: Path, *, may_replace: bool) -> Writer | None:
    """None if the file holds these weights already, and is not ours to replace."""
    named = program.checked_weights()
    if may_replace or not os.path.exists(target):
        return lambda stream: write_weights(stream, named)
    if not holds_weights(target, named):
        raise Error(f"{target}: these are another program's weights; remove them or choose another name")
    return None


@no_garbage_collection()
def _exported(program: Program) -> str:
    recorded = Target.recorded(program.signature)
    target = paddle_target(recorded)
    if not is_legal(program.module, target):
        held = {op.name for op in program.module.walk()}
        if lost := sorted(held & (recorded.ops - target.ops) & pd.with_grad_ops(pd.OPS.values()).keys()):
            warn(f"{', '.join(lost)} cannot be written whole for Paddle, and will be decomposed", stacklevel=1)
        program = decompose(program, target=target.changed(rules=()))
    return export_json(program.module)


def _is_only_owner(file: Path, weights: Path) -> bool:
    """Whether `weights` belong to an earlier `file` and to no other program, under any name that links give them."""
    owners: set[Path] = set()
    for name in (weights, real(weights)):
        programs = (name.with_suffix(suffix) for suffix in ("", ".json", ".mlir", ".pir.txt", ".pdmodel"))
        owners |= {each.resolve() for each in programs if os.path.isfile(each) and weights_beside(each) == name}
    is_named_for_file = file.suffix == ".mlir"  # as `m.mlir.pdiparams` is
    if not owners:
        return is_named_for_file
    return owners == {file.resolve()}
