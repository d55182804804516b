"""MLIR's upstream dialects, with the weights in an `.npz` beside them."""

from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.errors import need
from ..arrays import save_with_npz
from ..files import read_text, reading
from ..format import Arrays, Format, Loaded, ReadOptions
from ..text import read_file
from .target import linalg_target


def _text(module: ModuleOp, _: Arrays) -> str:
    from .module import convert_to_linalg  # those dialects are slow to import

    converted = module.clone()
    convert_to_linalg(converted)
    return f"{converted!s}\n"


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    save_with_npz(file, _text(module, arrays).encode(), arrays)


def _read(file: Path, options: ReadOptions) -> Loaded:
    """A file of this name that holds `pd` ops is read as any other text."""
    with reading(file):
        need("paddle.name" not in read_text(file), "linalg can be written, but not read; load the program's .mlir")
    return read_file(file, options)


LINALG = Format("linalg", ".linalg.mlir", _read, _write, _text, target=linalg_target, lacks=pd.LIBRARY_OPS)
