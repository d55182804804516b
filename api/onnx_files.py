"""Programs to ONNX files."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..dialects.errors import Error, need
from ..dialects.ir.signature import main_function
from ..formats.files import finish_pair, locked, real, write_file, write_pair
from ..formats.onnx.write.legalize import onnx_target
from .program import Program
from .transforms import decompose, no_garbage_collection

if TYPE_CHECKING:
    from onnx import ModelProto


def save_onnx(program: Program, file: Path) -> None:
    """Weights that would take the model past 2 GB go to a second file, `NAME.onnx.data`."""
    model = _model(program)
    weights = program.checked_weights()
    from ..formats.onnx.write import model as exporter  # an optional dependency

    data = real(file).with_name(f"{real(file).name}.data")
    with locked(file):
        finish_pair(file, data)
        if exporter.fits_in_one_file(model, weights):
            exporter.add_weights(model, weights)
            write_file(file, lambda stream: stream.write(model.SerializeToString()))
        else:
            exporter.add_external_weights(model, weights, data.name)
            write_weights = partial(exporter.write_external_weights, weights=weights)
            write_pair(file, lambda stream: stream.write(model.SerializeToString()), data, write_weights)


def onnx_text(program: Program) -> str:
    model = _model(program)
    weights = program.checked_weights()
    from ..formats.onnx.write import model as exporter  # an optional dependency

    need(
        exporter.fits_in_one_file(model, weights),
        "past 2 GB the weights need a file of their own; name an output that ends in .onnx",
    )
    exporter.add_weights(model, weights)
    return str(model)


@no_garbage_collection()
def _model(program: Program) -> "ModelProto":
    try:
        from ..formats.onnx.write.model import build_model  # an optional dependency
    except ImportError:
        raise Error("writing ONNX needs the onnx package: pip install 'xdsl-paddle[onnx]'") from None
    return build_model(main_function(decompose(program, target=onnx_target(program.signature)).module))
