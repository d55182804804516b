"""ONNX models. The `onnx` package is an extra, so what needs it is imported on first use."""

from importlib.util import find_spec
from pathlib import Path
from typing import IO

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.errors import need
from ..files import reading
from ..format import Arrays, Format, Loaded, ReadOptions
from ..weights_file import with_other_weights
from .write.legalize import onnx_target


def _need_onnx() -> None:
    need(find_spec("onnx"), "ONNX files need the onnx package: pip install 'xdsl-paddle[onnx]'")


def read_onnx(stream: IO[bytes], file: Path | None, options: ReadOptions) -> Loaded:
    """Read a model. Without its `file`, it can have no external data."""
    _need_onnx()
    from .read.importer import read_model

    return read_model(stream, file, options)


def _read(file: Path, options: ReadOptions) -> Loaded:
    with reading(file), file.open("rb") as stream:
        loaded = read_onnx(stream, file, options)
    return with_other_weights(file, loaded, options.weights)


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    _need_onnx()
    from .write.files import save_model

    save_model(module, arrays, file)


def _text(module: ModuleOp, arrays: Arrays) -> str:
    _need_onnx()
    from .write.files import model_text

    return model_text(module, arrays)


ONNX = Format(
    "onnx",
    ".onnx",
    read=_read,
    write=_write,
    text=_text,
    target=onnx_target,
    lacks=pd.LIBRARY_OPS,
    needs_weights=True,
    holds_weights=True,
)
