"""A row of the case table. Each module in `cases/` has a list `CASES`, and `test_ops.py` drives them all."""

from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np

import xdsl_paddle as pdx

ORDINARY_SIZES = (3, 4, 2, 5)


@dataclass(frozen=True)
class Input:
    """A tensor operand. In `shape`, an int is always static, and a letter is a dim that may be dynamic.

    Equal letters get equal sizes, though the program is not told so. `draw(rng, shape, sizes)` gives the values,
    where `sizes` maps each letter to its size. The dim "~a" has the size of "a", or else is 1 and broadcasts.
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


def given(values, dtype="int64"):
    """A tensor that always holds `values`, though the program is not told so."""
    return Input(np.shape(values), lambda rng, shape, sizes: values, dtype)


def _replaced(value, change):
    if isinstance(value, list | tuple):
        return [_replaced(item, change) for item in value]
    return change(value) if isinstance(value, Input) else value


@dataclass
class Case:
    """`Case("sum", real("a", "b"), axis=1)`. An operand may also be a list of inputs, or None, and an
    attribute may be or hold an input.

    `at_least` gives the smallest valid size of a letter, where that is not 0. `numpy` computes the expected
    results, or the first few, from the operands' arrays.
    """

    op: str
    operands: tuple
    attributes: dict = field(default_factory=dict)

    def __init__(self, op, *operands, at_least=None, numpy=None, **attributes):
        self.op, self.operands, self.attributes = op, operands, attributes
        self.at_least, self.numpy = at_least or {}, numpy

    @property
    def inputs(self):
        found = []
        _replaced([self.operands, list(self.attributes.values())], found.append)
        return found

    def sizes(self):
        """An ordinary size for each letter. Neighbours differ, so that mixing up two axes shows."""
        dims = [dim for tensor in self.inputs for dim in tensor.shape if isinstance(dim, str)]
        letters = dict.fromkeys(dim.lstrip("~") for dim in dims)
        return {
            letter: ORDINARY_SIZES[place % len(ORDINARY_SIZES)] + max(self.at_least.get(letter, 0) - 1, 0)
            for place, letter in enumerate(letters)
        }

    def edge_sizes(self):
        """All letters at 1, each at 0, and all at 0, or as near as is valid. Then each "~" dim at 1."""
        ordinary = self.sizes()
        ones, least = ({letter: max(edge, self.at_least.get(letter, 0)) for letter in ordinary} for edge in (1, 0))
        edges = [ones, *(ordinary | {letter: size} for letter, size in least.items()), least]
        stretched = [dim for tensor in self.inputs for dim in tensor.shape if str(dim).startswith("~")]
        edges += [ordinary | {dim: 1} | zero for dim in stretched for zero in ({}, {dim[1:]: least[dim[1:]]})]
        return [sizes for place, sizes in enumerate(edges) if sizes not in [ordinary, *edges[:place]]]

    def arrays(self, sizes=None, seed=0, dtype="float64"):
        """The arguments of `program`. `dtype` takes the place of float64."""
        rng, sizes = np.random.default_rng(seed), self.sizes() if sizes is None else sizes
        return [np.asarray(x.draw(rng, _shape(x, sizes), sizes)).astype(_dtype(x, dtype)) for x in self.inputs]

    def arguments(self, values):
        """The operands and the attributes, with `values` in place of the inputs."""
        values = iter(values)
        operands, attributes = _replaced([self.operands, list(self.attributes.values())], lambda _: next(values))
        return operands, dict(zip(self.attributes, attributes, strict=True))

    def program(self, sizes=None, dtype="float64", results=None):
        """The op alone, static if `sizes` is given. `results` keeps only that many of its results."""

        def call(*tensors):
            operands, attributes = self.arguments(tensors)
            outputs = getattr(pdx.ops, self.op)(*operands, **attributes)
            return outputs[:results] if isinstance(outputs, list | tuple) else outputs

        return pdx.trace(call, [pdx.InputSpec(_shape(x, sizes or {}), _dtype(x, dtype)) for x in self.inputs])


def _shape(tensor, sizes):
    return tuple(dim if isinstance(dim, int) else sizes.get(dim, sizes.get(dim.lstrip("~"))) for dim in tensor.shape)


def _dtype(tensor, floating):
    return floating if tensor.dtype == "float64" else tensor.dtype


def run(program, *arrays, seed=0, **options):
    """The results as a list, even if there is one."""
    results = program(*arrays, seed=seed, **options)
    return list(results) if isinstance(results, tuple) else [results]


def floating(arrays):
    return [array for array in arrays if "float" in array.dtype.name]


def cotangents(outputs, seed=1):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.uniform(-1, 1, out.shape)).astype(out.dtype) for out in floating(outputs)]


def all_cases():
    files = sorted((Path(__file__).parents[1] / "cases").glob("*.py"))
    return [case for file in files for case in import_module(f"cases.{file.stem}").CASES]


def case_names(cases):
    """Such as "sum-1" and "sum-2"."""
    ops = [case.op for case in cases]
    return [f"{op}-{ops[: place + 1].count(op)}" for place, op in enumerate(ops)]
