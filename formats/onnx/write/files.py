"""A model with its weights, in one file or in two."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from onnx import numpy_helper
from xdsl.dialects.builtin import ModuleOp

from ....dialects.core.dtypes import Array
from ....dialects.errors import need
from ....dialects.ir.signature import main_function
from ...files import finish_pair, locked, real, write_file, write_pair
from .graph import element_type
from .model import build_model

MAX_MODEL_BYTES = 2**31 - 1  # protobuf's limit
ALIGNMENT = 4096  # of the tensors in an external file, so that a runtime can map them


def save_model(module: ModuleOp, weights: Mapping[str, Array], file: Path) -> None:
    """Write the model. Weights that would take it past 2 GB go to a second file, `NAME.onnx.data`."""
    model = build_model(main_function(module))
    data = real(file).with_name(f"{real(file).name}.data")

    def write_model(stream: BinaryIO) -> None:
        stream.write(model.SerializeToString())

    with locked(file):
        finish_pair(file, data)
        if _fits_in_one_file(model, weights):
            _add_weights(model, weights)
            write_file(file, write_model)
        else:
            _add_external_weights(model, weights, data.name)
            write_pair(file, write_model, data, partial(_write_external_weights, weights=weights))


def model_text(module: ModuleOp, weights: Mapping[str, Array]) -> str:
    """Return the model in protobuf's text format."""
    model = build_model(main_function(module))
    advice = "name an output that ends in .onnx"
    need(_fits_in_one_file(model, weights), f"past 2 GB the weights need a file of their own; {advice}")
    _add_weights(model, weights)
    return str(model)


def _fits_in_one_file(model: onnx.ModelProto, weights: Mapping[str, Array]) -> bool:
    overhead = sum(len(name.encode()) + 512 for name in weights)
    return model.ByteSize() + overhead + sum(array.nbytes for array in weights.values()) <= MAX_MODEL_BYTES


def _add_weights(model: onnx.ModelProto, weights: Mapping[str, Array]) -> None:
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())


def _add_external_weights(model: onnx.ModelProto, weights: Mapping[str, Array], file_name: str) -> None:
    """Refer to the file that `_write_external_weights` writes."""
    offset = 0
    for name, array in weights.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=element_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": file_name, "offset": offset, "length": array.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += array.nbytes + _padding(array)


def _write_external_weights(file: BinaryIO, weights: Mapping[str, Array]) -> None:
    for array in weights.values():
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.write(bytes(_padding(array)))


def _padding(array: Array) -> int:
    return -array.nbytes % ALIGNMENT
