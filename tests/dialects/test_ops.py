"""Takes every row of `cases/` through the same tests. `-k conv2d` picks the rows of one op."""

from collections import Counter
from functools import cached_property

import ml_dtypes
import numpy as np
import pytest
from case import all_cases, cotangents, floating, run

import xdsl_paddle as pdx
from xdsl_paddle.dialects import pd
from xdsl_paddle.dialects.ir.analysis import Analysis
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.dialects.shapes import dims

CASES = all_cases()
STEP = 1e-6


class Programs:
    """What the tests of one row share: the op, its gradient if it has one, and that decomposed."""

    def __init__(self, case, sizes=None, **options):
        self.case, self.forward = case, case.program(sizes, **options)
        self.all_sizes = [case.sizes(), *case.edge_sizes()] if sizes is None else [sizes]
        has_floats = any("float" in str(tensor.dtype) for tensor in case.inputs)
        self.differentiable = has_floats and pd.OPS[f"pd.{case.op}"].differentiable
        self.grad = pdx.vjp(self.forward) if self.differentiable else self.forward
        self.low = pdx.decompose(self.grad)

    @cached_property
    def samples(self):
        """For each choice of sizes: the sizes, the inputs, the outputs, and the arguments of `grad`."""
        samples = []
        for sizes in self.all_sizes:
            inputs = self.case.arrays(sizes)
            outputs = run(self.forward, *inputs)
            samples.append((sizes, inputs, outputs, inputs + (cotangents(outputs) if self.differentiable else [])))
        return samples

    @cached_property
    def expected(self):
        return [run(self.grad, *arguments) for *_, arguments in self.samples]


class Row:
    def __init__(self, place):
        self.place, self.case = place, (case := CASES[place])
        self.static = Programs(case, case.sizes())
        self.dynamic = Programs(case) if case.sizes() else self.static
        self.variants = [self.static, self.dynamic] if case.sizes() else [self.static]
        if len(pd.OPS[f"pd.{case.op}"].results) > 1:
            # A rule serves only where the other results have no cotangent.
            self.variants.append(Programs(case, results=1))


def names():
    seen = Counter()
    return [seen.update([case.op]) or f"{case.op}-{seen[case.op]}" for case in CASES]


@pytest.fixture(scope="module", params=range(len(CASES)), ids=names())
def row(request):
    return Row(request.param)


def assert_same(actual, expected, sizes, tolerance=None):
    for place, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
        where = f"result {place} at {sizes}"
        assert mine.shape == np.shape(theirs), where
        if floating([mine]):
            within = tolerance or max(1e-10, 16 * float(ml_dtypes.finfo(mine.dtype).eps))
            np.testing.assert_allclose(mine.astype(float), np.asarray(theirs, float), within, within, err_msg=where)
        else:
            np.testing.assert_array_equal(mine, theirs, err_msg=where)


def assert_slopes(function, grad, inputs, sizes):
    """Compares `grad`, the vjp of `function`, with a central difference along a random direction for each input."""
    outputs = run(function, *inputs)
    if not all(x.dtype == np.float64 and np.isfinite(x).all() for x in floating(inputs + outputs)):
        return  # a difference would be noise
    weights = cotangents(outputs, seed=2)
    places = [place for place, x in enumerate(inputs) if floating([x])]
    gradients = run(grad, *inputs, *weights)[len(outputs) :]
    for place, gradient, direction in zip(places, gradients, cotangents(inputs, seed=3), strict=True):
        above, below = (
            floating(run(function, *inputs[:place], np.asarray(inputs[place] + step * direction), *inputs[place + 1 :]))
            for step in (STEP, -STEP)
        )
        slope = sum(np.sum(w * (a - b)) for w, a, b in zip(weights, above, below, strict=True)) / (2 * STEP)
        np.testing.assert_allclose(np.sum(gradient * direction), slope, 1e-5, 1e-6, err_msg=f"input {place} at {sizes}")


def op_names(program):
    return [op.name for op in main_function(program.module).body.ops][:-1]


def test_every_op_has_a_row():
    assert sorted(set(pd.OPS) - {f"pd.{case.op}" for case in CASES}) == []


