"""Paddle's `.json` programs, and the `.pdmodel` that came before them."""

from dataclasses import replace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ..files import reading
from ..format import Arrays, Format, Loaded, ReadOptions
from ..text import read_file
from ..weights_file import load_with_weights, save_with_weights
from .checkpoints import read_notes
from .read.importer import build_module
from .read.legacy import read_legacy
from .read.supplied import by_paddle_name
from .write.legalize import PaddleExporter, paddle_target
from .write.program import export_json


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    save_with_weights(file, export_json(module), arrays, refuses_stale=True)


def _read_legacy(file: Path, options: ReadOptions) -> Loaded:
    notes = read_notes(file)

    def read() -> ModuleOp:
        with reading(file):
            records = read_legacy(file, notes.frozen)
            supplied = by_paddle_name(options.ops)
            return build_module(
                records, options.dims, training=options.training, supplied=supplied, allows_complex=True
            )

    loaded = load_with_weights(file, read, options.weights)
    return replace(loaded, aliases={alias: name for alias, name in notes.names.items() if name in loaded.arrays})


LEGACY_PADDLE = Format("pdmodel", ".pdmodel", read=_read_legacy)
PADDLE = Format(
    "json",
    ".json",
    read=read_file,
    write=_write,
    text=lambda module, _: export_json(module),
    target=paddle_target,
    lacks=pd.LIBRARY_OPS - PaddleExporter.LIBRARY_OPS,
    needs_weights=True,  # Paddle cannot open a program without them
)
