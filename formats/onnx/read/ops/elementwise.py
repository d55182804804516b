"""Arithmetic, logic and activations.

The standard defines many activations as functions. They have readers all the same, since those functions overflow or
give a NaN gradient where our ops do not.
"""

from collections.abc import Callable
from functools import reduce
from math import inf

import numpy as np

from .....dialects import pd
from .....dialects.core.dtypes import BOOL, FLOAT64, FLOATS
from .....dialects.core.handler import current
from .....dialects.core.params import lift
from .....dialects.core.tensor import Tensor
from .....dialects.shapes.dims import Dim, provably_differ
from ..registry import Setting, Value, reads
from ..settings import chosen, sizes_tensor
from ..tensors import dtype_of

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Acos": pd.acos,
    "Acosh": pd.acosh,
    "Asin": pd.asin,
    "Asinh": pd.asinh,
    "Atan": pd.atan,
    "Atanh": pd.atanh,
    "BitwiseNot": pd.bitwise_not,
    "Ceil": pd.ceil,
    "Cos": pd.cos,
    "Cosh": pd.cosh,
    "Det": pd.det,
    "Erf": pd.erf,
    "Exp": pd.exp,
    "Expm1": pd.expm1,
    "Floor": pd.floor,
    "HardSwish": pd.hardswish,
    "IsNaN": pd.isnan,
    "Log": pd.log,
    "Log1p": pd.log1p,
    "Mish": pd.mish,
    "Neg": Tensor.__neg__,
    "Not": pd.logical_not,
    "Reciprocal": pd.reciprocal,
    "Relu": pd.relu,
    "Round": pd.round,
    "Sigmoid": pd.sigmoid,
    "Sign": pd.sign,
    "Sin": pd.sin,
    "Sinh": pd.sinh,
    "Softplus": pd.softplus,
    "Softsign": pd.softsign,
    "Sqrt": pd.sqrt,
    "Tan": pd.tan,
    "Tanh": pd.tanh,
}
# Each is folded over the inputs, of which most have just two.
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": pd.add,
    "And": pd.logical_and,
    "BitwiseAnd": pd.bitwise_and,
    "BitwiseOr": pd.bitwise_or,
    "BitwiseXor": pd.bitwise_xor,
    "Greater": pd.greater_than,
    "GreaterOrEqual": pd.greater_equal,
    "Less": pd.less_than,
    "LessOrEqual": pd.less_equal,
    "MatMul": pd.matmul,
    "Max": pd.maximum,
    "Min": pd.minimum,
    "Mul": pd.multiply,
    "Or": pd.logical_or,
    "Sub": pd.subtract,
    "Sum": pd.add,
    "Xor": pd.logical_xor,
}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x)


def _folded(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: reduce(function, inputs)


for _op_type, _function in UNARY.items():
    reads(_op_type)(_unary(_function))
for _op_type, _combine in BINARY.items():
    reads(_op_type)(_folded(_combine))


def _holds_sizes(x: Tensor) -> bool:
    """Whether the elements are known not to be negative. What is computed from such sizes should stay known."""
    return x.elements is not None and all(current().facts.at_most(0, dim) for dim in x.elements.flat)


@reads("Abs")
def absolute(x: Tensor) -> Tensor:
    if _holds_sizes(x):
        return x
    return pd.abs(x)


@reads("Equal")
def equal(x: Tensor, y: Tensor) -> Value:
    """torch's `expand` asks which sizes are -1, and the answer must be known for the result's sizes to be."""
    if x.elements is None or y.elements is None:
        return x == y
    same = x == y
    pairs: list[tuple[Dim, Dim]] = list(np.broadcast(x.elements, y.elements))  # pyright: ignore[reportAssignmentType]
    if all(a == b or provably_differ(a, b) for a, b in pairs):
        return np.array([a == b for a, b in pairs], BOOL).reshape(np.broadcast(x.elements, y.elements).shape)
    return same


@reads("Where")
def where(condition: Setting, x: Tensor, y: Tensor) -> Tensor:
    out = pd.where(condition, x, y)
    if isinstance(condition, Tensor) or x.elements is None or y.elements is None or not out.holds_sizes:
        return out
    return sizes_tensor(np.where(condition, x.elements, y.elements).flat, out)


@reads("Mean")
def mean(*inputs: Tensor) -> Tensor:
    return reduce(pd.add, inputs) / len(inputs)


def _rounds_apart(x: Tensor, y: Tensor) -> Tensor:
    """Where the integer `x / y` rounded toward 0 is one more than it is rounded down."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@reads("Div")
def divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in FLOATS:
        return x / y
    if _holds_sizes(x) and _holds_sizes(y):
        return x // y
    return x // y + _rounds_apart(x, y).astype(x.dtype)


@reads("Mod")
def modulo(x: Tensor, y: Tensor, *, fmod: int) -> Tensor:
    if not fmod or (_holds_sizes(x) and _holds_sizes(y)):
        return x % y
    if x.dtype in FLOATS:
        return pd.where(x < 0, -(-x % abs(y)), x % abs(y))
    return x % y - pd.where(_rounds_apart(x, y), y, 0)


@reads("Pow")
def power(x: Tensor, y: Setting) -> Tensor:
    if x.dtype in FLOATS and not isinstance(y, Tensor) and y.size == 1 and y.ndim <= x.ndim:
        return pd.pow(x, float(y.item()))
    if x.dtype not in FLOATS and y.dtype in FLOATS:
        return pd.elementwise_pow(x.astype(FLOAT64), lift(y).astype(FLOAT64)).astype(x.dtype)
    return pd.elementwise_pow(x, lift(y).astype(x.dtype))


@reads("BitShift")
def bit_shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    shift = chosen("direction", direction, {"LEFT": pd.bitwise_left_shift, "RIGHT": pd.bitwise_right_shift})
    return shift(x, y, is_arithmetic=x.dtype.kind == "i")


@reads("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == -inf) & bool(detect_negative)) | ((x == inf) & bool(detect_positive))


@reads("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only 8-bit floats."""
    return x.astype(dtype_of(to))


@reads("CastLike")
def cast_like(x: Setting, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Value:
    if isinstance(x, np.ndarray) and like.dtype in FLOATS:
        with np.errstate(over="ignore"):
            return x.astype(like.dtype)
    return lift(x).astype(like.dtype)


@reads("Clip")
def clip(x: Tensor, min: Setting | None = None, max: Setting | None = None) -> Tensor:
    """Where the bounds cross, `max` wins."""
    if min is not None:
        x = pd.clip(x, lift(min).astype(x.dtype))
    if max is not None:
        x = pd.clip(x, None, lift(max).astype(x.dtype))
    return x


@reads("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return pd.celu(x, alpha)


@reads("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return pd.elu(x, alpha)


@reads("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return pd.selu(x, gamma, alpha)


@reads("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return pd.gelu(x, chosen("approximation", approximate, {"none": False, "tanh": True}))


@reads("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return pd.hardsigmoid(x, alpha, beta)


@reads("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return pd.leaky_relu(x, alpha)


@reads("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return pd.where(x > 0, x, x * slope)
