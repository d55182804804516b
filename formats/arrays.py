"""NumPy's `.npz`, for the arguments and results of a run. Nothing in one is ever unpickled."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..dialects.core.dtypes import BFLOAT16, Array
from ..dialects.errors import Error, need
from ..dialects.ir.signature import Argument
from .files import finish_pair, locked, reading, real, write_file, write_pair

MAX_ARRAY_BYTES = 64 * 2**30


def read_arrays(path: Path) -> dict[str, Array]:
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist()]
                need(len(set(names)) == len(names), "two of its arrays have the same name")
                return {
                    entry.filename.removesuffix(".npy"): _read_array(archive.open(entry), entry)
                    for entry in archive.infolist()
                }
        except (Error, MemoryError):
            raise
        except Exception as error:  # zipfile and NumPy raise many kinds on a damaged file
            reason = getattr(error, "strerror", None) or f"it is not a whole .npz file ({error!s:.100})"
            raise Error(f"cannot be read: {reason}") from None


def _read_array(file: IO[bytes], entry: zipfile.ZipInfo) -> Array:
    if npy.read_magic(file) == (1, 0):
        read_header = npy.read_array_header_1_0
    else:
        read_header = npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    name = repr(entry.filename[:60])
    size = prod(shape) * dtype.itemsize
    need(not dtype.hasobject, f"{name} holds pickled objects, which are never read")
    need(size <= min(entry.file_size, MAX_ARRAY_BYTES), f"{name} claims {size} bytes, more than it holds or may hold")
    file.seek(0)
    array = npy.read_array(file, allow_pickle=False)
    return array.view(BFLOAT16) if array.dtype.str == "|V2" else array  # NumPy's format has no name for bfloat16


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    need(path.suffix.lower() == ".npz", f"{path}: the name must end in .npz")
    for name, array in arrays.items():  # a broadcast view takes no memory, and could fill the disk
        need(array.nbytes <= MAX_ARRAY_BYTES, f"{path}: {name} would take more than {MAX_ARRAY_BYTES >> 30} GiB")
    write_file(path, lambda file: _write_npz(file, arrays))


def save_with_npz(file: Path, contents: bytes, arrays: Mapping[str, Array]) -> None:
    """Write a program, and its weights as `NAME.npz` beside it."""
    weights = real(file).with_name(f"{real(file).name}.npz")

    def write_program(stream: IO[bytes]) -> None:
        stream.write(contents)

    with locked(file):
        finish_pair(file, weights)
        if arrays or weights.exists():  # older weights must not stay beside the new program
            write_pair(file, write_program, weights, lambda stream: _write_npz(stream, arrays))
        else:
            write_file(file, write_program)


def _write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Write arrays by name, or by position if some name is unfit for a file, which it becomes when unzipped."""
    if not all(name.isprintable() and re.fullmatch(r"[^/\\:]{1,200}", name) for name in arrays):
        arrays = {f"arr_{index}": array for index, array in enumerate(arrays.values())}
    # `np.savez` would take an array named "file" for its own parameter.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.asarray(array), allow_pickle=False)


def in_call_order(arrays: Mapping[str, Array], inputs: Sequence[Argument]) -> list[Array]:
    """Arrays go by name, or by position as `arr_0`, `arr_1` and so on. Cotangents may have any names, in order."""
    positions = [f"arr_{index}" for index in range(len(inputs))]
    names = [argument.name for argument in inputs]
    if set(arrays) == set(positions) != set(names):
        return [arrays[name] for name in positions]
    missing = [argument for argument in inputs if argument.name not in arrays]
    spare = [name for name in arrays if name not in names]
    if len(missing) != len(spare) or any(argument.role != "cotangent" for argument in missing):
        found = ", ".join(repr(name[:40]) for name in list(arrays)[:12]) or "no arrays"
        raise Error(f"the program takes {', '.join(map(str, inputs)) or 'no arguments'}, and the file holds {found}")
    others = iter(spare)
    return [arrays[name if name in arrays else next(others)] for name in names]
