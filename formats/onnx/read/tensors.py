"""ONNX's tensors as arrays. Their data is in the model, or in a file in the model's folder."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ....dialects.core.dtypes import ELEMENT_TYPES, Array, DType
from ....dialects.errors import Error, error_prefix, need, printable

MAX_SPARSE_ELEMENTS = 2**28
UNSIGNED = frozenset(map(np.dtype, ("uint16", "uint32", "uint64")))  # which no `pd` tensor has
_DTYPES: dict[int, DType] = {helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*ELEMENT_TYPES, *UNSIGNED)}


def dtype_of(element_type: int) -> DType:
    if element_type in _DTYPES:
        return _DTYPES[element_type]
    need(element_type in onnx.TensorProto.DataType.values(), f"there is no element type {element_type}")
    raise Error(f"the element type {onnx.TensorProto.DataType.Name(element_type)} is not supported")


def read_tensor(tensor: onnx.TensorProto, model: Path | None) -> Array:
    with error_prefix(f"the tensor {tensor.name!r:.200}"):
        dtype = dtype_of(tensor.data_type)
        shape = list(tensor.dims)
        need(min(shape, default=0) >= 0, f"its shape {shape} has a negative size")
        try:
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return _read_external(tensor, dtype, model).reshape(shape)
            return np.array(numpy_helper.to_array(tensor))
        except (ValueError, OverflowError):
            raise Error(f"its data does not fill its shape {shape}") from None


def _read_external(tensor: onnx.TensorProto, dtype: DType, model: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if model is None:
        raise Error("its data is in another file, so the model must be given by its path")
    file = _file_beside(model, os.fsdecode(entries.get("location", "")))
    count = math.prod(tensor.dims)
    size = count * dtype.itemsize
    offset = int(entries.get("offset") or 0)
    length = int(entries.get("length") or size)
    need(length == size, f"it needs {size} bytes, and is said to have {length}")
    need(0 <= offset <= file.stat().st_size - size, f"{file.name} is cut short: it ends before byte {offset + size}")
    return np.fromfile(file, dtype, count, offset=offset)


def _file_beside(model: Path, location: str) -> Path:
    """A model must not make us read any file that it likes, by its path or through a link.

    In Hugging Face's cache the model is a link too, and its data lies beside what that leads to.
    """
    name = printable(location)
    need(location and "\0" not in location, "it names no file for its data")
    file = Path(os.path.realpath(model.parent / location))
    is_within = file.is_relative_to(os.path.realpath(model.parent))
    is_plain = not os.path.isabs(location) and ".." not in Path(location).parts
    is_linked_alike = is_plain and file.parent == Path(os.path.realpath(model)).parent
    need(is_within or is_linked_alike, f"its data is in {name!r}, outside the model's folder")
    need(file.is_file(), f"its data is in {name!r}, and there is no such file beside the model")
    return file


def read_sparse_tensor(sparse: onnx.SparseTensorProto, model: Path | None) -> Array:
    values = read_tensor(sparse.values, model)
    indices = read_tensor(sparse.indices, model)
    shape = list(sparse.dims)
    need(math.prod(shape) <= MAX_SPARSE_ELEMENTS, f"a sparse tensor may have at most {MAX_SPARSE_ELEMENTS} elements")
    try:
        dense = np.zeros(shape, values.dtype)
        if indices.ndim == 1:
            dense.flat[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError):
        raise Error(f"the indices of {sparse.values.name!r:.200} do not fit its shape {shape}") from None
    return dense
