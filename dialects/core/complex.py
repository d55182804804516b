"""Complex tensors. One is a pair of real tensors from the moment that it is made, so no operation holds one."""

from collections.abc import Iterable

import numpy as np

from ..errors import need
from .dtypes import FLOAT32, FLOAT64, DType
from .tensor import Tensor

COMPLEX64 = np.dtype("complex64")
COMPLEX128 = np.dtype("complex128")
PART_DTYPES: dict[object, DType] = {
    COMPLEX64: FLOAT32,
    COMPLEX128: FLOAT64,
    "complex64": FLOAT32,
    "complex128": FLOAT64,
}
_PLAIN = frozenset({Tensor, int, float, bool, type(None)})


class Complex(Tensor):
    """An op that is given one calls its complex form, which computes on the parts."""

    __slots__ = ("imag", "real")

    def __init__(self, real: Tensor, imag: Tensor):
        need(real.dtype == imag.dtype in (FLOAT32, FLOAT64), f"parts must both be float32 or float64: {real}, {imag}")
        super().__init__(real.shape, COMPLEX64 if real.dtype == FLOAT32 else COMPLEX128, real.facts)
        self.real = real
        self.imag = imag


def involves_complex(arguments: Iterable[object]) -> bool:
    """Whether one is a complex tensor or number, or a list with one, or names a complex dtype."""
    for value in arguments:
        if type(value) in _PLAIN:
            continue
        if isinstance(value, Complex | complex) or (isinstance(value, str | np.dtype) and value in PART_DTYPES):
            return True
        if isinstance(value, list | tuple) and any(isinstance(item, Complex) for item in value):
            return True
    return False
