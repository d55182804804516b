"""`convert-pd-to-linalg`. IREE runs the result, and the interpreter gives the expected values."""

from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import product

import numpy as np
import pytest
from case import cotangents, run
from compare import assert_close
from random_programs import RandomProgram
from support import ROOT, lowered, op_names, random_arrays, traced
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser

import xdsl_paddle as pdx
from xdsl_paddle import InputSpec, ops
from xdsl_paddle.formats.linalg.module import convert_to_linalg

DIALECTS = ("builtin", "func", "linalg", "tensor", "arith", "math", "scf", "cf")
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 5.5, 1e-10, -7.25, 50]
CONSTANTS = [[np.inf, -np.inf, np.nan, 1], [0.0, -0.0], [123456792.0, 0.1], [-np.inf] * 3, [0.1, 0.2], [np.nan, 1] * 60]
rng = np.random.default_rng(0)  # for the table of samples alone, so that no data depends on the order of tests


@pytest.fixture
def iree():
    pytest.importorskip("iree.compiler")
    return import_module("run_on_iree")


def converted(program):
    module = program.module.clone()
    convert_to_linalg(module)
    return module


def real(*shape, dtype="float32"):
    return rng.uniform(-2, 2, shape).astype(dtype)


def pairs(values, dtype):
    return [np.array(side).astype(dtype) for side in zip(*product(values, values), strict=True)]


def assert_same(actual, expected, exact=False):
    assert_close(actual, expected, TOLERANCES, TOLERANCES)
    if exact:  # the sign of a zero too
        assert [x.tobytes() for x in actual] == [x.tobytes() for x in expected]


@dataclass
class Sample:
    function: object
    specs: list
    runs: list
    exact: bool = False

    @cached_property
    def program(self):
        return pdx.decompose(traced(self.function, *self.specs, dtype="float32"))


def broadcasting(x, y):
    total = x * y + ops.where(x < y, x - y, x / (abs(y) + 1))
    return total, ops.reduce_as(total, x), ops.reduce_as(total, y), ops.expand(y, total.shape), ops.max(total, 0)


def functions(x, y):
    unary = (ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt, ops.sin, ops.cos, ops.tanh, ops.erf, ops.floor)
    return [*(f(x) for f in unary), x**y, x % y, ops.atan2(x, y), ops.maximum(x, y), x == y, x <= y]


