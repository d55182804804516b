"""The ops whose name, operands or attributes in Paddle are not ours."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ....dialects import pd
from ....dialects.core.dtypes import FLOATS, INT32, INT64, DeclaredType, DType
from ....dialects.core.params import Ints
from ..json_writer import ANYWHERE, ON_CPU, IntArray
from ..records import Result
from .recorder import type_of
from .writer import AsOurs, PaddleWriter, writes

SizesOperand: TypeAlias = Result | Ints


def _int64s(values: Sequence[float]) -> list[np.int64]:
    return list(map(np.int64, values))


@writes(pd.full)
def _full(writer: PaddleWriter, types: list[DeclaredType], shape: SizesOperand, value: float) -> list[Result]:
    dtype = types[0][1]
    if isinstance(shape, Result):
        return writer.add("full_with_tensor", [writer.number(value, dtype), shape], types, {"dtype": dtype})
    attributes = {"shape": IntArray(shape), "value": float(value), "dtype": dtype, "place": ANYWHERE}
    return writer.add("full", [], types, attributes)


def _with_shape(writer: PaddleWriter, shape: SizesOperand, type: DeclaredType) -> Result:
    """Return zeros of a shape. Where we pass a shape, Paddle takes a tensor that has it."""
    return _full(writer, [type], shape, 0)[0]


@writes(pd.assign_value)
def _assign_value(
    writer: PaddleWriter, as_ours: AsOurs, types: list[DeclaredType], shape: Ints, dtype: DType, values: Sequence[float]
) -> list[Result]:
    if dtype == INT64 and len(shape) == 1:
        return writer.add("full_int_array", [], types, {"value": _int64s(values), "dtype": INT64, "place": ON_CPU})
    return as_ours(values=list(values) if dtype in FLOATS else _int64s(values), place=ANYWHERE)


@writes(pd.arange)
def _arange(
    writer: PaddleWriter, as_ours: AsOurs, start: Result | int, end: Result | int, step: Result | int
) -> list[Result]:
    start, end, step = (writer.number(each, INT64) for each in (start, end, step))
    return as_ours(start=start, end=end, step=step, place=ANYWHERE)


@writes(pd.shape)
def _shape(writer: PaddleWriter, types: list[DeclaredType], input: Result) -> list[Result]:
    if input.dtype == np.int16:  # the one dtype that the kernel lacks
        input = writer.cast(input, INT32)
    return writer.add("shape64", [input], types)


@writes(pd.share_data)
def _share_data(writer: PaddleWriter, types: list[DeclaredType], x: Result) -> list[Result]:
    """The flag on the result detaches it."""
    return writer.add("assign", [x], types, stops=True)


@writes(pd.reduce_as)
def _reduce_as(writer: PaddleWriter, types: list[DeclaredType], x: Result, target: SizesOperand) -> list[Result]:
    return writer.add("reduce_as", [x, _with_shape(writer, target, types[0])], types)


@writes(pd.reshape, pd.expand)
def _to_shape(writer: PaddleWriter, as_ours: AsOurs, shape: SizesOperand) -> list[Result]:
    return as_ours(shape=writer.ints(shape))


@writes(pd.strided_slice)
def _strided_slice(
    writer: PaddleWriter, as_ours: AsOurs, starts: SizesOperand, ends: SizesOperand, strides: Ints
) -> list[Result]:
    return as_ours(starts=writer.ints(starts), ends=writer.ints(ends), strides=writer.ints(strides))


@writes(pd.sum, pd.max)
def _reduction(writer: PaddleWriter, as_ours: AsOurs, axis: Ints) -> list[Result]:
    return as_ours(axis=writer.ints(axis))


@writes(pd.concat, pd.cumsum)
def _along_axis(writer: PaddleWriter, as_ours: AsOurs, axis: int) -> list[Result]:
    return as_ours(without=["dtype"], axis=writer.number(axis, INT32))


@writes(pd.argsort)
def _argsort(as_ours: AsOurs) -> list[Result]:
    return as_ours(without=["dtype"], stable=True)


@writes(pd.nonzero)
def _nonzero(as_ours: AsOurs) -> list[Result]:
    return as_ours(without=["dtype"])


@writes(pd.qr)
def _qr(as_ours: AsOurs, mode: str) -> list[Result]:
    """In the mode "r", Paddle leaves `q` empty."""
    return as_ours(mode="reduced" if mode == "r" else mode)


@writes(pd.lu)
def _lu(writer: PaddleWriter, types: list[DeclaredType], x: Result, pivot: bool) -> list[Result]:
    """Paddle's also gives LAPACK's `info` for each matrix."""
    info = type_of(x)[0][:-2], INT32
    return writer.add("lu", [x], [*types, info], {"pivot": pivot})[:2]


@writes(pd.fft)
def _fft(writer: PaddleWriter, types: list[DeclaredType], real: Result, imag: Result, axis: int) -> list[Result]:
    """Paddle's takes and gives a complex tensor."""
    sizes, dtype = types[0]
    complex_type = sizes, np.result_type(dtype, np.complex64)
    signal = writer.add("complex", [real, imag], [complex_type])
    attributes = {"axes": [np.int64(axis)], "normalization": "backward", "forward": True}
    spectrum = writer.add("fft_c2c", signal, [complex_type], attributes)
    return [writer.add(part, spectrum, types[:1])[0] for part in ("real", "imag")]


@writes(pd.pool2d, pd.pool2d.grad)
def _pool2d(writer: PaddleWriter, as_ours: AsOurs, kernel_size: Ints, strides: Ints, paddings: Ints) -> list[Result]:
    return as_ours(kernel_size=writer.ints(kernel_size), strides=_int64s(strides), paddings=_int64s(paddings))


@writes(pd.pool3d, pd.pool3d.grad)
def _pool3d(as_ours: AsOurs, kernel_size: Ints, strides: Ints, paddings: Ints) -> list[Result]:
    return as_ours(kernel_size=_int64s(kernel_size), strides=_int64s(strides), paddings=_int64s(paddings))


@writes(
    pd.conv2d_transpose, pd.conv2d_transpose.grad, pd.depthwise_conv2d_transpose, pd.depthwise_conv2d_transpose.grad
)
def _conv2d_transpose(writer: PaddleWriter, as_ours: AsOurs, output_size: SizesOperand) -> list[Result]:
    return as_ours(output_size=writer.ints(output_size))


@writes(pd.embedding)
def _embedding(as_ours: AsOurs, padding_idx: int) -> list[Result]:
    return as_ours(padding_idx=np.int64(padding_idx))


@writes(pd.embedding.grad)
def _embedding_grad(
    writer: PaddleWriter, as_ours: AsOurs, types: list[DeclaredType], weight: SizesOperand, padding_idx: int
) -> list[Result]:
    return as_ours(weight=_with_shape(writer, weight, types[0]), padding_idx=np.int64(padding_idx))


@writes(pd.elu, pd.elu.grad)
def _elu(as_ours: AsOurs, alpha: float) -> list[Result]:
    return as_ours(alpha=np.float32(alpha))
