"""Where a program and its weights are, given what a user typed."""

import os
from contextlib import suppress
from pathlib import Path

from ..dialects.errors import Error, need, suggest
from .files import finish_pair, half_saved_in, is_half_saved, locked, read_text, real

PathLike = str | os.PathLike[str]
PROGRAM_SUFFIXES = (".json", ".mlir", ".pdmodel", ".onnx")  # where there are several, the first is taken


def as_path(path: PathLike) -> Path:
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return Path(os.fsdecode(name))
    raise Error(f"a path is needed, not {path!r:.60}")


def program_file(given: PathLike) -> Path:
    """The file itself, given that or its folder, its prefix or its weights file."""
    path = as_path(given)
    prefix = str(path).removesuffix(".pdiparams")
    for file in (Path(prefix), Path(f"{prefix}.json"), Path(f"{prefix}.mlir")):
        finish_save(file)
    if os.path.isdir(path):
        for file in half_saved_in(path):
            finish_save(file)
    if prefix == str(path) and os.path.exists(path) and not os.path.isdir(path):
        return path
    if prefix.endswith(".mlir") and os.path.isfile(prefix):
        return Path(prefix)
    for suffix in PROGRAM_SUFFIXES:
        if os.path.isfile(prefix + suffix):
            return program_file(prefix + suffix)
        if os.path.isdir(path):
            found = sorted(path.glob(f"[!.]*{suffix}"))
        else:
            found = []
        if len(found) > 1 or (found and _holds_other_programs(path)):
            found = list(filter(_may_be_program, found))
        need(len(found) < 2, f"{path}: the folder holds several programs; {suggest('', [f.name for f in found])}")
        if found:
            return program_file(found[0])
    advice = "rename __model__ to m.pdmodel, and the one file of its weights to m.pdiparams"
    need(not os.path.isfile(path / "__model__"), f"{path}: it has Paddle 1's legacy layout; {advice}")
    need(not os.path.isfile(path), f"{path}: it holds only weights, and there is no {Path(prefix).name}.json beside it")
    need(os.path.exists(path), f"{path}: there is no such file")
    raise Error(f"{path}: it holds no .json or .mlir program, nor a .pdmodel or an .onnx")


def _holds_other_programs(folder: Path) -> bool:
    return any(file.suffix in PROGRAM_SUFFIXES[1:] for file in folder.glob("[!.]*"))


def _may_be_program(file: Path) -> bool:
    """Tells a program from the configuration files beside it."""
    try:
        return file.suffix != ".json" or '"base_code"' in read_text(file)
    except (Error, OSError):
        return False


def finish_save(file: Path) -> None:
    """Put in place what a save has left waiting, because it was killed or is still under way."""
    if is_half_saved(file):
        with locked(file):
            finish_pair(file, weights_to_write(file))


def weights_files(file: Path) -> list[Path]:
    """Where the weights of a program may be, the first choice first.

    MLIR's have a name of their own, so that saving `m.mlir` cannot overwrite those of `m.json`.
    """
    if ".pir." in file.name:
        stem = file.name.partition(".pir.")[0]
    else:
        stem = file.stem
    own_stems = {".mlir": [file.name], ".json": [file.stem]}.get(file.suffix, [])
    return [file.with_name(f"{name}.pdiparams") for name in (*own_stems, stem)]


def weights_beside(file: Path) -> Path | None:
    """Those beside a link come before those beside the file that it leads to."""
    return next(filter(os.path.exists, weights_files(file) + weights_files(real(file))), None)


def weights_to_write(file: Path) -> Path:
    """A save through a link replaces the program that it leads to, and so must replace that program's weights."""
    beside_link = weights_files(file)[0]
    if os.path.lexists(beside_link):
        return beside_link
    return weights_files(real(file))[0]


def rival_weights(file: Path, weights: Path) -> Path | None:
    """If `file` is a link, and the program that it leads to has weights that are not these, then those."""
    if not os.path.islink(file):
        return None
    others = weights_beside(real(file))
    if others and os.path.exists(weights) and not os.path.samefile(others, weights):
        return others
    return None
