"""Branches and loops in each export, on Paddle, ONNX Runtime and IREE, against the unrolled program."""

import numpy as np
import pytest
from case import run
from compare import assert_close
from other_systems import on_iree, on_onnx_runtime, on_paddle
from random_control import RandomControl
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops


@pytest.fixture(params=[on_paddle, on_onnx_runtime, on_iree])
def exported(request, tmp_path):
    return lambda program: request.param(program, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_the_gradients_of_random_programs(exported, seed, request):
    if "iree" in request.node.name and seed in (1, 5):
        pytest.skip("IREE 3.14 misplaces a buffer in one, and its compiler crashes on the other; see docs/mlir.md")
    random = RandomControl(seed)
    call = exported(pdx.vjp(random.program))
    for inputs, unrolled in random.runs():
        g = random.rng.uniform(-1, 1, inputs[0].shape)
        assert_close(call(*inputs, g), run(pdx.vjp(unrolled), *inputs, g), 1e-9, 1e-9)


def test_rows_whose_size_only_the_body_knows(exported, request):
    if "iree" in request.node.name:
        request.applymarker(pytest.mark.xfail(reason="IREE 3.14 misplaces a buffer that grows in a loop", strict=True))

    def positives(xs):
        return ops.scan(lambda _, x: (None, ops.masked_select(x, x > 0)), None, xs, reverse=True)[1]

    call = exported(traced(positives, ["t", 3]))
    assert_close(call(np.array([[1.0, -1, 2], [-1, 3, 4]])), [np.array([[1.0, 2], [3, 4]])])


def test_the_branch_that_is_not_taken_does_not_fail(exported):
    call = exported(traced(lambda x: ops.cond(x.shape[0] > 2, lambda: x[2], lambda: x.sum()), [None]))
    assert [call(x)[0] for x in (np.array([1.0, 2]), np.array([1.0, 2, 7]))] == [3, 7]


def test_the_backward_pass_of_a_loop_sees_its_masks(exported, request):
    def dropped(xs):
        return ops.scan(lambda h, x: (h + (y := ops.dropout(x, p=0.25)[0]), y), xs[0] * 0, xs)[1]

    (xs,) = random_arrays((3, 4000))
    seed = [np.array(3)] if "paddle" in request.node.name else []
    ys, dxs = exported(pdx.vjp(traced(dropped, ["t", 4000])))(xs, np.ones_like(xs), *seed)
    assert_close(dxs * xs, ys, rtol=1e-12)
    kept = ys != 0
    assert np.abs(kept.mean(1) - 0.75).max() < 0.04
    assert np.abs(np.corrcoef([*kept, np.roll(kept[0], 1)]) - np.eye(4)).max() < 0.1
