"""Paddle's `.json` programs."""

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ..format import Arrays, Format
from ..text import read_file
from ..weights_file import save_with_weights
from .write.legalize import PaddleExporter, paddle_target
from .write.program import export_json


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    save_with_weights(file, export_json(module), arrays, refuses_stale=True)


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
