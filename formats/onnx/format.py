"""ONNX models. The `onnx` package is an extra, so what needs it is imported on first use."""

from importlib.util import find_spec
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.errors import need
from ..format import Arrays, Format
from .write.legalize import onnx_target


def _need_onnx() -> None:
    need(find_spec("onnx"), "ONNX files need the onnx package: pip install 'xdsl-paddle[onnx]'")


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
    write=_write,
    text=_text,
    target=onnx_target,
    lacks=pd.LIBRARY_OPS,
    needs_weights=True,
    holds_weights=True,
)
