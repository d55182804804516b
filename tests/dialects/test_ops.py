"""Takes every row of `cases/` through the same tests. `-k conv2d` picks the rows of one op."""

from functools import cached_property

import ml_dtypes
import numpy as np
import pytest
from case import all_cases, case_names, cotangents, floating, run
from compare import assert_close
from native_support import natively

import xdsl_paddle as pdx
from xdsl_paddle.dialects import pd
from xdsl_paddle.dialects.core.traits import Random
from xdsl_paddle.dialects.ir.analysis import Analysis
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.dialects.shapes import dims

CASES = all_cases()
NAMES = case_names(CASES)
STEP = 1e-6
EPSILON = {name: float(ml_dtypes.finfo(name).eps) for name in ("float64", "float32", "float16", "bfloat16")}
WITHIN = {name: max(1e-10, 16 * epsilon) for name, epsilon in EPSILON.items()}

FIRST_ROWS = sorted({[case.op for case in CASES].index(op) for op in {case.op for case in CASES}})
QUICK_ROWS = FIRST_ROWS[::2]


class Programs:
    """What the tests of one row share: the op, its gradient if it has one, and that decomposed."""

    def __init__(self, case, sizes=None, **options):
        self.case, self.forward = case, case.program(sizes, **options)
        self.all_sizes = [case.sizes(), *case.edge_sizes()] if sizes is None else [sizes]
        self.differentiable = is_differentiable(case)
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
        self.place, self.case = place, CASES[place]

    @cached_property
    def static(self):
        return Programs(self.case, self.case.sizes())

    @cached_property
    def dynamic(self):
        return Programs(self.case) if self.case.sizes() else self.static

    @cached_property
    def first_result(self):
        """A rule serves only where the other results have no cotangent."""
        several = len(pd.OPS[f"pd.{self.case.op}"].results) > 1
        return Programs(self.case, results=1) if several else self.dynamic

    @property
    def variants(self):
        return list(dict.fromkeys([self.static, self.dynamic, self.first_result]))


def is_differentiable(case):
    return any("float" in str(tensor.dtype) for tensor in case.inputs) and pd.OPS[f"pd.{case.op}"].differentiable


def takes_float64(case):
    return any(tensor.dtype == "float64" for tensor in case.inputs)


def stays_in_float64(case):
    """Elsewhere a finite difference would be noise."""
    dtypes = [tensor.dtype for tensor in case.inputs] + [*case.operands, *case.attributes.values()]
    narrow = ("float32", "float16", "bfloat16")
    return is_differentiable(case) and not any(isinstance(dtype, str) and dtype in narrow for dtype in dtypes)


def on_rows(applies=lambda case: True):
    """The first row of every other op is among the quick tests, and the others are slow."""
    rows = [
        pytest.param(place, id=NAMES[place], marks=[] if place in QUICK_ROWS else [pytest.mark.slow])
        for place, case in enumerate(CASES)
        if applies(case)
    ]
    return pytest.mark.parametrize("row", rows, indirect=True, scope="module")


@pytest.fixture(scope="module")
def row(request):
    return Row(request.param)


def assert_same(actual, expected, sizes, same_dtype=True):
    assert_close(actual, expected, WITHIN, WITHIN, same_dtype=same_dtype, what=f"at {sizes}:")


def assert_slopes(function, grad, inputs, sizes):
    """Compares `grad`, the vjp of `function`, with a central difference along a random direction for each input."""
    outputs = run(function, *inputs)
    assert all(x.dtype == np.float64 for x in floating(inputs + outputs))
    finite = [np.isfinite(out) for out in floating(outputs)]
    weights = [np.where(counts, w, 0) for counts, w in zip(finite, cotangents(outputs, seed=2), strict=True)]
    places = [place for place, x in enumerate(inputs) if floating([x])]
    gradients = run(grad, *inputs, *weights)[len(outputs) :]
    for place, gradient, direction in zip(places, gradients, cotangents(inputs, seed=3), strict=True):
        above, below = (
            floating(run(function, *inputs[:place], np.asarray(inputs[place] + step * direction), *inputs[place + 1 :]))
            for step in (STEP, -STEP)
        )
        parts = zip(weights, above, below, finite, strict=True)
        slope = sum(np.sum(w[counts] * (a[counts] - b[counts])) for w, a, b, counts in parts) / (2 * STEP)
        assert_close(np.sum(gradient * direction), slope, 1e-5, 1e-6, what=f"input {place} at {sizes}:")


def op_names(program):
    return [op.name for op in main_function(program.module).body.walk() if not op.regions and op.results]


def test_every_op_has_a_row():
    assert sorted(set(pd.OPS) - {f"pd.{case.op}" for case in CASES}) == []


@on_rows()
def test_values(row):
    """The decomposition against the grad op, and the op against NumPy."""
    for programs in row.variants:
        assert set(op_names(programs.low)) <= pdx.PRIMITIVES | pdx.LIBRARY_OPS
        for (sizes, inputs, outputs, arguments), results in zip(programs.samples, programs.expected, strict=True):
            assert_same(run(programs.low, *arguments), results, sizes)
            if row.case.numpy and 0 not in sizes.values():  # NumPy refuses many empty arrays
                expected = row.case.numpy(*row.case.arguments(inputs)[0])
                expected = (list(expected) if isinstance(expected, list | tuple) else [expected])[: len(outputs)]
                assert_same(outputs[: len(expected)], [*map(np.asarray, expected)], sizes, same_dtype=False)


