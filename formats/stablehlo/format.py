"""StableHLO in the container of `jax.export`, with the weights in an `.npz` beside it."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from ...dialects.errors import need
from ..arrays import save_with_npz
from ..format import Arrays, Format
from .target import jax_target

if TYPE_CHECKING:
    from jax.export import Exported


def _exported(module: ModuleOp) -> "Exported":
    need(find_spec("jax") and find_spec("flatbuffers"), "StableHLO files need JAX: pip install 'xdsl-paddle[jax]'")
    from .export import exported

    return exported(module)


def _write(module: ModuleOp, arrays: Arrays, file: Path) -> None:
    save_with_npz(file, bytes(_exported(module).serialize()), arrays)


STABLEHLO = Format(
    "stablehlo", ".stablehlo", write=_write, text=lambda module, _: _exported(module).mlir_module(), target=jax_target
)
