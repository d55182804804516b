"""A whole step of training as one program."""

import copy

import numpy as np
import pytest
from compare import assert_close
from support import MLP, random_arrays

import xdsl_paddle as pdx
from xdsl_paddle import ops

X, Y = random_arrays((5, 4), (5, 2), dtype="float32")
SPECS = [pdx.InputSpec(["batch", 4]), pdx.InputSpec(["batch", 2])]


def loss_of(dropout=0.0):
    net = pdx.load(MLP)
    return pdx.trace(lambda x, y: (((ops.dropout(net(x), dropout)[0] if dropout else net(x)) - y) ** 2).mean(), SPECS)


def test_momentum_with_clipping_and_a_changed_rate():
    loss = loss_of()
    train, gradient = pdx.minimize(loss, pdx.Momentum(0.1, 0.5), clip_norm=0.2), pdx.grad(loss, loss.trainable)
    velocities = dict.fromkeys(loss.trainable, 0)
    for rate in (0.1, 0.1, np.float64(0.02)):
        train.parameters["learning_rate"] = rate
        assert_close(train.step(X, Y), loss(X, Y), 1e-5)
        gradients = gradient(X, Y, parameters=loss.parameters)
        norm = np.sqrt(sum((g**2).sum() for g in gradients))
        assert norm > 0.2
        for name, g in zip(loss.trainable, gradients, strict=True):
            velocities[name] = 0.5 * velocities[name] + g * (0.2 / norm)
            loss.parameters[name] = loss.parameters[name] - float(rate) * velocities[name]


def test_a_call_changes_nothing_and_only_wrt_is_trained():
    train = pdx.minimize(loss_of(), pdx.SGD(0.1), "linear_1.b_0")
    before = dict(train.parameters)
    assert train.updates == {1: "linear_1.b_0"}
    assert_close(train(X, Y), train(X, Y))
    train.step(X, Y)
    assert [name for name in before if train.parameters[name] is not before[name]] == ["linear_1.b_0"]


@pytest.mark.parametrize("name", ["step.mlir"])
def test_a_saved_step_resumes_where_it_was(name, tmp_path):
    train = pdx.minimize(loss_of(0.5), pdx.AdamW(0.0))
    assert len({float(train.step(X, Y)) for _ in range(4)}) == 4, "each step has a new mask"
    train.parameters["learning_rate"] = 0.01
    train.step(X, Y)
    pdx.save(train, tmp_path / name)
    resumed, fast = pdx.load(tmp_path / name), pdx.compile(copy.deepcopy(train))
    for _ in range(3):
        value = train.step(X, Y)
        assert_close(resumed.step(X, Y), value)
        assert_close(fast.step(X, Y), value, 1e-5)


def test_an_optimizer_of_ones_own():
    loss = loss_of(0.5)
    name = "linear_1.b_0"

    def signs(w, seed, x, y):
        return w - 0.1 * ops.sign(pdx.grad(lambda w: loss(x, y, parameters={name: w}, seed=seed))(w))

    step = pdx.trace(signs, [pdx.InputSpec([2]), pdx.InputSpec([], "int64"), *SPECS])
    w = loss.parameters[name]
    assert name not in step.parameters
    assert_close(step(w, 3, X, Y), w - np.float32(0.1) * np.sign(pdx.grad(loss, name)(X, Y, seed=3)))


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: pdx.minimize(pdx.load(MLP), pdx.SGD()), "must be a scalar"),
        (lambda: pdx.minimize(loss_of(), "adam"), "takes pdx.SGD"),
        (lambda: pdx.minimize(loss_of(), pdx.SGD(), "x0"), "only weights"),
        (lambda: pdx.minimize(pdx.minimize(loss_of(), pdx.SGD()), pdx.SGD()), "is it a training step"),
        (lambda: pdx.AdamW(-1), "learning_rate must be"),
        (lambda: pdx.compile(loss_of(), backend="xla"), "no back end 'xla'"),
        (lambda: loss_of()(X, Y, parameters={"w": X}), "names no weight"),
    ],
)
def test_mistakes_are_named(attempt, complaint):
    with pytest.raises(pdx.Error, match=complaint):
        attempt()
