"""MLIR's upstream dialects, with the weights in an `.npz` beside them."""

from functools import partial
from pathlib import Path
from typing import BinaryIO

from xdsl.dialects.builtin import ModuleOp

from ...dialects import pd
from ...dialects.ir.signature import Signature
from ...lowering.decompose.target import PRIMITIVE, Target
from ..arrays import write_npz
from ..files import finish_pair, locked, real, write_file, write_pair
from ..format import Arrays, Format
from ..text import read_file


def _target(signature: Signature) -> Target:
    recorded = Target.recorded(signature)
    return recorded.changed(recorded.ops & PRIMITIVE.ops)


def _text(module: ModuleOp, _: Arrays) -> str:
    from .module import convert_to_linalg  # those dialects are slow to import

    converted = module.clone()
    convert_to_linalg(converted)
    return f"{converted!s}\n"


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    text = _text(module, arrays)
    weights = real(file).with_name(f"{real(file).name}.npz")

    def write_program(stream: BinaryIO) -> None:
        stream.write(text.encode())

    with locked(file):
        finish_pair(file, weights)
        if arrays or weights.exists():  # older weights must not stay beside the new program
            write_pair(file, write_program, weights, partial(write_npz, arrays=arrays))
        else:
            write_file(file, write_program)


# A file of this name may hold `pd` ops too, and is then read as any other text.
LINALG = Format("linalg", ".linalg.mlir", read_file, _write, _text, target=_target, lacks=pd.LIBRARY_OPS)
