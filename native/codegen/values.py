"""Numbers in generated code, with NumPy's operators. A scalar spreads to every lane when it meets a vector."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike, DTypeLike

from ...dialects.core.dtypes import BOOL, INT32, INT64, DType

Raw: TypeAlias = Any  # a value of llvmlite's, which has no annotations
Operand: TypeAlias = "Value | float"


BYTE, UINT16, UINT32, UINT64 = map(np.dtype, ("u1", "u2", "u4", "u8"))


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if lanes > 1:
        return ir.VectorType(llvm_type(dtype), lanes)
    if dtype.kind == "f":
        return {2: ir.HalfType, 4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


class _BFloatType(ir.Type):
    """llvmlite lacks it."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloatType()


def pairs_of_bfloat16(words: "Value") -> Raw:
    """A vector of 32-bit words, as an intrinsic takes it."""
    return words.builder.bitcast(words.raw, ir.VectorType(_BFLOAT, 2 * words.lanes))


def type_suffix(dtype: DType, lanes: int) -> str:
    """How the name of an intrinsic spells a type."""
    return (f"v{lanes}" if lanes > 1 else "") + llvm_type(dtype).intrinsic_name


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: Sequence[Raw]) -> Raw:
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [arg.type for arg in args]), name
    )
    return builder.call(function, args)


def constant(builder: ir.IRBuilder, number: ArrayLike, dtype: DTypeLike) -> "Value":
    """A scalar, or from a sequence a vector."""
    dtype = np.dtype(dtype)
    with np.errstate(over="ignore"):
        numbers = np.asarray(number).astype(dtype)
    plain = numbers.tolist() if numbers.size > 1 else numbers.item()
    return Value(builder, ir.Constant(llvm_type(dtype, numbers.size), plain), dtype, numbers.size)


class _Splat(ir.Constant):
    """llvmlite would spell out every lane."""

    def __init__(self, type: ir.Type, scalar: ir.Constant):
        self.type = type
        self.constant = scalar

    def _get_reference(self) -> str:
        return f"splat ({self.constant})"


