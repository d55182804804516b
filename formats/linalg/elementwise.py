"""Primitives that compute each element from the operands' elements at the same place."""

import operator
from collections.abc import Callable
from math import inf, nan, pi, sqrt

from xdsl.dialects import math

from ...dialects import pd
from ...dialects.core.dtypes import FLOAT64, FLOATS
from ...dialects.core.handler import ResultType
from ...dialects.core.schema import Call, Schema
from ...dialects.core.tensor import Tensor
from .scalars import UINT8, MakeOp, Scalar, constant, floor_divide, fold_range, repeat, select
from .state import converts
from .tensors import cast, compute

# From here on erf rounds to 1 in float64, and below it this many terms reach full precision.
ERF_IS_ONE = 6
ERF_TERMS = 100


def _is_whole(x: Scalar) -> Scalar:
    return x.apply(math.FloorOp) == x


def _power(x: Scalar, y: Scalar) -> Scalar:
    """Compilers may expand `math.powf` to `exp(y * log(x))`, so it decides only where that is right."""
    if x.dtype not in FLOATS:
        return _integer_power(x, y)
    base = abs(x)
    whole = _is_whole(y)
    magnitude = select((y == 0) | (base == 1) & ((x == 1) | ~y.is_nan()), 1, base.apply(math.PowFOp, y))
    signed = select(whole & ~_is_whole(y * 0.5), magnitude.apply(math.CopySignOp, x), magnitude)
    return select((x < 0) & (base < inf) & ~whole, nan, signed)


def _integer_power(x: Scalar, y: Scalar) -> Scalar:
    def square(result: Scalar, base: Scalar, bits: Scalar) -> list[Scalar]:
        return [select((bits & 1) == 1, result * base, result), base * base, bits >> 1]

    result, _, _ = repeat([x.like(1), x, y], lambda result, base, bits: bits != 0, square)
    # A negative exponent was read as a large one with the same parity, which is right for 1 and -1.
    if x.dtype == UINT8:
        return result
    return select((y < 0) & (x != 1) & (x != -1), 0, result)


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    """Binary long division, in which every subtraction is exact. xDSL has no `arith.remf`."""
    valid = (abs(x) < inf) & (abs(y) > 0)
    rest = select(valid, abs(x), 0)
    unit = select(valid, abs(y), 1)
    (largest,) = repeat([unit], lambda part: part * 2 <= rest, lambda part: [part * 2])
    rest, _ = repeat(
        [rest, largest],
        lambda rest, part: rest >= unit,
        lambda rest, part: [select(rest >= part, rest - part, rest), part * 0.5],
    )
    rest = select((rest != 0) & ((x < 0) ^ (y < 0)), unit - rest, rest)
    return select(valid, rest.apply(math.CopySignOp, y), nan)


def _atan2(x: Scalar, y: Scalar) -> Scalar:
    """Compilers may expand `math.atan2` through `x / y`, which is NaN for two zeros or two infinities."""
    zeros = (x == 0) & (y == 0)
    infinities = (abs(x) == inf) & (abs(y) == inf)
    across = select(zeros | infinities, y.like(1).apply(math.CopySignOp, y), y)
    return select(infinities, 1, abs(x)).apply(math.Atan2Op, across).apply(math.CopySignOp, x)


def _erf(x: Scalar) -> Scalar:
    """LLVM has no erf, and MLIR expands only that of float32. float64 takes a series with no cancellation."""
    if x.dtype != FLOAT64:
        return x.apply(math.ErfOp)
    size = abs(x).minimum(ERF_IS_ONE)
    square = size * size

    def horner(total: Scalar, step: Scalar) -> Scalar:
        return total * square / (x.like(ERF_TERMS + 0.5) - step.astype(FLOAT64)) + 1

    series = fold_range(constant(0), constant(ERF_TERMS), x.like(1), horner)
    result = size * (2 / sqrt(pi)) * series * (square * -1).apply(math.ExpOp)
    return select(size == ERF_IS_ONE, 1, result.minimum(1)).apply(math.CopySignOp, x)


def _math(op: MakeOp) -> Callable[..., Scalar]:
    return lambda x: x.apply(op)


FORMULAS: dict[Schema, Callable[..., Scalar]] = {
    pd.abs: Scalar.__abs__,
    pd.exp: _math(math.ExpOp),
    pd.expm1: _math(math.ExpM1Op),
    pd.log: _math(math.LogOp),
    pd.log1p: _math(math.Log1pOp),
    pd.sqrt: _math(math.SqrtOp),
    pd.sin: _math(math.SinOp),
    pd.cos: _math(math.CosOp),
    pd.tanh: _math(math.TanhOp),
    pd.erf: _erf,
    pd.floor: _math(math.FloorOp),
    pd.atan2: _atan2,
    pd.add: operator.add,
    pd.subtract: operator.sub,
    pd.multiply: operator.mul,
    pd.divide: operator.truediv,
    pd.floor_divide: floor_divide,
    pd.remainder: _remainder,
    pd.elementwise_pow: _power,
    pd.maximum: Scalar.maximum,
    pd.equal: operator.eq,
    pd.less_than: operator.lt,
    pd.less_equal: operator.le,
    pd.where: select,
}


@converts(*FORMULAS)
def _elementwise(call: Call, out: ResultType) -> Tensor:
    formula = FORMULAS[call.op]
    return compute(out.shape, out.dtype, lambda *given: formula(*map(Scalar.widened, given)), *call.tensors())


@converts(pd.cast)
def _cast(out: ResultType, x: Tensor) -> Tensor:
    return cast(x, out.dtype)
