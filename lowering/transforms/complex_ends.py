"""Complex inputs and outputs. In the IR each is a real tensor with a last axis for its two parts, and a mark.

So no pass or back end needs to know of them: only a call turns the pairs into complex arrays and back.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...dialects.core.complex import COMPLEX64, COMPLEX128, PART_DTYPES, Complex
from ...dialects.core.dtypes import FLOAT64, Array
from ...dialects.core.params import lift
from ...dialects.core.tensor import Tensor
from ...dialects.ir.signature import Argument, Signature
from ...dialects.pd.complex_numbers import as_complex, as_real

_PARTS = PART_DTYPES | {np.complex64: PART_DTYPES[COMPLEX64], np.complex128: FLOAT64}


def declared_input(name: object, dims: object, dtype: object) -> Argument:
    """As `Argument.declared`, where the dtype may be complex."""
    if not (isinstance(dtype, str | type | np.dtype) and dtype in _PARTS and isinstance(dims, list | tuple)):
        return Argument.declared(name, dims, dtype)
    return replace(Argument.declared(name, [*dims, 2], _PARTS[dtype]), is_complex=True)


def as_declared(arguments: Sequence[Argument], tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors that a function's arguments stand for."""
    return [as_complex(x) if argument.is_complex else x for argument, x in zip(arguments, tensors, strict=True)]


def as_pairs(value: object) -> object:
    if isinstance(value, Complex):
        return as_real(value)
    return value


def marked_results(signature: Signature, results: Sequence[object]) -> list[Tensor]:
    """The results as real tensors. The signature notes which were complex."""
    signature.complex = [position for position, result in enumerate(results) if isinstance(result, Complex)]
    return [lift(as_pairs(result)) for result in results]


def complex_results(signature: Signature) -> set[int]:
    """The positions of the complex outputs, and of the gradients of complex inputs."""
    names = {argument.name for argument in signature.arguments if argument.is_complex}
    return {*signature.complex, *(position for position, name in signature.gradients.items() if name in names)}


def complex_array(pairs: Array) -> Array:
    dtype = COMPLEX128 if pairs.dtype == FLOAT64 else COMPLEX64
    return np.ascontiguousarray(pairs, PART_DTYPES[dtype]).view(dtype).reshape(pairs.shape[:-1])