@on_rows()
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


@on_rows()
def test_text_round_trip(row):
    sizes, _, _, arguments = row.dynamic.samples[0]
    parsed = pdx.parse(text := str(row.dynamic.grad))
    assert str(parsed) == text
    assert_same(run(parsed, *arguments), row.dynamic.expected[0], sizes)


@pytest.mark.slow
@on_rows(stays_in_float64)
def test_finite_differences(row):
    """At first and second order."""
    assert_slopes(row.static.forward, row.static.grad, row.case.arrays(), row.case.sizes())
    programs = row.first_result
    sizes, _, _, arguments = programs.samples[0]
    assert_slopes(programs.grad, pdx.vjp(programs.grad), arguments, sizes)


@pytest.mark.slow
@on_rows(is_differentiable)
def test_the_gradient_of_the_decomposition(row):
    programs = row.first_result
    late = pdx.vjp(pdx.decompose(programs.forward))
    for place in (0, -1):
        sizes, *_, arguments = programs.samples[place]
        assert_same(run(late, *arguments), programs.expected[place], sizes)


@pytest.mark.slow
@on_rows(lambda case: f"pd.{case.op}" in pdx.PRIMITIVES or case is next(each for each in CASES if each.op == case.op))
def test_native(row):
    """Compiled against interpreted. A composite has one row here, and its recorded cases are compiled too."""
    programs = row.dynamic
    fast = pdx.compile(programs.low)
    assert set(fast.numpy_ops).isdisjoint(pdx.PRIMITIVES)
    for (sizes, *_, arguments), results in zip(programs.samples, programs.expected, strict=True):
        assert_same(run(fast, *arguments), results, sizes)
    assert fast.fallbacks == 0


@pytest.mark.slow
@on_rows(lambda case: f"pd.{case.op}" in pdx.PRIMITIVES or case.op.endswith(("conv2d", "_norm", "softmax")))
def test_native_in_a_narrower_dtype(row):
    """Composites hold only primitives, so just those that become kernels of their own are among the rows."""
    dtype = ("float32", "float16", "bfloat16")[row.place % 3]
    programs = Programs(row.case, dtype=dtype)
    arguments = row.case.arrays(dtype=dtype)
    arguments += cotangents(run(programs.forward, *arguments)) if programs.differentiable else []
    actual = natively(pdx.compile(programs.low), *arguments)
    expected = run(programs.low, *arguments)
    assert_close(actual, expected, 0, 16 * EPSILON[dtype], least_scale=1, what=dtype)


@pytest.mark.slow
@on_rows(stays_in_float64)
def test_jvp(row):
    """Against the grad op: the tangent that comes out weighs `g` as the gradient weighs the one that went in."""
    programs = row.dynamic
    (sizes, inputs, outputs, arguments), gradients = programs.samples[0], programs.expected[0]
    tangents = cotangents(inputs, seed=3)
    pushed = run(pdx.decompose(pdx.jvp(programs.forward)), *inputs, *tangents)[len(outputs) :]
    forward = sum(np.sum(t * g) for t, g in zip(pushed, arguments[len(inputs) :], strict=True))
    backward = sum(np.sum(t * g) for t, g in zip(tangents, gradients[len(outputs) :], strict=True))
    assert_close(float(forward), float(backward), 1e-9, 1e-9, what=f"at {sizes}:")


def can_be_batched(case):
    """Examples with random numbers of their own differ from single runs."""
    return bool(case.inputs) and not pd.OPS[f"pd.{case.op}"].has(Random)


@pytest.mark.slow
@on_rows(can_be_batched)
def test_vmap(row):
    """Against one run for each example. Only the first input is batched, or else all that are floating point."""
    first, second = row.case.arrays(), row.case.arrays(seed=1)
    over = [place for place, x in enumerate(first) if floating([x])] if row.place % 2 else []
    over, program = over or [0], row.dynamic.forward
    second = [second[place] if place in over else x for place, x in enumerate(first)]
    if [x.shape for x in run(program, *first)] != [x.shape for x in run(program, *second)]:
        second = first
    stacked = [np.stack([x, second[place]]) if place in over else x for place, x in enumerate(first)]
    expected = list(map(np.stack, zip(run(program, *first), run(program, *second), strict=True)))
    assert_same(run(pdx.vmap(program, [f"x{place}" for place in over]), *stacked), expected, over)


@pytest.mark.slow
@on_rows(takes_float64)
def test_half_precision(row):
    """The decomposed gradient in a half against the grad op in float32, on the same numbers."""
    case, sizes = row.case, row.case.sizes()
    earlier_rows = [other.op for other in CASES[: row.place]].count(case.op)
    dtype = ("float16", "bfloat16")[earlier_rows % 2]  # an op's rows take turns
    half, single = Programs(case, sizes, dtype=dtype), case.program(sizes, "float32")
    arguments = case.arrays(dtype=dtype)
    if half.differentiable:
        arguments, single = arguments + cotangents(run(half.forward, *arguments)), pdx.vjp(single)
    expected = run(single, *(x.astype(np.float32) if x.dtype == dtype else x for x in arguments))
    # A grad op may receive the rounded result, so its error is relative to the largest value.
    within = 4 * EPSILON[dtype]
    assert_close(run(half.low, *arguments), expected, 0, within, least_scale=1, same_dtype=False, what=dtype)
