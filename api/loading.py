"""Programs from files and text."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast
from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..dialects.core.dtypes import Array
from ..dialects.core.op import Op
from ..dialects.core.user_code import entry_point
from ..dialects.errors import need
from ..dialects.ir.signature import Argument
from ..formats.files import read_text, reading
from ..formats.mlir_text import parse_module
from ..formats.paddle.json_form import read_json
from ..formats.paddle.json_writer import written_source
from ..formats.paddle.read.combined_weights import is_combined, read_combined
from ..formats.paddle.read.importer import build_module, warn_of_stale_weights
from ..formats.paddle.read.printed_form import is_printed, read_printed
from ..formats.paddle.read.supplied import Ops, by_paddle_name
from ..formats.paddle.weights import read_weights
from ..formats.paths import PathLike, as_path, program_file, rival_weights, weights_beside, weights_files
from .program import Program

Dims = Mapping[str, Sequence[int | str | None]]


def read_module(text: str, dims: Dims | None, training: bool, ops: Ops, *, is_json: bool) -> ModuleOp:
    if isinstance(dims, Mapping):
        dims = dict(dims)
    supplied = by_paddle_name(ops)
    if not training and (source := written_source(text)):
        return parse_module(source, (), dims)
    if is_json or re.match(r'\s*{\s*"', text):
        records = read_json(text)
        warn_of_stale_weights(records)
        return build_module(records, dims, training=training, supplied=supplied)
    if is_printed(text):
        return build_module(read_printed(text), dims, training=training, supplied=supplied)
    need(not training, "training applies to Paddle's programs; in MLIR text, set is_test on the ops")
    if isinstance(ops, Mapping):  # as `--ops` gives all that a file defines, with its plain functions
        ops = [each for each in ops.values() if isinstance(each, Op)]
    return parse_module(text, cast(list[Op[object]], list(ops)), dims)


@entry_point
def load(
    path: PathLike,
    dims: Dims | None = None,
    *,
    weights: PathLike | None = None,
    training: bool = False,
    ops: Ops = (),
) -> Program:
    """Read Paddle's `.json` or printed form, or our `.mlir`, and the weights beside it or in `weights`.

    `dims` names or fixes dynamic dims: `{"x0": ["batch", None, 16]}`. `training` puts dropout and batch norm in
    training mode, and adds the new running statistics as results. `ops` are your own ops that the text may hold,
    or functions under the names of Paddle ops that we lack. Without its weights file a program loads and transforms,
    but does not run.
    """
    file = program_file(path)
    version = _version(file)
    with reading(file):
        program = Program(read_module(read_text(file), dims, training, ops, is_json=file.suffix.lower() == ".json"))
    if not (declared := program.signature.weights):
        return program
    if weights:
        program.parameters = _read_weights(as_path(weights), declared)
    elif beside := weights_beside(file):
        program.parameters = _read_weights(beside, declared)
        need(_version(file) == version, f"{file}: it was saved anew while it was read; load it again")
        if rival := rival_weights(file, beside):
            warn(
                f"{file} is a link, and takes {beside} for its weights, not {rival}; name the weights to choose",
                stacklevel=3,
            )
    else:
        program.weights.missing_file = str(weights_files(file)[0])
    return program


def _read_weights(path: Path, declared: Sequence[Argument]) -> dict[str, Array]:
    if is_combined(path):
        return read_combined(path, declared)
    return read_weights(path, declared)


def _version(file: Path) -> tuple[int, int] | None:
    """A save removes the old program before it touches the weights, so while this stays, the two belong together."""
    if not os.path.isfile(file):
        return None
    with reading(file):
        status = file.stat()
    return status.st_ino, status.st_mtime_ns


@entry_point
def parse(text: str, parameters: Mapping[str, Array] | None = None, *, ops: Ops = ()) -> Program:
    """Read a program from text, such as `str(program)` gives."""
    need(isinstance(text, str), f"text is needed, not {type(text).__name__}")
    need(text.strip(), "the text is empty")
    need(parameters is None or isinstance(parameters, Mapping), "parameters must map names to arrays")
    with reading("the text"):
        return Program(read_module(text.removeprefix("\ufeff"), None, False, ops, is_json=False), parameters)
