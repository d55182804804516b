"""Branches and loops, through every stage."""

import numpy as np
import pytest
from case import cotangents, run
from compare import assert_close
from random_control import RandomControl
from support import lowered, op_names, random_arrays, seeds, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops


def in_two_steps(gradient, inputs, count):
    forward, backward = pdx.split(gradient)
    results = run(forward, *inputs[: len(forward.input_names)])
    return results[:count] + run(backward, *results[count:], *inputs[len(forward.input_names) :])


def stages(program, wrt=None):
    """The gradient program in each of its forms."""
    gradient = pdx.vjp(program, wrt)
    low = pdx.decompose(gradient)
    count = len(program.module.body.block.first_op.function_type.outputs)
    for each in (gradient, low):
        assert str(pdx.parse(str(each))) == str(each)
    return [gradient, low, pdx.vjp(pdx.decompose(program), wrt), lambda *inputs: in_two_steps(low, inputs, count)]


@pytest.mark.parametrize("seed", seeds(14, quick=3))
def test_a_random_program_equals_its_unrolled_form(seed):
    case = RandomControl(seed)
    forms = stages(case.program)
    for inputs, unrolled in case.runs():
        arguments = inputs + cotangents(run(unrolled, *inputs))
        expected = pdx.vjp(unrolled)(*arguments)
        for form in forms:
            assert_close(form(*arguments), expected, 1e-9, 1e-9)


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 27, 3))])
def test_second_derivatives_equal_those_of_the_unrolled_form(seed):
    case = RandomControl(seed)
    second = pdx.vjp(pdx.vjp(case.program))
    low = pdx.decompose(second)
    for inputs, unrolled in case.runs():
        arguments = inputs + cotangents(run(unrolled, *inputs))
        arguments += cotangents(run(pdx.vjp(unrolled), *arguments), seed=2)
        expected = pdx.vjp(pdx.vjp(unrolled))(*arguments)
        assert_close([second(*arguments), low(*arguments)], [expected, expected], 1e-9, 1e-9)


def test_the_branch_that_is_not_taken_has_no_effect():
    def guarded(x, y):
        root = ops.cond(x.sum() > 0, lambda: ops.sqrt(x).sum(), lambda: -x.sum())
        return root + ops.cond(x.shape[0] > 2, lambda: (x * y)[2], lambda: y.sum())

    for form in stages(traced(guarded, [None], [None])):
        assert_close(form(np.array([-4.0, 0.0]), np.ones(5), 1.0), [9.0, np.full(2, -1.0), np.ones(5)])
    assert "pd.requires" not in str(lowered(traced(guarded, [None], [None])))
    assert traced(guarded, [1], [5])([4.0], np.ones(5)) == 7


def test_a_carried_value_that_only_the_test_reads_gives_no_nan():
    def halved(x):
        return ops.while_loop(lambda x, error: error > 0, lambda x, _: [x / 2, ops.sqrt(ops.relu(x - 2))], [x, x])[0]

    for form in stages(traced(halved, [])):
        assert form(8.0, 1.0) == (1, 0.125) or form(8.0, 1.0) == [1, 0.125]


def test_dropout_draws_a_mask_each_trip_and_the_gradient_sees_it():
    def masks(xs):
        def inner(h, x):
            return h, ops.scan(lambda _, row: (None, ops.dropout(row, 0.5)[0]), None, x)[1]

        return ops.scan(inner, None, xs)[1]

    ones = np.ones((3, 3, 400))
    program = traced(masks, [None, None, None])
    for gradient in (pdx.vjp(program), lowered(program)):
        out, dx = gradient(ones, ones, seed=1)
        assert_close([out, dx], [program(ones, seed=1)] * 2)
    rows = out.reshape(9, -1)
    agreement = (rows[:, None] == rows).mean(-1)[~np.eye(9, dtype=bool)]
    assert agreement.min() > 0.35 and agreement.max() < 0.65


def recurrent(h, xs, w):
    return ops.scan(lambda h, x: (ops.tanh(h @ w + x), None), h, xs)[0]


def test_a_gradient_has_one_loop_forward_and_one_back():
    names = op_names(lowered(traced(recurrent, ["n", 4], ["t", "n", 4], [4, 4])))
    assert (names.count("pd.scan"), names.count("pd.tanh"), names.count("pd.reduce_as")) == (2, 1, 0)