def _arithmetic(floating: str, integer: str, *, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        a, b = aligned(other, self) if reflected else aligned(self, other)
        return a.like(getattr(self.builder, floating if a.dtype.kind == "f" else integer)(a.raw, b.raw))

    return method


def _comparison(symbol: str) -> Callable[["Value", Operand], "Value"]:
    def method(self: "Value", other: Operand) -> "Value":
        a, b = aligned(self, other)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.like(getattr(self.builder, name)(symbol, a.raw, b.raw), BOOL)

    return method


class Value:
    """A plain number beside one takes its dtype. Two of them must have the same dtype."""

    def __init__(self, builder: ir.IRBuilder, raw: Raw, dtype: DType, lanes: int = 1):
        self.builder = builder
        self.raw = raw
        self.dtype = dtype
        self.lanes = lanes

    def like(self, raw: Raw, dtype: DType | None = None) -> "Value":
        return Value(self.builder, raw, self.dtype if dtype is None else dtype, self.lanes)

    def spread(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        type = llvm_type(self.dtype, lanes)
        builder = self.builder
        if isinstance(self.raw, ir.Constant):
            return Value(builder, _Splat(type, self.raw), self.dtype, lanes)
        first = builder.insert_element(ir.Constant(type, ir.Undefined), self.raw, llvm_type(INT32)(0))
        everywhere = ir.Constant(llvm_type(INT32, lanes), None)
        return Value(builder, builder.shuffle_vector(first, first, everywhere), self.dtype, lanes)

    def part(self, start: int, lanes: int = 1) -> "Value":
        """Some of the lanes."""
        if lanes == self.lanes:
            return self
        picked = constant(self.builder, range(start, start + lanes), INT32).raw
        if lanes == 1:
            return Value(self.builder, self.builder.extract_element(self.raw, picked), self.dtype)
        return Value(self.builder, self.builder.shuffle_vector(self.raw, self.raw, picked), self.dtype, lanes)

    def any(self) -> "Value":
        """Whether a condition holds in some lane."""
        flags = self.builder.bitcast(self.raw, ir.IntType(self.lanes))
        return Value(self.builder, self.builder.icmp_unsigned("!=", flags, ir.IntType(self.lanes)(0)), BOOL)

    def first_true(self) -> "Value":
        """The lowest lane in which a condition holds."""
        flags = self.builder.zext(self.builder.bitcast(self.raw, ir.IntType(self.lanes)), llvm_type(INT64))
        return Value(self.builder, self.builder.cttz(flags, llvm_type(BOOL)(0)), INT64)

    def across(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """All its lanes combined into one."""
        while half := self.lanes // 2:
            self = combine(self.part(0, half), self.part(half, half))
        return self

    def astype(self, dtype: DTypeLike) -> "Value":
        """As a cast in C. A float that is out of an integer's range gives some integer."""
        old = self.dtype
        new = np.dtype(dtype)
        if new in (old, BOOL):
            return self if new == old else self != 0
        if old.kind == "f" and new.kind != "f" and new.itemsize < 4:
            return self.astype(INT32).astype(new)
        sign = "s" if old.kind == "i" else "u"
        if old.kind == "f":
            if new.kind != "f":
                name = "fptosi"
            elif new.itemsize > old.itemsize:
                name = "fpext"
            else:
                name = "fptrunc"
        elif new.kind == "f":
            name = f"{sign}itofp"
        else:
            if new.itemsize < old.itemsize:
                name = "trunc"
            elif sign == "s":
                name = "sext"
            else:
                name = "zext"
        result = self.like(getattr(self.builder, name)(self.raw, llvm_type(new, self.lanes)), new)
        if name == "fptosi":  # which is otherwise poison there, and would spoil a check of bounds
            frozen = ir.Instruction(self.builder.block, result.raw.type, "freeze", [result.raw])
            self.builder._insert(frozen)
            return result.like(frozen)
        return result

    def view(self, dtype: DTypeLike) -> "Value":
        """The same bits as another dtype of the same size."""
        return self.like(self.builder.bitcast(self.raw, llvm_type(np.dtype(dtype), self.lanes)), np.dtype(dtype))

    def regrouped(self, dtype: DType) -> "Value":
        """The same bits as a vector of wider or narrower elements."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(self.builder, self.builder.bitcast(self.raw, llvm_type(dtype, lanes)), dtype, lanes)

    __add__ = _arithmetic("fadd", "add")
    __radd__ = _arithmetic("fadd", "add", reflected=True)
    __sub__ = _arithmetic("fsub", "sub")
    __rsub__ = _arithmetic("fsub", "sub", reflected=True)
    __mul__ = _arithmetic("fmul", "mul")
    __rmul__ = _arithmetic("fmul", "mul", reflected=True)
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __rtruediv__ = _arithmetic("fdiv", "sdiv", reflected=True)
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __mod__ = _arithmetic("frem", "srem")  # with the sign of the dividend, as in C
    __lshift__ = _arithmetic("", "shl")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    __eq__: Callable[..., "Value"] = _comparison("==")  # pyright: ignore[reportIncompatibleMethodOverride]
    __ne__: Callable[..., "Value"] = _comparison("!=")  # pyright: ignore[reportIncompatibleMethodOverride]

    def __rshift__(self, other: Operand) -> "Value":
        return _arithmetic("", "ashr" if self.dtype.kind == "i" else "lshr")(self, other)

    def __neg__(self) -> "Value":
        if self.dtype.kind == "f":
            return self.like(self.builder.fneg(self.raw))
        return 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return intrinsic("fabs", self)

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth value while its code is being written")


def aligned(*operands: Operand, lanes: int = 1) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    lead = values[0]
    lanes = max(lanes, *(value.lanes for value in values))
    assert all(value.dtype == lead.dtype for value in values), [value.dtype for value in values]
    return [(x if isinstance(x, Value) else constant(lead.builder, x, lead.dtype)).spread(lanes) for x in operands]


def select(condition: Value, x: Operand, y: Operand) -> Value:
    a, b = aligned(x, y, lanes=condition.lanes)
    return a.like(a.builder.select(condition.raw, a.raw, b.raw))


def smaller(x: Value, y: Operand) -> Value:
    return select(x < y, x, y)


def larger(x: Value, y: Operand) -> Value:
    return select(x > y, x, y)


def shuffled(x: Value, y: Value, picks: Sequence[int]) -> Value:
    """Lanes of the two, counted on from `x` into `y`."""
    raw = x.builder.shuffle_vector(x.raw, y.raw, constant(x.builder, picks, INT32).raw)
    return Value(x.builder, raw, x.dtype, len(picks))


def transposed(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors. Shuffles within 16 bytes are cheap, so those come first, then whole groups."""
    lanes = len(rows)
    group = 16 // rows[0].dtype.itemsize
    rows = list(rows)
    half = group // 2
    low = [lane - lane % group + lane % group // 2 + lane % 2 * lanes for lane in range(lanes)]
    high = [lane + half for lane in low]
    for _ in range(group.bit_length() - 1):
        pairs = [(rows[start + i], rows[start + i + half]) for start in range(0, lanes, group) for i in range(half)]
        rows = [shuffled(a, b, picks) for a, b in pairs for picks in (low, high)]
    while group < lanes:
        low = [lane - group + lanes if lane & group else lane for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & group):
            a = rows[row]
            b = rows[row + group]
            rows[row] = shuffled(a, b, low)
            rows[row + group] = shuffled(a, b, [lane + group for lane in low])
        group *= 2
    return rows


def unless(condition: Value, usual: Value, general: Callable[[], Value]) -> Value:
    """`general()` where the condition holds, and elsewhere `usual`. Its code runs only if some lane needs it."""
    builder = usual.builder
    before = usual.builder.block
    with builder.if_then(condition.any().raw, likely=False):
        rare = select(condition, general(), usual)  # so that no lane's rounding depends on its neighbours
        after = builder.block
    result = builder.phi(usual.raw.type)
    result.add_incoming(usual.raw, before)
    result.add_incoming(rare.raw, after)
    return usual.like(result)


def intrinsic(name: str, *operands: Operand) -> Value:
    """One of LLVM's, such as `sqrt`, `floor`, `copysign` or `fmuladd`, whose operands and result have one type."""
    values = aligned(*operands)
    lead = values[0]
    full_name = f"llvm.{name}.{type_suffix(lead.dtype, lead.lanes)}"
    return lead.like(call(lead.builder, full_name, lead.raw.type, [value.raw for value in values]))
