"""Primitives that compute each element from the operands' elements at the same place."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import BOOL, FLOATS, Array, DType
from ...dialects.errors import need
from .registry import kernel


def erf(x: Array) -> Array:
    from scipy import special  # slow to import

    return special.erf(x)


def _floor_divide(x: Array, y: Array) -> Array:
    need(y.all() or not x.size, "an integer is divided by zero")
    return x // y


def _power(x: Array, y: Array) -> Array:
    if x.dtype in FLOATS:
        # NumPy takes a square root for a lone exponent of 0.5, which differs from pow at -inf and -0.
        if y.size == 1 and y.item() == 0.5:
            return np.where(x == -np.inf, np.inf, x + 0) ** y
        return np.power(x, y)
    return np.where(y < 0, np.where(np.abs(x) == 1, x ** (y % 2), 0), x ** np.maximum(y, 0))


def _where(condition: Array, x: Array, y: Array) -> Array:
    if x.dtype == BOOL and not y.ndim:  # `and` and `or`, which NumPy does much faster than it selects
        if y:
            return ~condition | x
        return condition & x
    return np.where(condition, x, y)


@kernel(pd.cast)
def cast(x: Array, dtype: DType) -> Array:
    return x.astype(dtype)


for _op, _function in {
    pd.abs: lambda x: np.abs(x),
    pd.exp: lambda x: np.exp(x),
    pd.expm1: lambda x: np.expm1(x),
    pd.log: lambda x: np.log(x),
    pd.log1p: lambda x: np.log1p(x),
    pd.sqrt: lambda x: np.sqrt(x),
    pd.sin: lambda x: np.sin(x),
    pd.cos: lambda x: np.cos(x),
    pd.tanh: lambda x: np.tanh(x),
    pd.erf: erf,
    pd.floor: lambda x: np.floor(x),
    pd.add: lambda x, y: np.add(x, y),
    pd.subtract: lambda x, y: np.subtract(x, y),
    pd.multiply: lambda x, y: np.multiply(x, y),
    pd.divide: lambda x, y: np.divide(x, y),
    pd.floor_divide: _floor_divide,
    pd.remainder: lambda x, y: np.remainder(x, y),
    pd.elementwise_pow: _power,
    pd.maximum: lambda x, y: np.maximum(x, y),
    pd.atan2: lambda x, y: np.arctan2(x, y),
    pd.equal: lambda x, y: np.equal(x, y),
    pd.less_than: lambda x, y: np.less(x, y),
    pd.less_equal: lambda x, y: np.less_equal(x, y),
    pd.where: _where,
    pd.share_data: lambda x: x,
}.items():
    kernel(_op)(_function)
