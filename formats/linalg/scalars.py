"""Numbers whose operators emit `arith`, and `scf` control flow over them."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from xdsl.builder import ImplicitBuilder
from xdsl.dialects import arith, math, scf
from xdsl.dialects.builtin import AnyFloat, FloatAttr, IndexType, IntegerAttr, IntegerType, i8
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ...dialects.core.dtypes import (
    BOOL,
    ELEMENT_TYPES,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    HALVES,
    INT32,
    INT64,
    DType,
    widened,
)
from .state import conversion

UINT8 = np.dtype("uint8")
INDEX = np.dtype([("index", INT64)])  # stands for MLIR's `index`, which no tensor holds
MakeOp: TypeAlias = Callable[..., Operation]
Operator: TypeAlias = Callable[["Scalar", "Scalar | float"], "Scalar"]


def element_type(dtype: DType) -> Attribute:
    """`arith` takes only signless integers."""
    if dtype == INDEX:
        return IndexType()
    if dtype == UINT8:
        return i8
    return ELEMENT_TYPES[dtype]


def _arithmetic(
    on_floats: MakeOp | None, signed: MakeOp, unsigned: MakeOp | None = None, *, neutral: int | None = None
) -> Operator:
    def method(self: "Scalar", other: "Scalar | float") -> "Scalar":
        if self.dtype in FLOATS:
            assert on_floats is not None
            return self.apply(on_floats, other)
        if not isinstance(other, Scalar) and other == neutral:
            return self
        return self.apply(unsigned if unsigned and self.dtype in (BOOL, UINT8) else signed, other)

    return method


def _comparison(on_floats: str, signed: str, unsigned: str) -> Operator:
    def method(self: "Scalar", other: "Scalar | float") -> "Scalar":
        operands = self.value, self.like(other).value
        if self.dtype in FLOATS:
            return Scalar(arith.CmpfOp(*operands, on_floats), BOOL)
        return Scalar(arith.CmpiOp(*operands, unsigned if self.dtype in (BOOL, UINT8) else signed), BOOL)

    return method


class Scalar:
    """`/` and `%` on integers truncate, and `>>` shifts zeros in."""

    def __init__(self, value: SSAValue | Operation, dtype: DType):
        self.value = SSAValue.get(value)
        self.dtype = dtype

    def like(self, other: "Scalar | float") -> "Scalar":
        if isinstance(other, Scalar):
            return other
        return constant(other, self.dtype)

    def apply(self, op: MakeOp, *others: "Scalar | float") -> "Scalar":
        return Scalar(op(self.value, *(self.like(other).value for other in others)), self.dtype)

    def widened(self) -> "Scalar":
        return self.astype(widened(self.dtype))

    def astype(self, dtype: DType) -> "Scalar":
        source = self.dtype
        if source == dtype:
            return self
        if source in HALVES and dtype != FLOAT32:
            return self.widened().astype(dtype)
        if dtype == BOOL:
            return self != 0
        if (source, dtype) == (FLOAT64, FLOAT16):
            return self._rounded_to_odd().astype(dtype)
        if dtype in HALVES and source != FLOAT32:
            return self.astype(FLOAT32).astype(dtype)
        if INDEX in (source, dtype):
            if INT64 in (source, dtype):
                return self._as(arith.IndexCastOp, dtype)
            return self.astype(INT64).astype(dtype)
        if source in FLOATS and dtype in FLOATS:
            return self._as(arith.ExtFOp if dtype.itemsize > source.itemsize else arith.TruncFOp, dtype)
        if source in FLOATS:
            # What does not fit would be poison, which no check of an index could catch.
            whole = INT64 if dtype == INT64 else INT32
            least = int(np.iinfo(whole).min)
            return select(abs(self) < -least, self._as(arith.FPToSIOp, whole), least).astype(dtype)
        unsigned = source in (BOOL, UINT8)
        if dtype in (FLOAT32, FLOAT64):
            return self._as(arith.UIToFPOp if unsigned else arith.SIToFPOp, dtype)
        if element_type(source) == element_type(dtype):
            return Scalar(self.value, dtype)
        longer = arith.ExtUIOp if unsigned else arith.ExtSIOp
        return self._as(arith.TruncIOp if dtype.itemsize < source.itemsize else longer, dtype)

    def _rounded_to_odd(self) -> "Scalar":
        """A float64 as the float32 beside it whose last bit is 1, unless it is exact. That can be rounded again."""
        near = self.astype(FLOAT32)
        back = near.astype(FLOAT64)
        toward_zero = near._as(arith.BitcastOp, INT32) - (abs(back) > abs(self)).astype(INT32)
        return (toward_zero | (back != self).astype(INT32))._as(arith.BitcastOp, FLOAT32)

    def _as(self, op: MakeOp, dtype: DType) -> "Scalar":
        return Scalar(op(self.value, element_type(dtype)), dtype)

    def is_nan(self) -> "Scalar":
        return Scalar(arith.CmpfOp(self.value, self.value, "uno"), BOOL)

    def __abs__(self) -> "Scalar":
        return self.apply(math.AbsFOp)

    def __invert__(self) -> "Scalar":
        return self ^ True

    def __eq__(self, other: "Scalar | float") -> "Scalar":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _comparison("oeq", "eq", "eq")(self, other)

    def __ne__(self, other: "Scalar | float") -> "Scalar":  # pyright: ignore[reportIncompatibleMethodOverride]
        return _comparison("une", "ne", "ne")(self, other)

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth value")

    def __add__(self, other: "Scalar | float") -> "Scalar":
        if self.dtype == BOOL:
            return self | other
        return self._sum(other)

    _sum = _arithmetic(arith.AddfOp, arith.AddiOp, neutral=0)
    __mul__ = _arithmetic(arith.MulfOp, arith.MuliOp, neutral=1)
    __sub__ = _arithmetic(arith.SubfOp, arith.SubiOp, neutral=0)
    __truediv__ = _arithmetic(arith.DivfOp, arith.DivSIOp, arith.DivUIOp, neutral=1)
    __mod__ = _arithmetic(None, arith.RemSIOp, arith.RemUIOp)
    __and__ = _arithmetic(None, arith.AndIOp)
    __or__ = _arithmetic(None, arith.OrIOp)
    __xor__ = _arithmetic(None, arith.XOrIOp)
    __rshift__ = _arithmetic(None, arith.ShRUIOp)
    maximum = _arithmetic(arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp)
    minimum = _arithmetic(arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp)
    __lt__ = _comparison("olt", "slt", "ult")
    __le__ = _comparison("ole", "sle", "ule")
    __gt__ = _comparison("ogt", "sgt", "ugt")
    __ge__ = _comparison("oge", "sge", "uge")


def constant(number: float, dtype: DType = INDEX) -> Scalar:
    """`number` is rounded or wrapped to fit."""
    kind = element_type(dtype)
    if isinstance(kind, AnyFloat):
        with np.errstate(over="ignore"):
            number = float(np.asarray(float(number)).astype(dtype))
        attribute = FloatAttr(number, kind)
    else:
        assert isinstance(kind, IntegerType | IndexType)
        half = 1 if dtype == BOOL else 2 ** (8 * dtype.itemsize - 1)
        number = (int(number) + half) % (2 * half) - half
        attribute = IntegerAttr(int(number), kind)
    return Scalar(conversion().once((repr(number), kind), lambda: arith.ConstantOp(attribute)), dtype)


def select(condition: Scalar, chosen: Scalar | float, otherwise: Scalar | float) -> Scalar:
    """One side must be a `Scalar`."""
    typed = chosen if isinstance(chosen, Scalar) else otherwise
    assert isinstance(typed, Scalar)
    return Scalar(arith.SelectOp(condition.value, typed.like(chosen).value, typed.like(otherwise).value), typed.dtype)


def floor_divide(x: Scalar, y: Scalar) -> Scalar:
    """Defined for all integers: dividing by 0 gives 0, and the least value over -1 wraps around."""
    if x.dtype == UINT8:
        return select(y == 0, 0, x / y.maximum(1))
    traps = (y == 0) | (y == -1)
    divisor = select(traps, 1, y)
    quotient = x / divisor
    rest = x - quotient * divisor
    return select(traps, x * y, select((rest != 0) & ((rest < 0) ^ (y < 0)), quotient - 1, quotient))


def region(types: Sequence[Attribute], fill: Callable[..., object]) -> Region:
    block = Block(arg_types=types)
    with ImplicitBuilder(block):
        fill(*block.args)
    return Region(block)


def guarded(condition: Scalar, compute: Callable[[], Scalar], otherwise: Scalar) -> Scalar:
    """Unlike `select`, this runs `compute` only if `condition` holds."""
    branches = region([], lambda: scf.YieldOp(compute().value)), region([], lambda: scf.YieldOp(otherwise.value))
    return Scalar(scf.IfOp(condition.value, [otherwise.value.type], *branches), otherwise.dtype)


def fold_range(first: Scalar, end: Scalar, start: Scalar, step: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    """`total = step(total, i)` for each `i` from `first` up to `end`."""

    def body(index: SSAValue, total: SSAValue) -> None:
        scf.YieldOp(step(Scalar(total, start.dtype), Scalar(index, INDEX)).value)

    loop = region([first.value.type, start.value.type], body)
    return Scalar(scf.ForOp(first.value, end.value, constant(1).value, [start.value], loop), start.dtype)


def sum_range(
    first: Scalar, end: Scalar, start: Scalar, step: Callable[[Scalar, Scalar], Scalar], widths: Sequence[int]
) -> Scalar:
    """`fold_range` for a sum. Each block of `widths[0]` terms is summed apart, in blocks of the next width."""
    if not widths:
        return fold_range(first, end, start, step)
    width = widths[0]

    def add_block(total: Scalar, block: Scalar) -> Scalar:
        begin = first + block * width
        return total + sum_range(begin, end.minimum(begin + width), start.like(-0.0), step, widths[1:])

    return fold_range(constant(0), (end - first + (width - 1)) / width, start, add_block)


def repeat(
    state: Sequence[Scalar], holds: Callable[..., Scalar], step: Callable[..., Sequence[Scalar]]
) -> list[Scalar]:
    """`while holds(*state): state = step(*state)`."""

    def wrap(values: Sequence[SSAValue]) -> list[Scalar]:
        return [Scalar(value, each.dtype) for value, each in zip(values, state, strict=True)]

    types = [each.value.type for each in state]
    test = region(types, lambda *values: scf.ConditionOp(holds(*wrap(values)).value, *values))
    body = region(types, lambda *values: scf.YieldOp(*(each.value for each in step(*wrap(values)))))
    return wrap(scf.WhileOp([each.value for each in state], types, test, body).results)


def first_where(low: Scalar, high: Scalar, holds: Callable[[Scalar], Scalar]) -> Scalar:
    """By bisection, the index from which on `holds` is true, or else `high`, at which it is never tried."""

    def halve(low: Scalar, high: Scalar) -> list[Scalar]:
        middle = (low + high) >> 1
        found = holds(middle)
        return [select(found, low, middle + 1), select(found, middle, high)]

    return repeat([low, high], lambda low, high: low < high, halve)[0]
