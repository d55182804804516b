"""Products, convolutions, attention, scatters, scans and sorts, at sizes around their tiles and between guard pages."""

import numpy as np
import pytest
from case import run
from native_support import assert_all_as_interpreted, assert_same, check_gradient, natively, plan_of, stages, use_cpu
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.native.kernels.matmul import blocking
from xdsl_paddle.native.runtime import control

INDEX = pdx.InputSpec([None], "int64")
SETTINGS = [
    pytest.param(("avx2", "float32", 1), id="avx2"),
    pytest.param(("avx512", "float32", 3), id="avx512, in threads", marks=pytest.mark.slow),
    pytest.param(("neon", "float64", 2), id="neon, float64, in threads", marks=pytest.mark.slow),
]


@pytest.fixture(params=SETTINGS)
def check(request, monkeypatch, eager_threads):
    """Holds a function and its gradient against the interpreter, at each list of shapes. Blocks are made small."""
    family, dtype, threads = request.param
    use_cpu(monkeypatch, family)
    monkeypatch.setattr(blocking, "L1_SHARE", 1 / 128)
    monkeypatch.setattr(blocking, "L2_SHARE", 1 / 32)
    monkeypatch.setattr(control, "BAND_BYTES", 1)

    def check(function, specs, shape_lists):
        program = traced(function, *specs, dtype=dtype)
        calls = []
        for shapes in shape_lists:
            inputs = [x - 1 for x in random_arrays(*shapes, dtype=dtype)]
            calls.append([*inputs, *random_arrays(*(out.shape for out in run(program, *inputs)), dtype=dtype, seed=1)])
        assert_all_as_interpreted(low := lowered(program), calls, threads=threads)
        return stages(low)

    return check


@pytest.mark.parametrize(("turn_x", "turn_y"), [(False, False), (True, True)])
def test_products_around_their_tiles(check, turn_x, turn_y):
    sizes = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (1, 40, 70), (40, 1, 70), (5, 15, 7), (6, 16, 8), (7, 17, 9)]
    sizes += [(11, 63, 65), (12, 64, 64), (13, 130, 129), (2200, 9, 3), (2, 2200, 3)]
    shapes = [[(k, m) if turn_x else (m, k), (n, k) if turn_y else (k, n)] for m, n, k in sizes]
    assert set(check(lambda x, y: ops.matmul(x, y, turn_x, turn_y), [[None, None]] * 2, shapes)) == {"product"}


def test_batches_that_broadcast_join_the_matrices(check):
    batches = [
        ((2, 3), (2, 3)),
        ((1, 3), (2, 1)),
        ((2, 1), (1, 3)),
        ((1, 1), (2, 3)),
        ((2, 3), (1, 1)),
        ((0, 3), (1, 3)),
    ]
    check(ops.matmul, [[None] * 4] * 2, [[(*a, 7, 5), (*b, 5, 20)] for a, b in batches])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int32", "float16", "bool"])
def test_products_of_other_dtypes(dtype):
    x, y = (np.random.default_rng(0).integers(0, 3, shape).astype(dtype) for shape in ((7, 9), (9, 18)))
    np.testing.assert_array_equal(
        pdx.compile(traced(ops.matmul, [None, 9], [9, None], dtype=dtype))(x, y), x @ y, strict=True
    )


