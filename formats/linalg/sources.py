"""Primitives that make tensors from attributes and sizes."""

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import BytesAttr, DenseIntOrFPElementsAttr
from xdsl.parser import Parser

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, INT64
from ...dialects.core.handler import ResultType
from ...dialects.core.streams import FRESH_SEEDS_END, is_chosen_by_user
from ...dialects.core.tensor import Tensor
from ...dialects.shapes.dims import static
from ...interp.kernels import sources as kernels
from ..export.seeds import SplitMix, digits
from .scalars import UINT8, Scalar, constant, select
from .sizes import size
from .state import converts
from .tensors import at, cast, compute, filled, from_elements, position, type_of, wrap


@converts(pd.full)
def _full(out: ResultType, value: float) -> Tensor:
    return filled(out.shape, constant(value, out.dtype))


@converts(pd.assign_value)
def _assign_value(out: ResultType, values: tuple[float, ...]) -> Tensor:
    if out.dtype == BOOL:  # xDSL and MLIR lay out dense booleans differently
        return cast(_assign_value(ResultType(out.shape, UINT8), values), BOOL)
    array = kernels.assign_value(values, static(*out.shape), out.dtype)
    dense = DenseIntOrFPElementsAttr(type_of(out.shape, out.dtype), BytesAttr(array.tobytes()))
    # xDSL's text of a dense attribute can lose infinities, NaN, -0.0 and large whole numbers. That of a scalar cannot.
    if array.size > 1 and Parser(Context(), str(dense)).parse_attribute() == dense:
        return wrap(arith.ConstantOp(dense), out.shape, out.dtype)
    return from_elements(out.shape, out.dtype, [constant(number, out.dtype) for number in array.flat])


@converts(pd.shape)
def sizes_in(out: ResultType) -> Tensor:
    """A tensor whose elements are known as dims. They are computed as indices, so they never visit a device."""
    assert out.elements is not None
    elements = (constant(d, out.dtype) if isinstance(d, int) else size(d).astype(out.dtype) for d in out.elements.flat)
    return from_elements(out.shape, out.dtype, list(elements))


@converts(pd.arange)
def _arange(out: ResultType) -> Tensor:
    return compute(out.shape, INT64, lambda: position(0))


@converts(pd.uniform)
def _uniform(out: ResultType, seed: int | Tensor, call_seed: int | Tensor) -> Tensor:
    """The interpreter's numbers."""

    def draw() -> Scalar:
        place = constant(0)
        for axis, dim in enumerate(out.shape):
            place = place * size(dim) + position(axis) if axis else position(0)
        of_call = _word(call_seed)
        if is_chosen_by_user(seed):
            of_call = select(of_call < FRESH_SEEDS_END, 0, of_call)
        own = _word(seed) if isinstance(seed, Tensor) else seed
        bits = _SplitMix().draw(place.astype(INT64), own, of_call, digits(out.dtype))
        return bits.astype(out.dtype) * 2.0 ** -digits(out.dtype)

    return compute(out.shape, out.dtype, draw)


def _word(seed: int | Tensor) -> Scalar:
    if isinstance(seed, Tensor):
        return at(seed, []).astype(INT64)
    return constant(seed, INT64)


class _SplitMix(SplitMix[Scalar]):
    def constant(self, word: int) -> Scalar:
        return constant(word, INT64)

    def add(self, x: Scalar, y: Scalar) -> Scalar:
        return x + y

    def multiply(self, x: Scalar, y: Scalar) -> Scalar:
        return x * y

    def xor(self, x: Scalar, y: Scalar) -> Scalar:
        return x ^ y

    def shift_right(self, x: Scalar, count: int) -> Scalar:
        return x >> count
