"""A row of the case table. Each module in `cases/` has a list `CASES`, and `test_ops.py` drives them all."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Input:
    """A tensor operand. In `shape`, an int is always static, and a letter is a dim that may be dynamic.

    Equal letters get equal sizes, though the program is not told so. `draw(rng, shape, sizes)` gives the values,
    where `sizes` maps each letter to its size.
    """

    shape: tuple
    draw: object
    dtype: str = "float64"


def real(*shape, low=-2.0, high=2.0):
    return Input(shape, lambda rng, shape, sizes: rng.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.3, high=2.0)


def probability(*shape):
    return real(*shape, low=0.1, high=0.9)


def mask(*shape):
    return Input(shape, lambda rng, shape, sizes: rng.random(shape) < 0.5, "bool")


def integer(*shape, low=-9, high=9, dtype="int64"):
    return Input(shape, lambda rng, shape, sizes: rng.integers(low, high, shape), dtype)


def index(*shape, into, negative=False, dtype="int64"):
    """Indices, with repeats, into an axis whose size is `into`: an int or a letter."""

    def draw(rng, shape, sizes):
        size = sizes.get(into, into)
        return rng.integers(-size if negative else 0, size, shape) if size else np.zeros(shape)

    return Input(shape, draw, dtype)


@dataclass
class Case:
    """`Case("sum", real("a", "b"), axis=1)`. An operand may also be a list of inputs, or None.

    `at_least` gives the smallest valid size of a letter, where that is not 0. `numpy` computes the expected
    results from the operands' arrays.
    """

    op: str
    operands: tuple
    attributes: dict = field(default_factory=dict)

    def __init__(self, op, *operands, at_least=None, numpy=None, **attributes):
        self.op, self.operands, self.attributes = op, operands, attributes
        self.at_least, self.numpy = at_least or {}, numpy


def all_cases():
    files = sorted((Path(__file__).parent / "cases").glob("*.py"))
    return [case for file in files for case in import_module(f"cases.{file.stem}").CASES]
