"""Paddle's tensors as NumPy arrays, and the reverse, in the same memory. Paddle spells bfloat16 as uint16."""

# pyright: reportAttributeAccessIssue=false, reportPrivateImportUsage=false, reportArgumentType=false, reportCallIssue=false

import numpy as np
import paddle

from ..dialects.core.dtypes import BFLOAT16, Array, DType, as_dtype
from ..dialects.errors import Error

_CPU = paddle.CPUPlace()
_initialize = getattr(paddle, "original_init", paddle.Tensor.__init__)  # without the slow wrapper around it
_DTYPES: dict[paddle.dtype, DType] = {}


def dtype_of(tensor: paddle.Tensor) -> DType:
    if (dtype := tensor.dtype) not in _DTYPES:
        _DTYPES[dtype] = as_dtype(str(dtype).removeprefix("paddle."))
    return _DTYPES[dtype]


class _Memory:
    """Shows NumPy the memory of a tensor, and keeps it alive even if the tensor is given other memory."""

    def __init__(self, tensor: paddle.Tensor, dtype: DType):
        self.owner = tensor.detach()
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": "u2" if dtype == BFLOAT16 else dtype.str,
            "data": (tensor.data_ptr(), False),
        }


def as_array(tensor: paddle.Tensor) -> Array:
    """Only a tensor that is not contiguous is copied."""
    if not (tensor.is_dense() and tensor.place.is_cpu_place()):
        raise Error(f"the tensor {tensor.name} is not a dense tensor on the CPU")
    dtype = dtype_of(tensor)
    if 0 in tensor.shape:
        return np.empty(tensor.shape, dtype)
    array = np.asarray(_Memory(tensor if tensor.is_contiguous() else tensor.detach().contiguous(), dtype))
    return array.view(BFLOAT16) if dtype == BFLOAT16 else array


class View:
    """`as_array` for a weight. A view is slow to make, so it is kept while the tensor stays where it is."""

    def __init__(self) -> None:
        self._last: tuple[paddle.Tensor, int, Array] | None = None

    def __call__(self, tensor: paddle.Tensor) -> Array:
        if self._last and self._last[0] is tensor and self._last[1] == tensor.data_ptr() and tensor.is_contiguous():
            return self._last[2]
        array = as_array(tensor)
        self._last = (tensor, array.ctypes.data, array) if array.size else None
        return array


def as_tensor(array: Array) -> paddle.Tensor:
    """The array must be contiguous."""
    tensor = paddle.Tensor.__new__(paddle.Tensor)
    _initialize(tensor, array.view("u2") if array.dtype == BFLOAT16 else array, _CPU, False, array.size > 0, None, True)
    return tensor


def copied(tensor: paddle.Tensor) -> Array:
    """The elements of a tensor on any device."""
    return tensor.numpy().view(BFLOAT16) if tensor.dtype == paddle.bfloat16 else tensor.numpy()


def placed_like(array: Array, like: paddle.Tensor) -> paddle.Tensor:
    """Return the array as a tensor on the device of `like`."""
    if like.place.is_cpu_place():
        return as_tensor(array)
    return as_tensor(array)._copy_to(like.place, True)


def overwrite(target: paddle.Tensor, new: paddle.Tensor) -> None:
    """Copy elements on any device, without counting a new version of `target`."""
    target.value().get_tensor()._copy_from(new.contiguous().value().get_tensor(), target.place)
