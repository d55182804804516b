"""What is written again rather than kept, what needs no copy, and what is packed once."""

import numpy as np
import pytest
from native_support import assert_all_as_interpreted, check_gradient, plan_of, stages
from random_programs import WIDE_STEPS, RandomProgram
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.native import cpu
from xdsl_paddle.native.codegen.writer import KernelWriter, code_key
from xdsl_paddle.native.graph.build import lower
from xdsl_paddle.native.schedule.stages import fused_kernels, schedule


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