def test_values(row):
    """The decomposition against the grad op, and the op against NumPy."""
    for programs in row.variants:
        assert set(op_names(programs.low)) <= pdx.PRIMITIVES
        for (sizes, inputs, outputs, arguments), results in zip(programs.samples, programs.expected, strict=True):
            assert_same(run(programs.low, *arguments), results, sizes)
            if row.case.numpy and 0 not in sizes.values():  # NumPy refuses many empty arrays
                expected = row.case.numpy(*row.case.arguments(inputs)[0])
                expected = (list(expected) if isinstance(expected, list | tuple) else [expected])[: len(outputs)]
                assert_same(outputs[: len(expected)], expected, sizes)


def test_shapes(row):
    """Inferred dims against actual ones, and the decomposition's size against the dims' sizes."""
    analysis = Analysis(main_function(row.dynamic.forward.module))
    for sizes, inputs, outputs, _ in row.dynamic.samples:
        known = {f"x{place}.{axis}": size for place, x in enumerate(inputs) for axis, size in enumerate(x.shape)}
        for inferred, actual in zip(analysis.outputs, outputs, strict=True):
            assert inferred.dtype == actual.dtype
            for dim, size in zip(inferred.shape, actual.shape, strict=True):
                assert not dims.symbols(dim) <= known.keys() or dims.substitute(dim, known) == size, sizes
    if sizes := row.case.sizes():
        large = Programs(row.case, {letter: size + 840 for letter, size in sizes.items()})
        assert len(op_names(large.low)) <= max(len(op_names(programs.low)) for programs in row.variants)


def test_text_round_trip(row):
    sizes, _, _, arguments = row.dynamic.samples[0]
    parsed = pdx.parse(text := str(row.dynamic.grad))
    assert str(parsed) == text
    assert_same(run(parsed, *arguments), row.dynamic.expected[0], sizes)


def test_derivatives(row):
    """Finite differences at first and second order, and the gradient of the decomposed forward op."""
    if not row.static.differentiable:
        return
    assert_slopes(row.static.forward, row.static.grad, row.case.arrays(), row.case.sizes())
    programs = row.variants[-1]
    late, second = pdx.vjp(pdx.decompose(programs.forward)), pdx.vjp(programs.grad)
    for place, ((sizes, *_, arguments), results) in enumerate(zip(programs.samples, programs.expected, strict=True)):
        if place == 0 or place == len(programs.samples) - 1:
            assert_same(run(late, *arguments), results, sizes)
    sizes, _, _, arguments = programs.samples[0]
    assert_slopes(programs.grad, second, arguments, sizes)


def test_native(row):
    """Compiled against interpreted, in float64 and in one narrower dtype."""
    programs = row.dynamic
    fast = pdx.compile(programs.low)
    for (sizes, *_, arguments), results in zip(programs.samples, programs.expected, strict=True):
        assert_same(run(fast, *arguments), results, sizes)
    dtype = ("float32", "float16", "bfloat16")[row.place % 3]
    programs = Programs(row.case, dtype=dtype)
    arguments = row.case.arrays(dtype=dtype)
    arguments += cotangents(run(programs.forward, *arguments)) if programs.differentiable else []
    for actual, wanted in zip(run(pdx.compile(programs.low), *arguments), run(programs.low, *arguments), strict=True):
        largest = np.max(np.abs(wanted.astype(float)), initial=1, where=np.isfinite(wanted))
        assert_same([actual], [wanted], dtype, 16 * float(ml_dtypes.finfo(dtype).eps) * largest)


def test_half_precision(row):
    """The decomposed gradient in a half against the grad op in float32, on the same numbers."""
    case, sizes = row.case, row.case.sizes()
    dtype = ("float16", "bfloat16")[
        [other.op for other in CASES[: row.place]].count(case.op) % 2
    ]  # an op's rows take turns
    if not any(tensor.dtype == "float64" for tensor in case.inputs):
        return
    half, single = Programs(case, sizes, dtype=dtype), case.program(sizes, "float32")
    arguments = case.arrays(dtype=dtype)
    if half.differentiable:
        arguments, single = arguments + cotangents(run(half.forward, *arguments)), pdx.vjp(single)
    expected = run(single, *(x.astype(np.float32) if x.dtype == dtype else x for x in arguments))
    for actual, wanted in zip(run(half.low, *arguments), expected, strict=True):
        # A grad op may receive the rounded result, so its error is relative to the largest value.
        largest = np.max(np.abs(wanted.astype(float)), initial=1, where=np.isfinite(wanted))
        assert_same([actual], [wanted], sizes, 4 * float(ml_dtypes.finfo(dtype).eps) * largest)
