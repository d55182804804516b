"""Programs from files and text."""

from collections.abc import Mapping

from ..dialects.core.dtypes import Array
from ..dialects.core.user_code import entry_point
from ..dialects.errors import Error, need
from ..formats.dims import Dims
from ..formats.files import reading
from ..formats.format import ReadOptions
from ..formats.paddle.read.supplied import Ops
from ..formats.paths import PathLike, as_path, program_file
from ..formats.registry import format_of
from ..formats.text import MLIR, read_module
from .program import Program
from .weights import Weights


@entry_point
def load(
    path: PathLike,
    dims: Dims | None = None,
    *,
    weights: PathLike | None = None,
    training: bool = False,
    ops: Ops = (),
) -> Program:
    """Read Paddle's `.json`, `.pdmodel` or printed form, an `.onnx`, or our `.mlir`, with its weights or `weights`.

    `dims` names or fixes dims, or loosens fixed ones: `{"x0": ["batch", None, 16]}`. `training` puts dropout and batch
    norm in training mode, and adds the new running statistics as results. `ops` are your own ops that the text may
    hold, or functions under the names of Paddle or ONNX ops that we lack. Without its weights file a program loads and
    transforms, but does not run.
    """
    file = program_file(path)
    format = format_of(file) or MLIR
    if format.read is None:
        raise Error(f"{file}: {format.suffix} files can be written, but not read")
    loaded = format.read(file, ReadOptions(dims, as_path(weights) if weights else None, training, ops))
    program = Program(loaded.module)
    missing_file = str(loaded.missing_file) if loaded.missing_file else None
    program.weights = Weights(loaded.arrays, missing_file, aliases=loaded.aliases)
    return program


@entry_point
def parse(text: str, parameters: Mapping[str, Array] | None = None, *, ops: Ops = ()) -> Program:
    """Read a program from text, such as `str(program)` gives."""
    need(isinstance(text, str), f"text is needed, not {type(text).__name__}")
    need(text.strip(), "the text is empty")
    need(parameters is None or isinstance(parameters, Mapping), "parameters must map names to arrays")
    with reading("the text"):
        return Program(read_module(text.removeprefix("\ufeff"), ReadOptions(ops=ops)), parameters)
