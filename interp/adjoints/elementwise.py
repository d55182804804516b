"""Adjoints of elementwise ops."""

import numpy as np

from ...dialects import pd
from ...dialects.core.dtypes import Array
from .registry import adjoint


@adjoint(pd.elementwise_pow.grad)
def elementwise_pow_adjoint(x: Array, y: Array, g: Array) -> tuple[Array, Array]:
    by_base = np.where(y == 0, 0, y * np.power(x, y - 1))
    by_exponent = np.where((x == 0) & (y >= 0), 0, np.power(x, y) * np.log(x))
    return by_base * g, by_exponent * g


@adjoint(pd.atan2.grad)
def atan2_adjoint(x: Array, y: Array, g: Array) -> tuple[Array, Array]:
    radius = np.hypot(x, y)
    flat = (radius == 0) | np.isinf(radius)
    return np.where(flat, 0, y / radius / radius) * g, np.where(flat, 0, -x / radius / radius) * g


@adjoint(pd.bce_loss.grad)
def bce_loss_adjoint(input: Array, label: Array, g: Array) -> tuple[Array, Array]:
    of_yes = np.where(np.log(input) <= -100, 0, label / input)  # the logarithm has a floor
    slope = np.where((input == 0) | (input == 1), (input - label) * 1e12, (1 - label) / (1 - input) - of_yes)
    return slope * g, (np.maximum(np.log1p(-input), -100) - np.maximum(np.log(input), -100)) * g


@adjoint(pd.dropout.grad)
def dropout_adjoint(mask: Array, g: Array, p: Array | float, is_test: bool, mode: str) -> tuple[Array, Array]:
    share = 1 - np.asarray(p, g.dtype).reshape(())
    if is_test and mode == "upscale_in_train":
        dx = g
    elif is_test:
        dx = g * share
    elif mode == "upscale_in_train":
        dx = np.where(mask, g / share, 0)
    else:
        dx = np.where(mask, g, 0)
    return dx, np.zeros_like(p)


for _op, _function in {
    pd.cast: lambda g: g,
    pd.abs: lambda x, g: np.select([x > 0, x < 0], [g, -g]),
    pd.exp: lambda out, g: out * g,
    pd.expm1: lambda out, g: (1 + out) * g,
    pd.log: lambda x, g: g / x,
    pd.log1p: lambda x, g: g / (1 + x),
    pd.sqrt: lambda out, g: 0.5 * g / out,
    pd.rsqrt: lambda out, g: -0.5 * g * out * out * out,
    pd.reciprocal: lambda out, g: -g * out * out,
    pd.sin: lambda x, g: np.cos(x) * g,
    pd.cos: lambda x, g: -np.sin(x) * g,
    pd.tanh: lambda out, g: (1 - out) * (1 + out) * g,
    pd.erf: lambda x, g: np.exp(-np.square(x)) * 1.1283791670955126 * g,
    pd.sinh: lambda x, g: np.cosh(x) * g,
    pd.cosh: lambda x, g: np.sinh(x) * g,
    pd.asin: lambda x, g: g / np.sqrt(1 - x) / np.sqrt(1 + x),
    pd.acos: lambda x, g: -g / np.sqrt(1 - x) / np.sqrt(1 + x),
    pd.asinh: lambda x, g: g / np.hypot(1, x),
    pd.acosh: lambda x, g: g / (np.sqrt(x - 1) * np.sqrt(x + 1)),
    pd.floor: lambda g: np.zeros_like(g),
    pd.add: lambda g: (g, g),
    pd.subtract: lambda g: (g, -g),
    pd.multiply: lambda x, y, g: (y * g, x * g),
    pd.divide: lambda y, out, g: (g / y, -out * (g / y)),
    pd.remainder: lambda x, y, g: (g, -np.floor_divide(x, y) * g),
    pd.maximum: lambda x, y, g: tuple(np.select([a > b, a == b], [g, g / 2]) for a, b in ((x, y), (y, x))),
    pd.where: lambda condition, g: (np.where(condition, g, 0), np.where(condition, 0, g)),
    pd.relu: lambda out, g: np.where(out > 0, g, 0),
    pd.relu6: lambda out, g: np.where((out > 0) & (out < 6), g, 0),
    pd.hardsigmoid: lambda out, g, slope: np.where((out > 0) & (out < 1), slope * g, 0),
    pd.selu: lambda out, g, scale, alpha: np.where(out > 0, scale * g, (out + alpha * scale) * g),
    pd.sigmoid: lambda out, g: (out - out * out) * g,
}.items():
    adjoint(_op.grad)(_function)