def integers(x, y):
    arithmetic = [x + y, x - y, x * y, x // ops.where(y == 0, 1, y), x**y, ops.maximum(x, y), x < y, ops.max(x)]
    return [*arithmetic, x.astype("float32"), x.astype("bool"), x.astype("int16")]


def booleans(x, y, index):
    puts = [ops.put_along_axis(x, index, y, 1, how) for how in ("assign", "add", "mul", "amax")]
    return [*puts, x @ y.T, x < y, x == y, *ops.argsort(x, 1), ops.concat([x, y]), ops.max(x, 0), x.astype("float16")]


def halves(x, y, index):
    wide = x.astype("float32")
    casts = [x.astype(dtype) for dtype in ("float64", "int32", "bool")]
    return [x * y, ops.exp(x), x.sum(0), x @ x.T, ops.cumsum(x, 1), ops.index_select(wide, index, 1), wide + 1, *casts]


def movement(x, y):
    cuts = [x[1:], x[:, ::-2], x[:, y.shape[0] // 2 :: 3]]
    shapes = [x.reshape([x.shape[1], 2, x.shape[0], 2]), x.reshape([-1]), x.transpose([2, 0, 1]), ops.shape(x)]
    return [*cuts, *shapes, ops.concat([x, y], 1), ops.share_data(x), ops.arange(0, x.shape[1] - 1), x.sum([0, 2])]


def products(x, y, w):
    return x @ y, ops.matmul(y, x, True, True), x @ w, ops.matmul(x, w.reshape([1, 2, 4]), transpose_y=True)


def windows(x):
    window = {"kernel_sizes": [2, 3], "strides": [2, 1], "paddings": [1, 2, 1, 3], "dilations": [1, 2]}
    columns = ops.unfold(x, **window)
    return columns, ops.fold(columns, x.shape[2:], **window)


def indexing(x, index, values, rows, slices):
    puts = [ops.put_along_axis(x, index, values, 1, how) for how in ("assign", "add", "mul", "amax")]
    few = ops.put_along_axis(x, ops.full([x.shape[0], 2], -1, "int64"), 1.5, 1, "add")
    return [
        *puts,
        few,
        ops.take_along_axis(x, index, 1),
        ops.index_select(x, rows, 1),
        ops.index_add(x, rows, slices, 1),
    ]


def indexing_run(height, width, used, count):
    index, rows = rng.integers(-width, width, (used, count), "int32"), rng.integers(-width, width, count)
    return real(height, width), index, real(used, count), rows, real(height, count)


def ordering(x):
    sorts = [*ops.argsort(x, 1), *ops.argsort(x, 0, descending=True)]
    return [*sorts, ops.cumsum(x, 1), ops.cumprod(x, 0), ops.logcumsumexp(x, 1), ops.max(x, 1), ops.nonzero(x > 0)]


def sizes_from_data(x, sizes):
    chosen = ops.masked_select(x, x > 0)
    return (
        ops.reshape(x, sizes),
        ops.expand(x[:1], [sizes[1], -1]),
        ops.slice(x, [1], sizes[:1], [5]),
        chosen * chosen.sum(),
    )


def shared_beginnings(x, y):
    """Left to itself, IREE writes these into one buffer."""
    parts = x + 1, ops.exp(x - y)
    return [ops.concat([ops.expand(y.sum() * 5, [3]), part]) for part in reversed(parts)]


def widened_then_read(x, index, y):
    """Left to itself, IREE puts these on the stack."""
    wide = x.astype("float64")
    scattered = ops.put_along_axis(wide, index, 2.0, 0, "mul")
    masked = ops.where(x > 0, ops.index_add(ops.full_like(x, 0), index, ops.full(index.shape, 1.0)), 0.0)
    return ops.take_along_axis(scattered, index, 0), ops.index_select(wide, index) * y, masked * y.astype("float32")


def constants(x):
    tables = [ops.assign_value([len(row)], dtype, row) for row in CONSTANTS for dtype in TOLERANCES]
    flags = ops.assign_value([150], "bool", [True, False, False] * 50)
    fills = [ops.full(x.shape, value, dtype) for value, dtype in [(-0.0, "f4"), (-np.inf, "f2"), (200, "uint8")]]
    draws = [ops.uniform(x.shape, dtype=dtype, seed=7) for dtype in ("float32", "float64")]
    return [*tables, flags, *fills, *draws, ops.uniform(x.shape, seed=7, call_seed=ops.seed_of_call() + 3)]


MATRIX = [None, None]
SAMPLES = {
    "broadcasting": Sample(
        broadcasting,
        [MATRIX, MATRIX],
        [
            (real(*x), real(*y))
            for x, y in [((3, 20), (3, 20)), ((3, 1), (1, 20)), ((1, 1), (2, 5)), ((0, 4), (1, 4)), ((1, 1), (3, 0))]
        ],
    ),
    **{
        dtype: Sample(functions, [InputSpec(["n"], dtype)] * 2, [pairs(v, dtype) for v in (SPECIAL, [0.3])])
        for dtype in ("float32", "float64")
    },
    "integers": Sample(
        lambda *sides: [result for pair in zip(sides[::2], sides[1::2], strict=True) for result in integers(*pair)],
        [InputSpec(["n"], dtype) for dtype in INTEGERS for _ in "xy"],
        [[side for dtype in INTEGERS for side in pairs([0, 1, -1, 2, -3, 7, 127, np.iinfo(dtype).min], dtype)]],
    ),
    **{
        dtype: Sample(
            halves,
            [InputSpec(MATRIX, dtype), InputSpec([None], dtype), InputSpec([None], "int32")],
            [(real(n, 9, dtype=dtype), real(m, dtype=dtype), np.array([8, -9], "int32")) for n, m in [(5, 9), (1, 1)]],
        )
        for dtype in ("float16", "bfloat16")
    },
    "booleans": Sample(
        booleans,
        [InputSpec(["n", "m"], dtype) for dtype in ("bool", "bool", "uint8")],
        [(real(n, m) > 0, real(n, m) > 0, rng.integers(0, m, (n, m), "uint8")) for n, m in [(5, 7), (1, 1)]],
    ),
    "movement": Sample(
        movement,
        [[None, None, 4]] * 2,
        [(real(a, b, 4), real(a, c, 4)) for a, b, c in [(3, 7, 2), (1, 1, 1), (0, 3, 2), (2, 0, 3), (2, 3, 0)]],
    ),
    "products": Sample(
        products,
        [[None, None, 4], [None, 4, None], [4, 2]],
        [
            (real(a, m, 4), real(b, 4, n), real(4, 2))
            for a, b, m, n in [(2, 2, 3, 5), (1, 3, 1, 2), (3, 1, 2, 1), (0, 1, 2, 2), (2, 2, 0, 3)]
        ],
    ),
    "windows": Sample(
        windows, [[None] * 4], [(real(*shape),) for shape in [(2, 3, 5, 6), (1, 1, 1, 1), (0, 2, 3, 3), (1, 2, 0, 0)]]
    ),
    "indexing": Sample(
        indexing,
        [MATRIX, InputSpec(["used", "count"], "int32"), ["used", "count"], InputSpec([None], "int64"), MATRIX],
        [indexing_run(*sizes) for sizes in [(3, 5, 2, 11), (1, 1, 1, 1), (2, 3, 2, 0), (0, 2, 0, 3)]],
    ),
    "ordering": Sample(
        ordering,
        [MATRIX],
        [
            *((np.round(real(*shape)),) for shape in [(5, 37), (1, 1), (0, 3), (3, 0)]),
            (rng.choice([np.nan, np.inf, -np.inf, 0, -0.0, 1], (6, 9)).astype("float32"),),
        ],
    ),
    "sizes from data": Sample(
        sizes_from_data,
        [MATRIX, InputSpec([2], "int64")],
        [(real(4, 6), np.array(sizes)) for sizes in [(3, 8), (-1, 2), (0, -1)]]
        + [(-abs(real(1, 1)), np.array([1, 1]))],
    ),
    "shared beginnings": Sample(shared_beginnings, [[3], [3]], [(real(3), real(3))]),
    "widened, then read": Sample(
        widened_then_read,
        [[None], InputSpec([None], "int32"), InputSpec([None], "float64")],
        [(real(4), np.array([3, 0, 3, -2], "int32"), real(n, dtype="float64")) for n in (4, 1)],
    ),
    "constants": Sample(constants, [MATRIX], [(real(*shape),) for shape in [(3, 7), (1, 1), (0, 2)]], exact=True),
}


def test_the_samples_cover_every_primitive():
    assert {name for sample in SAMPLES.values() for name in op_names(sample.program)} == set(pdx.PRIMITIVES)


@pytest.mark.parametrize("name", SAMPLES)
def test_the_text_is_upstream_and_reads_back(name):
    module = converted(SAMPLES[name].program)
    module.verify()
    context = Context()
    for dialect in DIALECTS:
        context.register_dialect(dialect, get_all_dialects()[dialect])
    again = Parser(context, str(module)).parse_module()
    again.verify()
    assert str(again) == str(module) and "pd." not in str(module)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.peer
def test_iree_agrees_with_the_interpreter(name, iree):
    sample = SAMPLES[name]
    compiled = iree.on_cpu(sample.program)
    for arrays in sample.runs:
        assert_same(compiled(*arrays), run(sample.program, *arrays), sample.exact)


@pytest.mark.peer
def test_what_the_interpreter_refuses_stays_in_bounds(iree):
    def function(x, index, divisor):
        return ops.index_select(x, index), ops.index_add(x, index, index.astype("float32")), index // divisor

    compiled = iree.on_cpu(traced(function, InputSpec([None], "float32"), *[InputSpec(["n"], "int64")] * 2))
    index, divisor = np.array([1, 2, -3, 2**62, -(2**63)]), np.array([0, 0, 2, 1, -1])
    taken, added, quotient = compiled(np.array([10, 20], "float32"), index, divisor)
    np.testing.assert_equal(taken, [20, *[np.nan] * 4])
    assert (added.tolist(), quotient.tolist()) == ([10, 21], [0, 0, -2, 2**62, -(2**63)])
    assert np.isnan(compiled(np.zeros(0, "float32"), index, divisor)[0]).all()


@pytest.mark.peer
def test_long_axes_are_accurate_and_not_quadratic(iree):
    program = traced(lambda x: (x.sum(0), ops.cumsum(x, 0), ops.argsort(x, 0)[1]), [None, 2], dtype="float32")
    x = abs(random_arrays((300_000, 2), dtype="float32")[0] * 4 - 4)
    assert_same(iree.on_cpu(program)(x), run(program, x))


@pytest.mark.peer
def test_both_halves_of_a_split_run(iree):
    random = RandomProgram(3, "float32")
    forward, backward = pdx.split(lowered(random.program))
    assert "pd.elements" in str(backward)
    compiled_forward, compiled_backward = iree.on_cpu(forward), iree.on_cpu(backward)
    for inputs, seeds in random.runs():
        results = compiled_forward(*inputs)
        assert_same(results, run(forward, *inputs))
        saved = results[len(seeds) :]
        assert_same(compiled_backward(*saved, *seeds), run(backward, *saved, *seeds))


@pytest.mark.peer
def test_a_model_runs_with_default_flags(iree):
    model = pdx.load(ROOT / "examples" / "mlp.json")
    program, x = lowered(model), *random_arrays((5, 4), dtype="float32")
    arrays = [x, *cotangents(run(model, x))]
    assert_same(iree.on_cpu(program, iree.LOCAL)(*arrays), run(program, *arrays))


@pytest.mark.peer
def test_a_sum_along_a_dynamic_axis_compiles_for_cuda(iree):
    program = lowered(traced(lambda x, w: ops.softmax(x @ w), [None, 4], [4, None], dtype="float32"))
    assert b".target sm_80" in iree.compile_program(program, iree.CUDA)


@pytest.mark.peer
def test_primitives_need_not_be_in_core_form(iree):
    program = traced(lambda x, v: (ops.cumsum(x, 0, reverse=True), x @ v, ops.sum(x < v)), [None, 3], [3])
    text = """func.func @main(%x: tensor<?x3xf64>, %v: tensor<3xf64>) -> (tensor<?x3xf64>, tensor<?xf64>, tensor<i64>) {
      %0 = pd.cumsum %x, axis = 0, reverse = true : tensor<?x3xf64>
      %1 = pd.matmul %x, %v : tensor<?xf64>
      %2 = pd.less_than %x, %v : tensor<?x3xi1>
      %3 = pd.sum %2 : tensor<i64>
      func.return %0, %1, %3 : tensor<?x3xf64>, tensor<?xf64>, tensor<i64>
    }"""
    arrays = [x - 1 for x in random_arrays((4, 3), (3,))]
    assert_same(iree.on_cpu(pdx.parse(text))(*arrays), run(program, *arrays))


def test_a_composite_is_refused_and_nothing_changes():
    module = traced(lambda x: ops.softmax(x + x), [None]).module
    before = str(module)
    with pytest.raises(pdx.Error, match=r"pd\.softmax in @main is not a primitive; run pd-decompose"):
        convert_to_linalg(module)
    assert str(module) == before


def test_the_conversion_brings_in_no_float64():
    def function(x, index):
        return ops.cumprod(x, 0), x.sum(0), ops.index_add(x, index, x)

    assert "f64" not in str(converted(traced(function, ["n", 2], InputSpec(["n"], "int64"), dtype="float32")))


@pytest.mark.peer
def test_what_float32_alone_would_get_wrong(iree):
    def function(x, long, wide):
        table = ops.index_add(ops.full([1], 0), ops.full(long.shape, 0, "int64"), long)
        return ops.cumprod(x, 1), long.sum(), table, wide.astype("float16")

    compiled = iree.on_cpu(traced(function, [2, 5], [None], InputSpec([2], "float64"), dtype="float32"))
    x = np.float32([[1e-30, 1e30, -1e30, 1e-30, 1e-30], [0, 1e30, 1e30, 1e30, 1e30]])
    results = compiled(x, np.full(100_001, 0.1, "float32"), 1 + 2.0**-11 + np.array([1e-9, -1e-9]))
    products = [[1e-30, 1, -1e30, -1, -1e-30], [0] * 5]
    assert_close(
        results, list(map(np.array, [products, 10_000.1, [10_000.1], [1 + 2**-10, 1]])), 2e-6, same_dtype=False
    )


@pytest.mark.peer
def test_the_seed_is_an_input(iree):
    program = traced(lambda x: (ops.dropout(x)[0], ops.uniform([3], seed=5)), [None], dtype="float32")
    compiled, x = iree.on_cpu(program), np.ones(50, "float32")
    for seed in (0, 1, 2**62):
        assert_close(compiled(x, seed=seed), program(x, seed=seed))


@pytest.mark.peer
def test_sizes_that_do_not_fit_stop_the_call(iree):
    def function(x, y, z, shape):
        return x @ y, x.reshape(shape), ops.masked_select(x, x > 0) + z

    compiled = iree.on_cpu(traced(function, ["n"], [None], [None], InputSpec([2], "int64"), dtype="float32"))
    four, three, shape = np.ones(4, "float32"), np.ones(3, "float32"), np.array([2, -1])
    assert compiled(four, four, four, shape)[0] == 4
    for arrays in [(four, three, four, shape), (four, four, three, shape), (four, four, four, np.array([3, 2]))]:
        with pytest.raises(Exception, match="the sizes do not fit"):
            compiled(*arrays)


@pytest.mark.peer
def test_convolutions_and_products_are_named_ops(iree, tmp_path):
    def function(x, first, second, last):
        x = ops.conv2d(x, first, paddings=[1, 0, 2, 1], dilations=[1, 2])
        return ops.matmul(ops.conv2d(x, second, [2, 3], [1, 1], groups=2), last, transpose_y=True)

    weights = [(4, 3, 3, 2), (6, 2, 3, 2), (5, 3)]
    program = traced(function, [None, 3, None, 6], *weights, dtype="float32")
    gradient = pdx.vjp(program)
    pdx.save(gradient, tmp_path / "m.linalg.mlir")
    text = (tmp_path / "m.linalg.mlir").read_text()
    assert [text.count(f"linalg.{name} ") for name in ("conv_2d_nchw_fchw", "conv_2d_ngchw_gfchw")] == [3, 2]
    assert "linalg.matmul" in text
    compiled = iree.on_cpu(gradient)
    for image in [(2, 3, 7, 6), (1, 3, 2, 6), (0, 3, 4, 6)]:
        inputs = random_arrays(image, *weights, dtype="float32")
        arrays = [*inputs, *cotangents(run(program, *inputs))]
        assert_same(compiled(*arrays), run(gradient, *arrays))
