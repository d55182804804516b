"""Paddle's `.pdiparams`: tensors one after another, with no names, in the order of their sorted names.

Each has a header (version, count of LoD levels, tensor version, length of the description), a protobuf description
(dtype code and dims), and then its elements, row-major and little-endian.
"""

import io
import struct
from collections.abc import Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...dialects.core.dtypes import Array, DType, as_dtype, describe
from ...dialects.errors import Error, need
from ...dialects.ir.signature import Argument
from ..files import reading

_HEADER = struct.Struct("<IQIi")
_DTYPE_FIELD = 0x08
_DIM_FIELD = 0x10
_DTYPES = {
    code: as_dtype(name)
    for code, name in [
        *enumerate(["bool", "int16", "int32", "int64", "float16", "float32", "float64"]),
        *enumerate(["uint8", "int8", "bfloat16"], start=20),
    ]
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_MAX_DESCRIPTION_BYTES = 512


def read_weights(path: Path, weights: Sequence[Argument]) -> dict[str, Array]:
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size
        arrays = {w.name: _read_tensor(file, size, w) for w in sorted(weights, key=lambda w: w.name)}
        need(file.tell() == size, f"it holds more than the program's {len(weights)} parameters")
    return {weight.name: arrays[weight.name] for weight in weights}


def read_tensors(path: Path) -> list[Array]:
    """All that a file holds, whatever their types."""
    arrays: list[Array] = []
    with path.open("rb") as file:
        size = path.stat().st_size
        while file.tell() < size:
            arrays.append(_read_tensor(file, size, None))
    return arrays


def _read_tensor(file: BinaryIO, file_size: int, expected: Argument | None) -> Array:
    weight = expected or "a tensor"

    def need_bytes(count: int) -> int:
        left = file_size - file.tell()
        need(count <= left, f"the file is cut short: {weight} needs {count} more bytes, and {left} are left")
        return count

    version, lod_levels, tensor_version, length = _HEADER.unpack(file.read(need_bytes(_HEADER.size)))
    plausible = (version, lod_levels, tensor_version) == (0, 0, 0) and 0 < length <= _MAX_DESCRIPTION_BYTES
    name = expected.name if expected else weight
    need(plausible, f"it is not a weights file that paddle.jit.save wrote: {name} has no valid header")
    shape, dtype = _read_description(file.read(need_bytes(length)))
    if expected and (shape, dtype) != (expected.shape, expected.dtype):
        raise Error(f"it holds {describe(shape, dtype)} for the parameter {weight}")
    need(prod(size or 1 for size in shape) * dtype.itemsize < 2**63, f"{weight} is larger than any array")
    data = np.empty(need_bytes(prod(shape) * dtype.itemsize), np.uint8)
    need(file.readinto(data) == data.size, "the file was cut short while it was read")  # pyright: ignore
    return (data != 0 if dtype.kind == "b" else data.view(dtype)).reshape(shape)


def _varints(data: bytes) -> Iterator[int]:
    value = shift = 0
    for byte in data:
        value = value | (byte & 0x7F) << shift
        shift = shift + 7
        if byte < 0x80:
            yield value
            value = shift = 0


def _read_description(data: bytes) -> tuple[tuple[int, ...], DType]:
    numbers = list(_varints(data))
    fields = numbers[::2]
    values = numbers[1::2]
    need(fields == [_DTYPE_FIELD] + [_DIM_FIELD] * (len(values) - 1) and values, "a tensor's description is damaged")
    need(values[0] in _DTYPES, f"a tensor has the dtype code {values[0]}, which is not supported")
    return tuple(values[1:]), _DTYPES[values[0]]


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def write_weights(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    for _, array in sorted(arrays.items()):
        dims = (bytes([_DIM_FIELD]) + _varint(size) for size in array.shape)
        description = bytes([_DTYPE_FIELD, _CODES[array.dtype]]) + b"".join(dims)
        file.write(_HEADER.pack(0, 0, 0, len(description)) + description)
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def holds_weights(path: Path, arrays: Mapping[str, Array]) -> bool:
    """Whether writing `arrays` there would change nothing."""
    write_weights(new := io.BytesIO(), arrays)
    with reading(path):
        return path.stat().st_size == new.tell() and path.read_bytes() == new.getbuffer()
