"""Kernels that run on a product's packing or on its tiles."""

import numpy as np
import pytest
from case import run
from native_support import assert_all_as_interpreted, check_gradient, natively, plan_of, stages, use_cpu
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.native.kernels.matmul import blocking

FAMILIES = ["avx2", pytest.param("avx512", marks=pytest.mark.slow)]


@pytest.fixture
def small_blocks(monkeypatch, eager_threads):
    monkeypatch.setattr(blocking, "L1_SHARE", 1 / 128)
    monkeypatch.setattr(blocking, "L2_SHARE", 1 / 64)


def listing(program, **options):
    return pdx.compile(program, **options).kernels


# Epilogues


def layer(x, w, bias, residual):
    return ops.gelu(x @ w + bias) + residual


LAYER = [["m", "k"], ["k", "n"], ["n"], ["m", "n"]]


def test_bias_activation_and_residual_ride_on_the_product():
    assert stages(traced(layer, *LAYER)) == ["product"]

    def convolutions(x, w, bias):
        return ops.conv2d(ops.relu(ops.conv2d(x, w) + bias), w).sum()

    assert stages(traced(convolutions, ["n", 8, "h", "w"], [8, 8, 3, 3], [8, 1, 1]))[:2] == ["product", "product"]


@pytest.mark.parametrize("family", FAMILIES)
def test_epilogues_at_sizes_around_the_blocks(family, monkeypatch, small_blocks):
    use_cpu(monkeypatch, family)

    def two_layers(x, w, bias, residual):  # the second gives the first's bias a sum in an epilogue
        return ops.matmul(layer(x, w, bias, residual), w, transpose_y=True) * x

    sizes = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (7, 1, 9), (13, 300, 20), (300, 33, 70), (2200, 3, 2)]
    check_gradient(two_layers, LAYER, [[(m, k), (k, n), (n,), (m, n)] for m, n, k in sizes])


def test_an_epilogue_does_not_write_over_an_operand_of_its_product(monkeypatch):
    monkeypatch.setattr(blocking, "L2_SHARE", 1 / 256)

    def function(x, w):
        y = ops.exp(x)
        return ((y @ w).astype("float32").astype("float64") + y) @ w

    assert_all_as_interpreted(traced(function, [None, 256], [256, 256]), [random_arrays((20, 256), (256, 256))])


def test_a_product_that_only_its_epilogue_reads_has_no_memory():
    fast = pdx.compile(traced(lambda x, w: x @ w > 0, [None, 8], [8, 512], dtype="float32"))
    assert plan_of(fast, *random_arrays((1000, 8), (8, 512), dtype="float32")).planned.layout.size == 0


def test_a_bad_index_in_an_epilogue_is_named():
    def function(x, w, index):
        return x @ w + ops.take_along_axis(w, index, 0)

    fast = pdx.compile(traced(function, [2, 4], [4, 64], pdx.InputSpec([2, 64], "int64")))
    assert stages(fast) == ["product"]
    with pytest.raises(pdx.Error, match="index 4 is out of range"):
        fast(*random_arrays((2, 4), (4, 64)), np.full((2, 64), 4))


SIZES = [(0, 3, 2), (3, 0, 2), (3, 2, 0), (1, 1, 1), (7, 1, 9), (13, 300, 20), (150, 33, 70), (70, 40, 150)]
IMAGES = [(2, 8, 9, 21), (5, 8, 1, 1), (0, 8, 4, 4), (1, 8, 30, 31)]


@pytest.mark.parametrize("reduce", [ops.sum, ops.max])
def test_rows_are_reduced_on_the_tiles(reduce, small_blocks):
    program = traced(lambda x, w: reduce(ops.tanh(x @ w), -1) * 2, ["m", "k"], ["k", "n"])
    assert reduce.name.removeprefix("pd.") in listing(program).partition("on its tiles")[2].splitlines()[0]
    calls = [[x - 1 for x in random_arrays((m, k), (k, n))] for m, n, k in SIZES]
    calls[-1][0][5, 7] = np.nan
    assert_all_as_interpreted(program, calls, threads=3)


def test_a_product_that_is_only_summed_has_no_memory():
    fast = pdx.compile(traced(lambda x, w: ops.relu(x @ w).sum(-1), [None, 8], [8, 512]))
    assert fast.profile(*random_arrays((1000, 8), (8, 512))).peak_bytes < 1000 * 8 * 4


def batch_norm(x):
    channels = x.shape[1]
    return ops.batch_norm(x, ops.full([channels], 0, x.dtype), ops.full([channels], 1, x.dtype))[0]


AFTER_A_CONVOLUTION = {
    "a batch norm": lambda z: ops.relu(batch_norm(z)),
    "a mean of each plane": lambda z: ops.relu(z).mean([2, 3]),
    "a sum of everything": lambda z: (z * z).sum(),
}


