"""Where a program and its weights are, given what a user typed."""

import os
from contextlib import suppress
from pathlib import Path

from ..dialects.errors import Error, need, suggest
from ..formats.files import read_text

PathLike = str | os.PathLike[str]
_LEGACY = "is in Paddle's legacy format. Load it with Paddle 3 and save it again with paddle.jit.save, to get a .json"


def as_path(path: PathLike) -> Path:
    with suppress(TypeError, UnicodeError):
        if (name := os.fsencode(path)) and b"\0" not in name:
            return Path(os.fsdecode(name))
    raise Error(f"a path is needed, not {path!r:.60}")


def program_file(given: PathLike) -> Path:
    """The file itself, given that or its folder, its prefix or its weights file."""
    path = as_path(given)
    prefix = str(path).removesuffix(".pdiparams")
    if prefix == str(path) and os.path.exists(path) and not os.path.isdir(path):
        need(path.suffix != ".pdmodel", f"{path}: it {_LEGACY}")
        return path
    if prefix.endswith(".mlir") and os.path.isfile(prefix):
        return Path(prefix)
    for suffix in (".json", ".mlir", ".pdmodel"):
        if os.path.isfile(prefix + suffix):
            return program_file(prefix + suffix)
        found = sorted(path.glob(f"[!.]*{suffix}")) if os.path.isdir(path) else []
        found = [file for file in found if not found[1:] or _may_be_program(file)]
        need(not found[1:], f"{path}: the folder holds several programs; {suggest('', [file.name for file in found])}")
        if found:
            return program_file(found[0])
    need(not os.path.isfile(path / "__model__"), f"{path}: it {_LEGACY}")
    need(not os.path.isfile(path), f"{path}: it holds only weights, and there is no {Path(prefix).name}.json beside it")
    raise Error(f"{path}: {'it holds no .json or .mlir program' if os.path.exists(path) else 'there is no such file'}")


def _may_be_program(file: Path) -> bool:
    """Tells a program from the configuration files beside it."""
    try:
        return file.suffix != ".json" or '"base_code"' in read_text(file)
    except (Error, OSError):
        return False


def weights_files(file: Path) -> list[Path]:
    """MLIR's weights have a name of their own, so that saving `m.mlir` cannot overwrite those of `m.json`."""
    own = [file.with_name(f"{file.name}.pdiparams")] if file.suffix == ".mlir" else []
    own += [file.with_suffix(".pdiparams")] if file.suffix == ".json" else []
    return [
        *own,
        file.with_name(
            file.name.partition(".pir.")[0] + ".pdiparams" if ".pir." in file.name else f"{file.stem}.pdiparams"
        ),
    ]


def weights_beside(file: Path) -> Path | None:
    return next(filter(os.path.exists, weights_files(file)), None)