IMAGES = [(2, 7, 7), (1, 9, 17), (3, 16, 33), (0, 8, 8), (1, 7, 8)]
CONVOLUTIONS = {
    "1x1": ((5, 4, 1, 1), {}),
    "1x1, strided": ((5, 4, 1, 1), {"strides": [2, 2]}),
    "3x3": ((7, 4, 3, 3), {"paddings": [1, 1]}),
    "3x3, strided": ((7, 4, 3, 3), {"paddings": [1, 1], "strides": [2, 2]}),
    "dilated and uneven": ((3, 4, 3, 2), {"paddings": [2, 0, 1, 3], "strides": [2, 3], "dilations": [2, 2]}),
    "grouped": ((6, 2, 3, 3), {"paddings": [1, 1], "groups": 2}),
    "two filters for a channel": ((8, 1, 3, 3), {"groups": 4, "strides": [2, 1]}),
}
DEPTHWISE = {
    "3x3": ((4, 1, 3, 3), {"paddings": [1, 1]}),
    "5x5, strided": ((4, 1, 5, 5), {"paddings": [2, 2], "strides": [2, 2]}),
    "dilated and uneven": ((4, 1, 2, 3), {"paddings": [0, 3, 4, 1], "strides": [2, 3], "dilations": [3, 2]}),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_and_its_gradients_are_products(check, name):
    filter, options = CONVOLUTIONS[name]
    shapes = [[(n, 4, h, w), filter] for n, h, w in IMAGES]
    names = check(lambda x, w: ops.conv2d(x, w, **options), [[None, 4, None, None], filter], shapes)
    assert names.count("product") >= 3


@pytest.mark.parametrize("name", DEPTHWISE)
def test_a_depthwise_convolution_and_its_gradients_are_direct(check, name):
    filter, options = DEPTHWISE[name]
    shapes = [[(n, 4, h, w), filter] for n, h, w in IMAGES]
    names = check(lambda x, w: ops.conv2d(x, w, groups=4, **options), [[None, 4, None, None], filter], shapes)
    assert names.count("depthwise") == 3 and "product" not in names


@pytest.mark.parametrize(("filter", "groups"), [((4, 3, 4, 4), 1), ((4, 1, 3, 3), 4)])
def test_a_transposed_convolution(check, filter, groups):
    def function(x, w):
        return ops.conv2d_transpose(x, w, strides=[2, 2], paddings=[1, 1], groups=groups)

    check(function, [[None, 4, None, None], filter], [[(n, 4, h, w), filter] for n, h, w in [*IMAGES, (1, 1, 1)]])


def test_a_transposed_convolution_with_fewer_rows_than_its_stride():
    program = traced(
        lambda x, w: ops.conv2d_transpose(x, w, [3, 1], [2, 2], dilations=[1, 2]), [1, 1, 2, None], [1, 3, 3, 2]
    )
    assert_all_as_interpreted(program, [random_arrays((1, 1, 2, 7), (1, 3, 3, 2))])


def test_a_block_of_a_network_with_channels_last(check):
    def function(x, w, d):
        x = ops.relu(ops.conv2d(x, w, paddings=[1, 1], data_format="NHWC"))
        return ops.conv2d(x, d, paddings=[1, 1], groups=5, data_format="NHWC")

    weights = [(5, 4, 3, 3), (5, 1, 3, 3)]
    check(
        function, [[None, None, None, 4], *weights], [[(n, h, w, 4), *weights] for n, h, w in [*IMAGES[:2], (1, 1, 1)]]
    )


def test_a_batch_norm_keeps_only_its_input_and_its_output():
    def loss(x, w, scale, bias):
        y = ops.batch_norm(ops.conv2d(x, w), ops.full([8], 0.0), ops.full([8], 1.0), scale, bias)[0]
        return (ops.conv2d(ops.relu6(y), w) ** 2).sum()

    shapes = [(4, 8, 64, 64), (8, 8, 1, 1), (8,), (8,)]
    fast = pdx.compile(pdx.grad(traced(loss, [None, 8, None, None], *shapes[1:], dtype="float32"), ["x1", "x2", "x3"]))
    arrays = random_arrays(*shapes, dtype="float32")
    assert fast.profile(*arrays).peak_bytes < 4.1 * arrays[0].nbytes  # those two, and a cotangent of each


def causal(scores):
    return scores + ops.triu(ops.full(scores.shape[-2:], -np.inf, scores.dtype), 1)


MASKS = {
    "none": lambda scores: scores * 0.3,
    "causal": causal,
    "selected": lambda scores: ops.where(ops.tril(ops.full(scores.shape[-2:], 1.0), 2) > 0, ops.tanh(scores), -np.inf),
    "from the other side": lambda scores: scores + ops.tril(ops.full(scores.shape[-2:], -np.inf, scores.dtype), -400),
}
HEADS = [["b", 2, "m", 8], ["b", 2, "n", 8], ["b", 2, "n", 5]]


def heads(b, m, n):
    return [(b, 2, m, 8), (b, 2, n, 8), (b, 2, n, 5)]


def attention(mask):
    return lambda q, k, v: ops.softmax(mask(ops.matmul(q, k, transpose_y=True))) @ v


@pytest.mark.parametrize("name", MASKS)
def test_attention_in_bands(check, name):
    sizes = [(3, 97, 97), (1, 200, 130), (1, 96, 210), (1, 1, 1), (0, 5, 5), (1, 0, 5)]
    assert "tiled" in check(attention(MASKS[name]), HEADS, [heads(*each) for each in sizes])


def test_attention_with_dropout_and_keys_that_heads_share(check):
    def function(q, k, v):
        return ops.dropout(ops.softmax(ops.matmul(q, k, transpose_y=True)), p=0.3)[0] @ v

    shapes = [[(2, 3, m, 8), (2, 1, n, 8), (2, 1, n, 8)] for m, n in [(100, 37), (3, 3)]]
    assert "tiled" in check(function, [["b", 3, "m", 8], ["b", 1, "n", 8], ["b", 1, "n", 8]], shapes)


def test_attention_takes_memory_in_proportion_to_the_sequence_and_skips_what_is_masked():
    plain, masked = (
        pdx.compile(lowered(traced(attention(MASKS[name]), *HEADS)), threads=1) for name in ("none", "causal")
    )
    short, long = ([np.empty(shape) for shape in (*heads(1, n, n), (1, 2, n, 5))] for n in (2048, 4096))
    assert plan_of(masked, *long).planned.layout.size <= 2.01 * plan_of(masked, *short).planned.layout.size
    assert plan_of(masked, *long).planned.work < 0.6 * plan_of(plain, *long).planned.work


def test_probabilities_that_are_returned_are_not_tiled():
    def function(q, k, v):
        return (p := ops.softmax(ops.matmul(q, k, transpose_y=True))) @ v, p

    program = traced(function, *HEADS)
    assert "tiled" not in stages(program)
    assert_all_as_interpreted(program, [random_arrays(*heads(1, 40, 40))])


@pytest.mark.parametrize("reduction", [ops.mean, ops.sum])
def test_cross_entropy_keeps_one_copy_of_its_logits(reduction):
    def loss(x, w, label):
        return reduction(ops.cross_entropy_with_softmax(x @ w, label.reshape([-1, 1]))[1])

    fast = pdx.compile(pdx.value_and_grad(traced(loss, [None, 8], [8, 4096], INDEX), ["x0", "x1"]))
    assert fast.profile(*random_arrays((500, 8), (8, 4096)), np.arange(500)).peak_bytes < 1.1 * 500 * 4096 * 8


@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(each, marks=pytest.mark.slow) for each in ("int64", "float16"))]
)
def test_scatters_scans_and_sorts(dtype, eager_threads):
    def function(x, index):
        wide = ops.expand(index.reshape([1, -1, 1]), [x.shape[0], index.shape[0], x.shape[2]])
        picked = ops.index_select(x, index, 1)
        puts = [ops.put_along_axis(x, wide, picked + 1, 1, reduce) for reduce in ("assign", "add", "amax")]
        sorts = [result for axis in (1, 2) for result in ops.argsort(x, axis, descending=axis == 1)]
        return [ops.index_add(x, index, picked, 1), ops.cumsum(x, 1), ops.cumsum(x, 2), *puts, *sorts]

    rng, calls = np.random.default_rng(0), []
    for shape, count in [((2, 5, 1), 9), ((1, 3, 8), 1), ((3, 17, 19), 40), ((2, 1, 33), 0), ((1, 1, 1), 3)]:
        calls.append([rng.integers(-3, 4, shape).astype(dtype), rng.integers(-shape[1], shape[1], count)])
    assert_all_as_interpreted(traced(function, [None] * 3, INDEX, dtype=dtype), calls, threads=3)


