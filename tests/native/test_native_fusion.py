"""What rides on a product's tiles, what is written again rather than kept, and what needs no copy."""

import numpy as np
import pytest
from native_support import assert_all_as_interpreted, check_gradient, plan_of, stages, use_cpu
from random_programs import WIDE_STEPS, RandomProgram
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.native import cpu
from xdsl_paddle.native.codegen.writer import KernelWriter, code_key
from xdsl_paddle.native.graph.build import lower
from xdsl_paddle.native.kernels.matmul import blocking
from xdsl_paddle.native.schedule.stages import fused_kernels, schedule


def layer(x, w, bias, residual):
    return ops.gelu(x @ w + bias) + residual


LAYER = [["m", "k"], ["k", "n"], ["n"], ["m", "n"]]


def test_bias_activation_and_residual_ride_on_the_product():
    assert stages(traced(layer, *LAYER)) == ["product"]

    def convolutions(x, w, bias):
        return ops.conv2d(ops.relu(ops.conv2d(x, w) + bias), w).sum()

    assert stages(traced(convolutions, ["n", 8, "h", "w"], [8, 8, 3, 3], [8, 1, 1]))[:2] == ["product", "product"]


@pytest.mark.parametrize("family", ["avx2", pytest.param("avx512", marks=pytest.mark.slow)])
def test_epilogues_at_sizes_around_the_blocks(family, monkeypatch, eager_threads):
    use_cpu(monkeypatch, family)
    monkeypatch.setattr(blocking, "L1_SHARE", 1 / 128)
    monkeypatch.setattr(blocking, "L2_SHARE", 1 / 64)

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


def test_an_activation_is_written_again_for_its_weights_gradient():
    def loss(x, w):
        for _ in range(8):
            x = ops.gelu(x @ w)
        return x.sum()

    gradient = pdx.grad(traced(loss, [None, 64], [64, 64]), "x1")
    x, w = random_arrays((500, 64), (64, 64))
    assert_all_as_interpreted(gradient, [[x - 1, w - 1]])
    assert pdx.compile(gradient).profile(x, w).peak_bytes < 11 * x.nbytes  # one for each layer, and not two


def test_a_copy_that_is_changed_in_place_is_not_written_again():
    def function(x, w, index):
        changed = ops.put_along_axis(ops.tanh(x @ w) * 2, index, 5.0, 0)
        return ops.tanh(ops.tanh(changed @ w) @ w)

    program = lowered(traced(function, [6, 40], [40, 40], pdx.InputSpec([2, 40], "int64")))
    x, w, g = random_arrays((6, 40), (40, 40), (6, 40))
    assert_all_as_interpreted(program, [[x - 1, (w - 1) / 10, np.arange(80).reshape(2, 40) // 40, g]])


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_copies_no_windows(kind, eager_threads):
    def pool(x):
        return ops.pool2d(x, [3, 3], [2, 2], [1, 1], pooling_type=kind)

    check_gradient(pool, [["n", 3, "h", "w"]], [[(2, 3, 9, 40)], [(1, 3, 1, 1)], [(0, 3, 4, 4)]])
    x, g = random_arrays((2, 3, 200, 200), (2, 3, 100, 100))
    # The windows would be 2.25 times the image, beside the padded image, its gradient and the result.
    assert pdx.compile(lowered(traced(pool, ["n", 3, "h", "w"]))).profile(x, g).peak_bytes < 2.5 * x.nbytes


def test_a_mean_that_loses_its_axis_and_gets_it_back_is_one_kernel():
    program = traced(lambda x: x * (x * x).mean(-1).reshape([-1, 1]), [None, 64])
    assert stages(program) == ["kernel"]
    assert_all_as_interpreted(program, [random_arrays((5, 64))])


def test_many_rows_add_at_the_same_indices(eager_threads):
    program = traced(lambda x, i, v: ops.index_add(x, i, v, 1), ["m", 5], pdx.InputSpec(["n"], "int64"), ["m", "n"])
    x, v = random_arrays((77, 5), (77, 9))
    assert_all_as_interpreted(program, [[x, np.arange(9) % 4, v]], threads=2)


@pytest.mark.slow
def test_kernels_with_one_key_have_one_code():
    sources = {}
    count = 0
    for seed in range(12):
        program = lowered(RandomProgram(seed, length=6, steps=WIDE_STEPS).program)
        block, _ = lower(main_function(program.module), cpu.host())
        schedule(block, cpu.host())
        for kernel in fused_kernels(block):
            source = KernelWriter(kernel, cpu.host()).source()
            assert sources.setdefault(code_key(kernel), source) == source
            count += 1
    assert len(sources) < count


def recurrence(h, w):
    for _ in range(30):
        h = ops.tanh(h @ w)
    return h


def test_a_weight_of_an_unrolled_recurrence_is_packed_once_for_each_way_that_it_is_read(eager_threads):
    check_gradient(lambda h, w: recurrence(h, w / 40), [["m", 40], [40, 40]], [[(3, 40), (40, 40)]])
    program = lowered(traced(recurrence, ["m", 40], [40, 40]))
    h, w, g = random_arrays((3, 40), (40, 40), (3, 40))
    assert_all_as_interpreted(program, [[h, (w - 1) / 4, g]], threads=3)
    items = plan_of(pdx.compile(program, threads=1), h, w, g).planned.items
    assert len(items) == len(stages(program)) + 2


def test_the_terms_of_a_shared_weights_gradient_do_not_pile_up():
    h, w, g = random_arrays((2, 256), (256, 256), (2, 256))
    fast = pdx.compile(lowered(traced(recurrence, ["m", 256], [256, 256])))
    assert fast.profile(h, w, g).peak_bytes < 12 * w.nbytes


@pytest.mark.parametrize("rows", [(0, 5, 5), (5, 0, 7), (200, 3, 3)])
def test_a_shared_weight_is_packed_whichever_products_are_empty_or_tall(rows, eager_threads):
    program = traced(lambda a, b, c, w: [ops.tanh(x @ w) for x in (a, b, c)], ["a", 64], ["b", 64], ["c", 64], [64, 64])
    *xs, w = random_arrays(*((count, 64) for count in rows), (64, 64))
    assert_all_as_interpreted(program, [[*xs, (w - 1) / 8]], threads=2)