@pytest.mark.parametrize("name", AFTER_A_CONVOLUTION)
def test_sums_ride_on_a_convolution(name, small_blocks):
    def function(x, w):
        return AFTER_A_CONVOLUTION[name](ops.conv2d(x, w))

    specs = ["n", 8, "h", "w"], [10, 8, 1, 1]
    assert "sum" in listing(traced(function, *specs)).partition("on its tiles")[2].splitlines()[0]
    check_gradient(function, specs, [[shape, specs[1]] for shape in IMAGES])


def test_a_constant_channel_is_normalised_to_exact_zeros():
    fast = pdx.compile(traced(lambda x, w: batch_norm(ops.conv2d(x, w)), ["n", 1, "h", "w"], [2, 1, 1, 1]))
    assert not fast(np.full((3, 1, 17, 19), 0.75), np.array([3.0, 0.0]).reshape(2, 1, 1, 1)).any()


def test_a_norm_with_short_rows_stays_whole():
    assert "tiles" not in listing(traced(lambda x, w: ops.softmax(x @ w), ["m", 64], [64, 64]))


# Prologues


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("turn_x", [False, True])
@pytest.mark.parametrize("turn_y", [False, True])
def test_prologues_at_sizes_around_the_blocks(family, turn_x, turn_y, monkeypatch, small_blocks):
    use_cpu(monkeypatch, family)

    def function(x, scale, w, mask):
        return ops.matmul(ops.relu(x) * scale, w * mask, turn_x, turn_y)

    def shapes(m, n, k):
        x = (k, m) if turn_x else (m, k)
        w = (n, k) if turn_y else (k, n)
        return x, x[1:], w, w

    program = traced(function, *shapes("m", "n", "k"))
    assert stages(program) == ["product"]
    calls = [[x - 1 for x in random_arrays(*shapes(*sizes))] for sizes in SIZES]
    assert_all_as_interpreted(program, calls, threads=3)


def test_an_operand_that_is_dense_along_its_batch():
    program = traced(lambda x, w: ops.relu(x).transpose([2, 0, 1]) @ w, [32, 8, 3], [8, 5])
    assert_all_as_interpreted(program, [random_arrays((32, 8, 3), (8, 5))])


def test_a_scale_for_each_image_and_channel_rides_on_a_convolutions_packing(small_blocks):
    program = traced(lambda x, gate, w: ops.conv2d(x * gate, w), ["n", 8, "h", "w"], ["n", 8, 1, 1], [10, 8, 1, 1])
    assert stages(program) == ["product"]
    calls = [random_arrays(shape, (*shape[:2], 1, 1), (10, 8, 1, 1)) for shape in IMAGES]
    assert_all_as_interpreted(program, calls, threads=2)


def test_a_quantised_weight_is_never_whole_in_floats():
    def function(x, w, scale):
        return x @ (w.astype("float32") * scale)

    fast = pdx.compile(traced(function, [None, 300], pdx.InputSpec([300, 500], "int8"), [500], dtype="float32"))
    x, scale = random_arrays((4, 300), (500,), dtype="float32")
    w = np.random.default_rng(0).integers(-128, 128, (300, 500), "int8")
    np.testing.assert_allclose(natively(fast, x, w, scale), [x.astype(float) @ w * scale], atol=2e-2)
    assert plan_of(fast, x, w, scale).planned.layout.size == 0


def test_both_products_of_a_training_step_compute_their_operand(small_blocks):
    def function(x, mean, w):
        return ((x - mean) * 2) @ w

    specs = ["m", "k"], ["k"], ["k", "n"]
    assert listing(lowered(traced(function, *specs))).count("on packing") == 2
    check_gradient(function, specs, [[(m, k), (k,), (k, n)] for m, n, k in SIZES])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_product_that_is_summed_as_it_is_made(axis):
    program = traced(lambda x, w: ((x * 2) @ (w + 1)).sum(axis), ["b", "m", "k"], ["k", "n"])
    assert_all_as_interpreted(program, [random_arrays((3, 5, 40), (40, 50))])


@pytest.mark.parametrize("family", ["amx", pytest.param("dots", marks=pytest.mark.slow)])
def test_prologues_and_sums_in_bfloat16(family, monkeypatch, small_blocks):
    use_cpu(monkeypatch, family)
    specs = ["m", "k"], ["k", "n"], ["k", "n"]
    program = traced(lambda x, w, mask: ops.relu(ops.relu(x) @ (w * mask)).sum(-1), *specs, dtype="float32")
    fast = pdx.compile(program, threads=1, precision="bfloat16")
    assert fast.kernels.count("on packing") == 2
    for m, n, k in [*SIZES, (64, 64, 128)]:
        arrays = [x - 1 for x in random_arrays((m, k), (k, n), (k, n), dtype="float32")]
        expected = run(pdx.decompose(program, precision="bfloat16"), *arrays)
        np.testing.assert_allclose(natively(fast, *arrays), expected, rtol=1e-5, atol=1e-5)