def test_nan_is_sorted_as_the_largest_value():
    fast = pdx.compile(traced(lambda x: [ops.argsort(x, 0, descending)[1] for descending in (False, True)], [None]))
    up, down = fast(np.array([np.nan, 1, np.inf, np.nan, 1, -2]))
    assert (up.tolist(), down.tolist()) == ([5, 1, 4, 2, 0, 3], [0, 3, 2, 1, 4, 5])


def test_many_terms_for_one_index_stay_accurate():
    fast = pdx.compile(traced(lambda x, i, v: ops.index_add(x, i, v, 0), [2], INDEX, [None], dtype="float32"))
    total = fast(np.zeros(2, "float32"), np.zeros(10**6, int), np.full(10**6, 0.1, "float32"))
    np.testing.assert_allclose(total, [1e5, 0], rtol=2e-7)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_and_powers_are_as_in_python(dtype):
    low = np.iinfo(dtype).min
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid([-7, -1, 0, 1, 6, 7], [-3, -1, 1, 2, 7]))
    fast = pdx.compile(traced(lambda x, y: (x // y, x % y, x**y), [None], [None], dtype=dtype))
    powers = [a**b if b >= 0 else int(a**b) if a else 0 for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert_same(natively(fast, x, y), [x // y, x % y, np.array(powers, dtype)])
    assert natively(fast, np.array([low], dtype), np.array([-1], dtype))[1] == 0  # which traps in C
    with pytest.raises(pdx.Error, match="divided by zero"):
        fast(x, y - 1)


def test_a_float64_is_rounded_to_a_half_once():
    x = np.array([1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-11, -1 - 3 * 2.0**-11 + 2.0**-40, 1e300, 1e-300, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            pdx.compile(traced(lambda x: x.astype("float16"), [None]))(x), x.astype("float16")
        )


@pytest.mark.parametrize("family", ["sse", "avx2", "avx512", "neon"])
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_a_copy_that_transposes(family, dtype, monkeypatch, eager_threads):
    use_cpu(monkeypatch, family)
    program = traced(lambda x: x[:, ::-1].transpose([2, 0, 3, 1]), ["a", "b", "c", "d"], dtype=dtype)
    shapes = [(2, 16, 2, 32), (1, 77, 3, 19), (2, 7, 1, 15), (1, 1, 1, 1), (2, 0, 2, 9), (1, 2, 2, 100)]
    calls = [[np.arange(np.prod(shape), dtype=dtype).reshape(shape)] for shape in shapes]
    assert_all_as_interpreted(program, calls, threads=3)


TINY_PRODUCTS = {
    "rotations": (["b", 3, 3], ["b", 3, 3]),
    "points": (["b", 1, 5, 4, 4], ["b", 1, 5, 4, 1]),
    "dots": (["b", 1, "k"], ["b", "k", 1]),
    "scalings": (["b", "k", 1], ["b", 1, 1]),
}


@pytest.mark.parametrize("name", TINY_PRODUCTS)
def test_a_batch_of_tiny_matrices_is_not_packed(name, eager_threads):
    specs = TINY_PRODUCTS[name]
    sizes = [{"b": 11, "k": 21}, {"b": 1, "k": 1}, {"b": 0, "k": 3}, {"b": 2, "k": 0}]
    check_gradient(ops.matmul, specs, [[[each.get(dim, dim) for dim in spec] for spec in specs] for each in sizes])
    assert "product" not in stages(lowered(traced(ops.matmul, *specs)))


def test_all_pairs_of_dot_products_are_one_product():
    shapes = (90, 1, 1, 80), (1, 70, 80, 1)
    x, y, g = random_arrays(*shapes, (90, 70, 1, 1))
    assert pdx.compile(lowered(traced(ops.matmul, *shapes))).profile(x, y, g).peak_bytes < 10 * g.nbytes
