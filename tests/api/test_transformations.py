"""Programs that call programs, and `jvp`, `vmap` and `jacobian`."""

import numpy as np
import pytest
from compare import assert_close
from random_control import RandomControl
from support import MLP, ROOT, op_names, random_arrays, seeds, traced

import xdsl_paddle as pdx
from xdsl_paddle import Tensor, ops

ROWS = pdx.InputSpec([None, 4])


def mlp_by_hand(weights, x):
    return (
        np.tanh(x @ weights["linear_0.w_0"] + weights["linear_0.b_0"]) @ weights["linear_1.w_0"]
        + weights["linear_1.b_0"]
    )


def test_a_loss_on_a_loaded_model():
    net = pdx.load(MLP)
    loss = pdx.trace(lambda x, y: (((net(x) - y) ** 2).mean(), net(x=x)), [ROWS, pdx.InputSpec([None, 2])])
    x, y = random_arrays((5, 4), (5, 2), dtype="float32")
    value, out, bias_grad = pdx.value_and_grad(loss, "linear_1.b_0", loss=0)(x, y)
    error = mlp_by_hand(net.parameters, x) - y
    assert loss.trainable == net.trainable
    assert_close([value, out, bias_grad], [np.mean(error**2), error + y, error.mean(0)], 1e-5, 1e-6)


def test_two_weights_of_one_name():
    student, teacher = pdx.load(MLP), pdx.load(MLP)
    with pytest.raises(pdx.Error, match=r"two different weights are named 'linear_0\.b_0'.*with_prefix"):
        pdx.trace(lambda x: student(x) - teacher(x), [ROWS])
    teacher = teacher.with_prefix("teacher.")
    gap = pdx.trace(lambda x: student(x) - teacher(x), [ROWS])
    gap.parameters["teacher.linear_1.b_0"] = gap.parameters["linear_1.b_0"] - 1
    assert_close(gap(np.ones((3, 4), "float32")), np.ones((3, 2), "float32"), 1e-5)


def test_updates_carry_over_and_add_up():
    net = pdx.load(ROOT / "tests/conformance/models/resnet_eval.json", training=True)
    (x,) = (np.load(ROOT / "tests/conformance/models/resnet_eval.npz")["r0.in0"],)
    twice = pdx.trace(lambda x: net(x).sum() + net(x * 2).sum(), [pdx.InputSpec(x.shape, x.dtype)])
    results = twice(x)
    for scale in (1, 2):
        step = net(x * scale)
        net.parameters |= {name: step[position] for position, name in net.updates.items()}
    assert set(twice.updates.values()) == set(net.updates.values()) != set()
    assert_close(
        [results[position] for position in twice.updates], [net.parameters[name] for name in twice.updates.values()]
    )


def test_each_call_draws_its_own_numbers():
    drop = traced(lambda x: ops.dropout(x, 0.5)[0], [None])
    pair = traced(lambda x: (drop(x), drop(x), ops.dropout(x, 0.5)[0]), [None])
    ones = np.ones(2000)
    masks = np.array(traced(lambda x: (*pair(x), *pair(x), ops.dropout(x, 0.5)[0]), [None])(ones, seed=4))
    assert_close(masks[0], drop(ones, seed=4))
    assert (masks[:, None] == masks).mean(-1)[~np.eye(7, dtype=bool)].max() < 0.6


def test_what_a_program_assumes_is_still_checked():
    product = pdx.decompose(pdx.vjp(traced(lambda x, y: x * y, ["n"], ["n"])))
    for caller in (
        lambda x, y: product(x, y, None)[1],
        lambda x, y: ops.cond(x.sum() > 0, lambda: product(x, y, x)[1], lambda: x),
    ):
        program = pdx.decompose(traced(caller, [None], [None]))
        assert program(np.ones(3), np.ones(3)).shape == (3,)
        with pytest.raises(pdx.Error):
            program(np.ones(3), np.ones(1))


def test_a_cotangent_may_be_none():
    gradient = pdx.vjp(traced(lambda x: (x * 2, x * x), [None]))
    for program in (gradient, pdx.compile(gradient)):
        assert_close(program(np.array([3.0]), None, np.ones(1))[2], np.array([6.0]))


