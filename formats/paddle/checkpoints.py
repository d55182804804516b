"""Paddle's pickled files: a `.pdparams` checkpoint, and the `.pdiparams.info` beside an exported model.

A pickle can name any function for its reader to call. Ours knows only a few stand-ins of its own, which make arrays.
"""

import math
import pickle
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...dialects.core.dtypes import BFLOAT16, Array, describe
from ...dialects.errors import Error, need, printable, suggest
from ...dialects.ir.signature import Argument
from ..files import reading

CHECKPOINT_SUFFIXES = (".pdparams", ".pdema")
_NAMES = "StructuredToParameterName@@"  # from the layer's names, such as `fc.weight`, to Paddle's
_PIECES = "UnpackBigParamInfor@@"  # of arrays that were too large for the pickle's protocol


class _DType:
    """Stands for `np.dtype`, whose own state could make an array of pointers from the file's bytes."""

    def __init__(self, code: str, *_: object):
        self.dtype = np.dtype(str(code))
        need(self.dtype.kind in "biufc", f"it holds an array of {self.dtype}, and only numbers are read")

    def __setstate__(self, state: tuple[int, str]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if state[1] == ">" else "<")


class _Array:
    """Stands for an array, which NumPy pickles as an empty one that is then filled."""

    def __init__(self, *_: object):
        self.array: Array = np.zeros(0)

    def __setstate__(self, state: tuple[int, tuple[int, ...], _DType, bool, bytes | str]) -> None:
        _, shape, dtype, is_fortran, data = state
        if isinstance(data, str):  # from Python 2
            data = data.encode("latin1")
        flat = np.frombuffer(data, dtype.dtype).astype(dtype.dtype.newbyteorder("="))
        self.array = flat.reshape(shape, order="F" if is_fortran else "C")


def _from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: str) -> _Array:
    array = _Array()
    array.__setstate__((1, shape, dtype, order == "F", data))
    return array


_STAND_INS = {
    "collections.OrderedDict": OrderedDict,
    "builtins.tuple": tuple,
    "__builtin__.tuple": tuple,
    "_codecs.encode": lambda text, _: str(text).encode("latin1"),
    "numpy.dtype": _DType,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C"),
    "numpy.core.numeric._frombuffer": _from_buffer,
}


class _Unpickler(pickle._Unpickler):  # The one in C allocates whatever a damaged length or index asks for.
    def find_class(self, module: str, name: str) -> object:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        need(key in _STAND_INS, f"it holds a {printable(key)}, and only arrays are read from a pickle")
        return _STAND_INS[key]


def _read_dictionary(path: Path) -> dict[object, object]:
    with path.open("rb") as file:
        try:
            content = _Unpickler(file, encoding="latin1").load()
        except (Error, OSError, MemoryError):
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            raise Error(f"it is not a file that paddle.save wrote, or it is cut short ({error!r:.80})") from None
    if not isinstance(content, dict):
        raise Error("it holds no dictionary of weights")
    return content


class Notes(NamedTuple):
    """What `paddle.jit.save` notes of a layer's weights."""

    names: dict[str, str]  # from the layer's, such as `fc.weight`, to Paddle's
    frozen: set[str]


def read_notes(program: Path) -> Notes:
    path = program.with_suffix(".pdiparams.info")
    notes = Notes({}, set())
    if not path.is_file():
        return notes
    with reading(path):
        entries = {str(name): entry for name, entry in _read_dictionary(path).items() if isinstance(entry, dict)}
    for name, entry in entries.items():
        if isinstance(alias := entry.get("structured_name"), str) and alias not in entries:
            notes.names[alias] = name
        if entry.get("stop_gradient") is True:
            notes.frozen.add(name)
    if notes.frozen == entries.keys():  # which says only that the layer was frozen for its export
        notes.frozen.clear()
    return notes


def read_checkpoint(path: Path, weights: Sequence[Argument], names: Mapping[str, str]) -> dict[str, Array]:
    """The arrays for `weights`. The checkpoint has them under a layer's names, which `names` or else itself maps.

    Paddle numbers its own names in the order in which a process makes layers, so the export's `names` are the safer.
    """
    with reading(path):
        content = _read_dictionary(path)
        arrays = _arrays(content)
        own_names = content.get(_NAMES)
        if not names and isinstance(own_names, dict):
            names = {str(key): str(name) for key, name in own_names.items()}
        found = arrays | {name: arrays[key] for key, name in names.items() if key in arrays}
        for weight in weights:
            need(weight.name in found, f"it has no array for {weight}; {suggest(weight.name, found)}")
        return {weight.name: _fitted(found[weight.name], weight) for weight in weights}


def _arrays(content: dict[object, object]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for key, value in content.items():
        if isinstance(value, tuple) and len(value) == 2:  # a tensor's name, and its array
            value = value[1]
        if isinstance(value, _Array):
            arrays[str(key)] = value.array
    try:
        for key, entry in content.get(_PIECES, {}).items():  # pyright: ignore[reportAttributeAccessIssue]
            arrays[key] = np.concatenate([arrays.pop(piece) for piece in entry["slices"]]).reshape(entry["OriginShape"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise Error("the pieces of a large array do not fit together") from None
    return arrays


def _fitted(array: Array, weight: Argument) -> Array:
    """Paddle keeps bfloat16 as uint16, and before version 2.5 kept a 0-d tensor as a vector."""
    if (array.dtype, weight.dtype) == (np.uint16, BFLOAT16):
        array = array.view(BFLOAT16)
    if array.size == 1 == math.prod(weight.shape):
        array = array.reshape([1] * len(weight.shape))
    fits = (array.shape, array.dtype) == (weight.shape, weight.dtype)
    need(fits, f"it holds {describe(array.shape, array.dtype)} for the parameter {weight}")
    return np.array(array, order="C")
