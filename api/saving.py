"""Programs to files."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.user_code import ours
from ..dialects.errors import Error, need
from ..dialects.ir.signature import Signature
from ..formats.files import write_files
from ..formats.paddle.exporter import export_json
from ..formats.paddle.weights import holds_weights, write_weights
from ..interp.arguments import ArgumentChecker
from .loading import load
from .paths import PathLike, as_path, weights_beside, weights_files
from .program import Program
from .transforms import in_primitives, no_garbage_collection

Writers = dict[Path, Callable[[BinaryIO], object]]


@ours
def save(program: Program, path: PathLike) -> None:
    """Write `.mlir` or Paddle's `.json`, and the weights beside it. The files appear whole or not at all.

    What is written as `.json` is decomposed first, if it is not yet.
    """
    need(isinstance(program, Program), f"save takes a Program and then a path, not {type(program).__name__}")
    file = as_path(path)
    need(file.suffix in (".mlir", ".json"), f"{file}: the name must end in .mlir or .json")
    exported, has_weights, target = file.suffix == ".json", bool(program._signature.weights), weights_files(file)[0]
    writers: Writers = {}
    if has_weights and (program.parameters or exported):  # Paddle cannot open a program without its weights
        writers = _weights_writer(program, target, may_replace=_is_only_owner(file, target))
    elif (has_weights or exported) and os.path.exists(target):
        raise Error(f"{target}: these weights would be taken for those of the new program, which has none; remove them")
    text = _exported(program) if exported else f"{program}\n"
    write_files(writers | {file: lambda stream: stream.write(text.encode())})


def export_module(module: ModuleOp, weights: PathLike | None = None, model: PathLike | None = None) -> str:
    """The `.json` text, for `xdsl-opt`. Its targets do not know their output's name, and IR holds no weights.

    So the weights are taken from `model`, and written only if `weights` names their file.
    """
    program = Program(module)
    text = _exported(program)
    if weights and program._signature.weights:
        target = as_path(weights)
        need(target.suffix == ".pdiparams", f"{target}: the name must end in .pdiparams")
        if not model:
            raise Error(f'{target}: MLIR holds no weights, so name the program that has them, as in model="m.mlir"')
        if writers := _weights_writer(load(model)._derive(module), target, may_replace=False):
            write_files(writers)
    elif program._signature.weights:
        advice = """-t 'json{weights="OUT.pdiparams"}'"""
        print(f"warning: no weights were written; for those, use {advice}", file=sys.stderr)
    return text


def _weights_writer(program: Program, target: Path, *, may_replace: bool) -> Writers:
    program._need_weights()
    weights = program._signature.weights
    arrays, _ = ArgumentChecker(Signature(weights))((), program.parameters)
    named = {weight.name: array for weight, array in zip(weights, arrays, strict=True)}
    if may_replace or not os.path.exists(target):
        return {target: lambda stream: write_weights(stream, named)}
    if not holds_weights(target, named):
        raise Error(f"{target}: these are another program's weights; remove them or choose another name")
    return {}


@no_garbage_collection()
def _exported(program: Program) -> str:
    return export_json(in_primitives(program).module)


def _is_only_owner(file: Path, weights: Path) -> bool:
    """Whether `weights` belong to an earlier `file` and to no other program. `m.mlir.pdiparams` says so by its name."""
    programs = (weights.with_suffix(suffix) for suffix in ("", ".json", ".mlir", ".pir.txt", ".pdmodel"))
    owners = {each for each in programs if os.path.isfile(each) and weights_beside(each) == weights}
    return owners == {file} or (not owners and file.suffix == ".mlir")