def test_derivatives_of_functions_nest():
    def wave(x, t):
        return ops.sin(x * t)

    def all_kinds(x, t):
        return (
            pdx.grad(pdx.grad(wave, 0), 1)(x, t),
            pdx.jvp(pdx.grad(wave, 0), 0)(x, t, 2.0)[1],
            pdx.vjp(wave, 1)(x, t, 3.0)[1],
            pdx.grad(lambda p: pdx.jacobian(wave, 0)(p["x"], p["t"]))({"x": x, "t": t})["x"],
        )

    x, t = 0.3, 1.7
    s, c = np.sin(x * t), np.cos(x * t)
    program = traced(all_kinds, [], [])
    for each in (program, pdx.decompose(program)):
        assert_close(each(x, t), [c - x * t * s, -2 * t * t * s, 3 * x * c, -t * t * s], 1e-12)


def test_a_derivative_inside_an_op_or_a_loop():
    @pdx.op
    def slope(x: Tensor) -> Tensor:
        return pdx.grad(lambda x: x**3)(x)

    def descended(x):
        return ops.while_loop(lambda i, x: i < 2, lambda i, x: [i + 1, x - 0.25 * pdx.grad(ops.square)(x)], [0, x])[1]

    for function, expected in ((slope, 12), (descended, 0.25)):
        gradient = pdx.grad(traced(function, []))
        assert gradient(2.0) == pdx.decompose(gradient)(2.0) == expected


def test_jacobians_and_a_hessian():
    x, w = random_arrays((2, 3), (3,))
    by_x, by_w = pdx.jacobian(traced(lambda x, w: x @ w, [None, 3], [3]))(x, w)
    assert_close([by_x, by_w], [np.eye(2)[:, :, None] * w, x], 1e-12)
    hessian = pdx.decompose(pdx.jacobian(pdx.grad(traced(lambda w: ops.prod(w), [None]))))
    assert_close(hessian(w), (1 - np.eye(3)) * w.prod() / np.outer(w, w), 1e-12)


def test_per_sample_gradients_need_no_loop():
    net = pdx.load(MLP)
    gradient = pdx.grad(pdx.trace(lambda x: (net(x[None]) ** 2).sum(), [pdx.InputSpec([4], name="x")]), net.trainable)
    batched = pdx.decompose(pdx.vmap(gradient, "x"))
    (xs,) = random_arrays((5, 4), dtype="float32")
    assert "pd.scan" not in op_names(batched)
    assert_close(batched(xs), list(map(np.stack, zip(*map(gradient, xs), strict=True))), 1e-5, 1e-6)


def test_each_example_takes_its_own_path():
    def collatz_like(x, start):
        root = ops.cond(x.sum() > 0, lambda: ops.sqrt(x.sum()), lambda: x[start:].sum())
        return ops.while_loop(lambda y: abs(y) > 1, lambda y: [y / 2], [root])[0]

    batched = pdx.vmap(traced(collatz_like, [None], pdx.InputSpec([], "int64")))
    assert batched(np.array([[4.0, 5.0], [-9.0, -3.0]]), np.array([0, 1])).tolist() == [0.75, -0.75]


def test_each_example_draws_its_own_numbers():
    out, gradient = pdx.vmap(pdx.vjp(traced(lambda x: ops.rrelu(x)[0], [50])))(-np.ones((2, 50)), -np.ones((2, 50)))
    assert_close(gradient, out)
    assert (out[0] != out[1]).all()


@pytest.mark.parametrize("seed", seeds(6, quick=1))
def test_loops_and_branches_under_jvp_and_vmap(seed):
    case = RandomControl(seed)
    pushed, batched = pdx.decompose(pdx.jvp(case.program)), pdx.decompose(pdx.vmap(case.program, ["x1", "x2"]))
    for (h, xs, w), unrolled in case.runs():
        tangents = random_arrays(h.shape, xs.shape, w.shape)
        ahead, behind = (
            unrolled(*(x + s * t for x, t in zip((h, xs, w), tangents, strict=True))) for s in (1e-6, -1e-6)
        )
        assert_close(pushed(h, xs, w, *tangents), [unrolled(h, xs, w), (ahead - behind) / 2e-6], 1e-5, 1e-6)
        expected = np.stack([unrolled(h, xs, w), unrolled(h, *tangents[1:])])
        assert_close(batched(h, np.stack([xs, tangents[1]]), np.stack([w, tangents[2]])), expected, 1e-9, 1e-9)
