"""The `.pdiparams` beside a program. The two are read and written as a pair."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO
from warnings import warn

from xdsl.dialects.builtin import ModuleOp

from ..dialects.errors import Error, need
from ..dialects.ir.signature import Argument, Signature, main_function
from .files import Writer, finish_pair, locked, reading, real, write_file, write_pair
from .format import Arrays, Loaded
from .paddle.checkpoints import CHECKPOINT_SUFFIXES, read_checkpoint, read_notes
from .paddle.read.combined_weights import is_combined, read_combined
from .paddle.weights import holds_weights, read_weights, write_weights
from .paths import rival_weights, weights_beside, weights_files, weights_to_write


def load_with_weights(file: Path, read_program: Callable[[], ModuleOp], weights: Path | None) -> Loaded:
    """Read a program, and then its weights: from `weights`, or else from the file beside it, if there is one."""
    version = _version(file)
    module = read_program()
    declared = Signature.read(main_function(module)).weights
    if not declared:
        return Loaded(module)
    if weights:
        return Loaded(module, _read_weights(weights, declared, file))
    beside = weights_beside(file)
    if beside is None:
        return Loaded(module, missing_file=weights_files(file)[0])
    arrays = _read_weights(beside, declared, file)
    need(_version(file) == version, f"{file}: it was saved anew while it was read; load it again")
    if rival := rival_weights(file, beside):
        advice = "name the weights to choose"
        warn(f"{file} is a link, and takes {beside} for its weights, not {rival}; {advice}", stacklevel=5)
    return Loaded(module, arrays)


def with_other_weights(file: Path, loaded: Loaded, weights: Path | None) -> Loaded:
    """For a file that holds its own weights, which those in `weights` replace."""
    if weights is None:
        return loaded
    return Loaded(loaded.module, _read_weights(weights, Signature.read(main_function(loaded.module)).weights, file))


def _read_weights(path: Path, declared: Sequence[Argument], program: Path) -> Arrays:
    if path.suffix in CHECKPOINT_SUFFIXES:
        return read_checkpoint(path, declared, read_notes(program).names)
    if is_combined(path):
        return read_combined(path, declared)
    return read_weights(path, declared)


def _version(file: Path) -> tuple[int, int] | None:
    """Identify a save. One removes the old program before it touches the weights, so the two change together."""
    if not os.path.isfile(file):
        return None
    with reading(file):
        status = file.stat()
    return status.st_ino, status.st_mtime_ns


def save_with_weights(file: Path, text: str, arrays: Arrays, *, refuses_stale: bool) -> None:
    """Write a program and its weights. With no `arrays` and `refuses_stale`, an older weights file is an error."""

    def write_program(stream: BinaryIO) -> None:
        stream.write(text.encode())

    with locked(file):
        weights = weights_to_write(file)
        finish_pair(file, weights)
        if arrays:
            if rival := rival_weights(file, weights):
                raise Error(f"{file}: it is a link, and {weights} and {rival} both pass for its weights; remove one")
            if _is_only_owner(file, weights) or _is_free_for(weights, arrays):
                return write_pair(file, write_program, weights, _weights_writer(arrays))
        elif refuses_stale and os.path.exists(weights):
            problem = "these weights would be taken for those of the new program, which has none"
            raise Error(f"{weights}: {problem}; remove them")
        write_file(file, write_program)


def save_weights(weights: Path, arrays: Arrays) -> None:
    """Write the weights alone, without replacing any others."""
    need(weights.suffix == ".pdiparams", f"{weights}: the name must end in .pdiparams")
    if _is_free_for(weights, arrays):
        write_file(weights, _weights_writer(arrays))


def _weights_writer(arrays: Arrays) -> Writer:
    return lambda stream: write_weights(stream, arrays)


def _is_free_for(weights: Path, arrays: Arrays) -> bool:
    """True if there is no such file, and False if it holds these arrays already. Any other file is an error."""
    if not os.path.exists(weights):
        return True
    problem = "these are another program's weights"
    need(holds_weights(weights, arrays), f"{weights}: {problem}; remove them or choose another name")
    return False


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
