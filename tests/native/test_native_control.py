"""Branches and loops in native code."""

import signal

import numpy as np
import pytest
from case import run
from native_support import assert_all_as_interpreted, assert_same, natively, stages
from random_control import RandomControl
from support import lowered, random_arrays, seeds, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops


@pytest.mark.parametrize("seed", seeds(10, quick=1))
def test_random_nested_programs_equal_their_unrolled_form(seed, eager_threads):
    random = RandomControl(seed)
    fast = pdx.compile(pdx.vjp(random.program), threads=1 + seed % 2)
    assert fast.numpy_ops == []
    for inputs, unrolled in random.runs():
        cotangents = random_arrays(*(out.shape for out in run(unrolled, *inputs)))
        assert_same(natively(fast, *inputs, *cotangents), pdx.vjp(unrolled)(*inputs, *cotangents))


@pytest.mark.parametrize("threads", [pytest.param(1, marks=pytest.mark.slow), 2])
def test_a_recurrent_layer_and_its_gradient_run_in_the_driver(threads, eager_threads):
    def function(x, h, w):
        return ops.scan(lambda h, x: (h := ops.tanh(h @ w + x), h), h, x, reverse=True)

    program = lowered(traced(function, ["t", "b", 20], ["b", 20], [20, 20]))
    shapes = [[(t, b, 20), (b, 20), (20, 20), (b, 20), (t, b, 20)] for t, b in [(5, 7), (0, 2), (1, 1), (2, 0)]]
    assert_all_as_interpreted(program, [[x - 1 for x in random_arrays(*each)] for each in shapes], threads=threads)
    assert "loop" in stages(program) and "hosted" not in stages(program)


def test_a_carried_value_may_grow():
    def function(x):
        return ops.while_loop(lambda x: x.sum() < 20, lambda x: [ops.concat([x, x[-1:] * 2])], [x])[0]

    fast = pdx.compile(traced(function, [None]))
    assert natively(fast, np.ones(2))[0].tolist() == [1, 1, 2, 4, 8, 16]
    assert natively(fast, np.array([30.0]))[0].tolist() == [30]


def test_the_branch_that_is_not_taken_need_not_fit():
    def function(x, y):
        return ops.cond(x.sum() > 0, lambda: (x @ y).sum(), lambda: x.sum())

    fast = pdx.compile(traced(function, [None, None], [None, None]))
    assert natively(fast, -np.ones((2, 3)), np.ones((4, 5))) == [-6]
    with pytest.raises(pdx.Error, match=r"pd\.matmul.*3 and 4"):
        fast(np.ones((2, 3)), np.ones((4, 5)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer signal")
def test_a_loop_that_never_ends_can_be_interrupted():
    fast = pdx.compile(traced(lambda x: ops.while_loop(lambda x: x < 5, lambda x: [x * 2], [x])[0], []))
    assert fast(1.0) == 8
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        fast(0.0)
    signal.signal(signal.SIGALRM, handler)
    assert fast(3.0) == 6


def test_stacked_recurrent_layers_run_forward_once():
    def loss(x, h, *weights):
        return (ops.rnn(x, [h, h], list(weights), mode="LSTM", input_size=3, hidden_size=3, num_layers=2)[0] ** 2).sum()

    shapes = [(2, 2, 3), *[(12, 3)] * 4, *[(12,)] * 4]
    program = pdx.grad(traced(loss, [None, 2, 3], *shapes))
    assert stages(program).count("loop") == 4  # forward and backward, for each layer
    assert_all_as_interpreted(program, [[x - 1 for x in random_arrays((3, 2, 3), *shapes)]])


def test_the_gradient_of_a_while_runs_its_body_once_at_any_count_of_trips():
    def function(x, w, limit):
        # `y` starts as `x` does, and parts from it. Only the test reads `i`.
        x, y, _ = ops.while_loop(lambda x, y, i: i < limit, lambda x, y, i: [x @ w, y * 0.99, i + 1], [x, x, 0])
        return (x + y).sum()

    program = pdx.value_and_grad(traced(function, [None, 2], [2, 2], pdx.InputSpec([], "int64")))
    fast = pdx.compile(program)
    assert stages(program).count("loop") == 2 and fast.kernels.count(" @ ") == 3
    rates = np.array([1.01, 0.98])
    for trips in (0, 1, 42, 64, 65, 300, 3):
        loss, dx, dw = natively(fast, np.ones((3, 2)), np.diag(rates), np.int64(trips))
        slopes = rates**trips + 0.99**trips
        assert_same([loss, dx], [np.array(3 * slopes.sum()), np.tile(slopes, (3, 1))])
        assert_same([np.diag(dw)], [3 * trips * rates ** (trips - 1)])


def test_the_halves_of_a_split_run_the_body_of_a_while_once_between_them():
    def function(x, limit):
        return ops.while_loop(lambda x, i: i < limit, lambda x, i: [ops.tanh(x), i + 1], [x, 0])[0]

    halves = pdx.split(pdx.decompose(pdx.vjp(traced(function, [None], pdx.InputSpec([], "int64")))))
    forward, backward = map(pdx.compile, halves)
    assert (forward.kernels + backward.kernels).count("tanh") == 1
    for trips in (0, 3, 100):
        x = expected = np.array([0.5, -2.0])
        slope = np.ones(2)
        for _ in range(trips):
            expected = np.tanh(expected)
            slope *= 1 - expected**2
        out, *saved = natively(forward, x, np.int64(trips))
        assert_same([out, *natively(backward, *saved, np.ones(2))], [expected, slope])


def test_a_while_may_read_the_tensor_that_it_starts_from():
    def cube(x):
        return ops.while_loop(lambda h: h < 5, lambda h: [h * x], [x])[0]

    assert natively(pdx.compile(pdx.value_and_grad(traced(cube, []))), np.array(2.0)) == [8, 12]


def test_a_short_while_saves_little_after_a_long_one():
    def function(x, limit):
        return ops.while_loop(lambda x, i: i < limit, lambda x, i: [ops.sin(x), i + 1], [x, 0])[0].sum()

    fast = pdx.compile(pdx.grad(traced(function, [None], pdx.InputSpec([], "int64"))))
    x = np.ones(1000)
    assert fast.profile(x, 100).peak_bytes > 100 * x.nbytes
    assert fast.profile(x, 2).peak_bytes < 16 * x.nbytes
