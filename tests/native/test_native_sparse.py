"""Resizing, adaptive pooling and `index_add` as products with a sparse matrix."""

import numpy as np
import pytest
from case import run
from native_support import assert_all_as_interpreted, check_gradient, stages, use_cpu
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

IMAGE = ["n", 6, "h", "w"]
SHAPES = [[(2, 6, 9, 37)], [(1, 6, 1, 1)], [(0, 6, 4, 4)], [(3, 6, 70, 5)], [(1, 6, 3, 400)]]
INDICES = pdx.InputSpec(["e"], "int64")
RESIZINGS = {
    "bilinear": lambda x: ops.bilinear_interp(x, scale=[2.0, 2.0], align_corners=False, align_mode=0),
    "bicubic": lambda x: ops.bicubic_interp(x, out_h=5, out_w=11),
    "channels last": lambda x: ops.bilinear_interp(x.transpose([0, 2, 3, 1]), out_h=7, out_w=3, data_format="NHWC"),
    "nearest": lambda x: ops.nearest_interp(x, scale=[3.0, 1.5], align_corners=False),
    "antialias": lambda x: ops.interp_antialias(x, out_h=3, out_w=4),
    "adaptive": lambda x: ops.pool2d(x, [2, 7], pooling_type="avg", adaptive=True),
}


@pytest.mark.parametrize("name", RESIZINGS)
def test_resizing_and_its_gradient(name, eager_threads):
    check_gradient(RESIZINGS[name], [IMAGE], SHAPES)


@pytest.mark.parametrize("name", ["bilinear", "adaptive"])
def test_no_slice_is_stored(name):
    program = traced(RESIZINGS[name], IMAGE, dtype="float32")
    (x,) = random_arrays((4, 6, 99, 100), dtype="float32")
    g = program(x)
    assert pdx.compile(lowered(program)).profile(x, g).peak_bytes < 1.6 * (x.nbytes + g.nbytes)


def test_both_axes_are_resized_in_one_pass():
    program = traced(lambda x: RESIZINGS["bilinear"](x.transpose([1, 0, 2, 3])).transpose([1, 0, 2, 3]), [6, "n", 8, 8])
    assert stages(program)[-3:] == ["chain", "sparse", "sparse"]


@pytest.mark.parametrize("family", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
def test_rows_of_each_length_and_dtype(family, dtype, monkeypatch, eager_threads):
    use_cpu(monkeypatch, family)
    program = traced(lambda x, i, v: ops.index_add(x, i, v, 1), ["m", "n", "k"], INDICES, ["m", "e", "k"], dtype=dtype)
    rng = np.random.default_rng(0)
    calls = []
    for m, n, e, k in [
        (37, 19, 70, 1),
        (17, 1, 99, 1),
        (35, 21, 2, 1),
        (2, 3, 5, 7),
        (2, 3, 0, 17),
        (2, 5, 9, 70),
        (3, 0, 0, 1),
    ]:
        x, v = (rng.integers(0, 3, shape).astype(dtype) for shape in ((m, n, k), (m, e, k)))
        calls.append([x, rng.integers(-n, max(n, 1), e), v])
    assert_all_as_interpreted(program, calls, threads=3)


def messages(x, senders, receivers, weights):
    return ops.index_add(ops.full(x.shape, 0, x.dtype), receivers, ops.index_select(x, senders, 0) * weights, 0)


def test_the_messages_of_a_graph_need_no_memory():
    program = traced(messages, ["n", 64], INDICES, INDICES, ["e", 1])
    x, weights = random_arrays((50, 64), (2000, 1))
    senders, receivers = np.random.default_rng(0).integers(0, 50, (2, 2000))
    expected = np.zeros_like(x)
    np.add.at(expected, receivers, x[senders] * weights)
    fast = pdx.compile(program)
    np.testing.assert_allclose(fast(x, senders, receivers, weights), expected, 1e-12)
    assert fast.profile(x, senders, receivers, weights).peak_bytes < x[senders].nbytes / 8
    for indices in ((senders + 1, receivers), (senders, receivers + 1)):
        with pytest.raises(pdx.Error, match="index 50 is out of range"):
            fast(x, *indices, weights)


def test_a_few_rows_of_a_slice_are_picked_without_a_copy_of_it():
    def function(x, i):
        return ops.index_add(ops.full([9, 4], 0, x.dtype), i, ops.index_select(x[:, :4], i))

    program = traced(function, ["n", 8], INDICES)
    (x,) = random_arrays((10_000, 8))
    assert_all_as_interpreted(program, [[x, np.array([3, 8, 3])]])
    assert pdx.compile(program).profile(x, np.array([3, 8, 3])).peak_bytes < x.nbytes / 100


def test_an_image_that_shrinks_is_read_only_where_it_is_needed():
    program = traced(lambda x: ops.bilinear_interp(x, out_h=4, out_w=300), IMAGE)
    (x,) = random_arrays((1, 6, 1000, 300))
    assert_all_as_interpreted(program, [[x]])
    assert pdx.compile(program).profile(x).peak_bytes < x.nbytes / 20


@pytest.mark.parametrize("name", ["bilinear", "nearest", "adaptive"])
def test_zeros_keep_their_sign_and_infinities_their_place(name):
    program = traced(RESIZINGS[name], IMAGE, dtype="float32")
    x = np.full((2, 6, 9, 20), -0.0, "float32")
    x[0, 0, 0, 0] = np.inf
    x[1, 2, 5, 7] = np.nan
    (expected,) = run(program, x)
    actual = pdx.compile(program)(x)
    np.testing.assert_array_equal(actual, expected)
    if name != "adaptive":  # where the sign of a sum of zeros is left open
        np.testing.assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_many_terms_for_one_target_do_not_drift():
    program = traced(lambda i, v: ops.index_add(ops.full([2], 0), i, v), INDICES, ["e"], dtype="float32")
    total = pdx.compile(program)(np.zeros(10**6, "int64"), np.full(10**6, 0.1, "float32"))
    np.testing.assert_allclose(total, [1e5, 0], 1e-6)


def test_roi_align_stores_no_taps():
    boxes = np.tile(np.array([[1.5, 2, 17, 14.5]], "float32"), (40, 1))
    (x,) = random_arrays((1, 64, 20, 20), dtype="float32")
    program = traced(lambda x, boxes: ops.roi_align(x, boxes, None, 7, 7, 1.0, 2), x.shape, ["n", 4], dtype="float32")
    g = program(x, boxes)
    assert_all_as_interpreted(lowered(program), [[x, boxes, g]])
    assert pdx.compile(lowered(program)).profile(x, boxes, g).peak_bytes < 8 * g.nbytes  # each bin has 16 taps


def test_a_bag_of_embeddings(eager_threads):
    def bags(table, ids):
        return ops.embedding(ids, table).sum(1)

    program = lowered(traced(bags, [9, 40], pdx.InputSpec(["b", "k"], "int64")))
    rng = np.random.default_rng(0)
    shapes = [(5, 3), (1, 70), (0, 2), (2, 0)]
    calls = [[rng.normal(size=(9, 40)), rng.integers(0, 9, (b, k)), rng.normal(size=(b, 40))] for b, k in shapes]
    assert_all_as_interpreted(program, calls, threads=3)
