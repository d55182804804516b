"""Every file format. A new one is a folder, and an entry here."""

from pathlib import Path

from ..dialects.errors import Error
from .format import Format
from .linalg.format import LINALG
from .onnx.format import ONNX
from .paddle.format import LEGACY_PADDLE, PADDLE
from .stablehlo.format import STABLEHLO
from .text import MLIR

FORMATS = [MLIR, PADDLE, LEGACY_PADDLE, ONNX, LINALG, STABLEHLO]


def format_of(file: Path) -> Format | None:
    """Return the format with the longest suffix that ends the name: `m.linalg.mlir` is not plain `.mlir`."""
    matches = [format for format in FORMATS if file.name.endswith(format.suffix) and file.suffix]
    return max(matches, key=lambda format: len(format.suffix), default=None)


def format_to_write(file: Path) -> Format:
    format = format_of(file)
    if format is None or format.write is None:
        raise Error(f"{file}: the name must end in {written_suffixes()}")
    return format


def written_suffixes() -> str:
    *others, last = (format.suffix for format in FORMATS if format.write)
    return f"{', '.join(others)} or {last}"