def test_the_backward_pass_of_a_trip_does_not_touch_all_trips_data():
    def indexed(xs, w):
        return ops.while_loop(lambda i, h: i < xs.shape[0], lambda i, h: [i + 1, h @ w + xs[i]], [0, xs[0]])[1]

    low = lowered(traced(indexed, ["t", "n", 4], [4, 4]))
    *_, backward = (op for op in low.module.walk() if op.name == "pd.scan")
    names = [op.name for op in backward.walk()]
    assert (names.count("pd.matmul"), names.count("pd.index_add")) == (1, 0)


def test_what_no_trip_changes_leaves_the_loop():
    def power(x, w, unused):
        def step(i, x, w, unused):
            return [i + 1, x * ops.exp(w), w, ops.sin(unused)]

        return ops.while_loop(lambda i, *_: i < 3, step, [0, x, w, unused])[1:3]

    low = pdx.decompose(traced(power, ["n"], ["n"], ["n"]))
    names = op_names(low)
    assert "pd.sin" not in names and names.index("pd.exp") < names.index("pd.while")
    x, w, unused = random_arrays([2], [2], [2])
    assert_close(low(x, w, unused), [x * np.exp(3 * w), w], 1e-12)


@pytest.mark.slow
def test_check_finds_a_wrong_rule_inside_a_loop():
    @pdx.rule(ops.tanh.grad)
    def wrong(out, g):
        return g * (1 - out)

    program = traced(recurrent, ["n", 2], ["t", "n", 2], [2, 2])
    assert pdx.check(program, budget=2)
    assert not pdx.check(program, rules=[wrong], budget=2)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: ops.cond(x > 0, lambda: x, lambda: x), "one boolean"),
        (lambda x: ops.cond(x.sum() > 0, lambda: x, lambda: x.sum()), "rank and dtype"),
        (lambda x: ops.cond(x.sum() > 0, lambda: x, lambda: (x, x)), "same structure"),
        (lambda x: ops.while_loop(lambda x: x.sum() > 0, lambda x: [x, x], [x]), "must return the carried values"),
        (lambda x: ops.while_loop(lambda i: i < 3, lambda i: [i + 0.5], [0]), "rank and dtype"),
        (lambda x: ops.scan(lambda h, row: h, x, x), "must return a pair"),
        (lambda x: ops.scan(lambda h, row: (h, h), x, x.sum()), "0-d"),
        (lambda x, leaked=[]: [ops.cond(x[0] > 0, lambda: leaked.append(-x) or x, lambda: x), leaked[0]], "another"),
    ],
)
def test_mistakes_are_explained(function, cause):
    with pytest.raises(pdx.Error, match=cause):
        traced(function, [3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.scan(lambda carry, row: (carry * ops.share_data(carry) + row, carry), x[0], x)[0],
        lambda x: ops.embedding_with_scaled_gradient(np.array([0, 0, 1]), x),
    ],
    ids=["in a loop", "in a composite"],
)
def test_check_lets_differences_stop_where_a_gradient_is_stopped(function):
    assert pdx.check(pdx.trace(function, [pdx.InputSpec([3, 2])])).ok


def test_vmap_of_the_gradient_of_a_branch():
    one = traced(lambda x: ops.cond(x > 0, lambda: x * x, lambda: x * 5), [])
    assert pdx.vmap(pdx.grad(one))(np.array([3.0, -1.0])).tolist() == [6, 5]


def test_the_body_of_a_scan_of_no_trips_need_not_fit_the_sizes():
    program = traced(lambda h, xs: ops.scan(lambda h, x: (h, h * xs[2]), h, xs)[1], ["d"], [None, "d"])
    for form in (program, pdx.decompose(program)):
        assert form(np.ones(3), np.ones((0, 3))).shape == (0, 3)


def test_simplifying_the_body_of_a_grad_op_keeps_the_gradients_of_what_it_captures():
    def loop(h, w, xs):
        same = w * 1.0  # which folds to `w`
        return ops.scan(lambda h, _: (h + w.sum() + 10 * same[0], None), h, xs)[0]

    gradient = pdx.vjp(traced(loop, [], [2], [3]), "x1")
    inputs = np.array(0.0), np.ones(2), np.ones(3), np.array(1.0)
    assert in_two_steps(gradient, list(inputs), 1)[1].tolist() == [33, 3]
