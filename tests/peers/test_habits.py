"""A script that has one of the habits trains through `to_static` as it does in eager mode."""

import random

import numpy as np
import pytest
from habits import HABITS, STEPS, new_net
from live_paddle import paddle

import xdsl_paddle as pdx

pytestmark = pytest.mark.filterwarnings("ignore", "error:.*disagrees")


def train(habit, convert):
    """Return the layer, and all that could be seen of its training."""
    paddle.seed(0)
    random.seed(0)
    np.random.seed(0)
    net = new_net(habit.forward)
    habit.setup(net)
    convert(net)
    seen = []
    for step in range(STEPS):
        habit.before(net, step)
        seen.append(snapshot(habit.step(net, paddle.randn([(3, 5, 6)[step % 3], 4]), step)))
        seen.append(snapshot([[weight.grad for weight in net.parameters()], net.state_dict()]))
        paddle.optimizer.SGD(0.02, net.parameters()).step()
        net.clear_gradients(set_to_zero=False)
    return net, [*seen, snapshot(habit.after(net))]


def snapshot(tree):
    return [x.numpy().copy() if isinstance(x, paddle.Tensor) else x for x in paddle.utils.flatten(tree)]


def test_there_are_many_habits():
    assert len(HABITS) >= 80


@pytest.mark.parametrize("name", HABITS)
def test_habit(name, capsys):
    habit = HABITS[name]
    _, expected = train(habit, lambda net: net)
    printed = capsys.readouterr().out
    net, actual = train(habit, pdx.to_static)
    assert capsys.readouterr().out == printed
    for ours, theirs in zip(actual, expected, strict=True):
        assert list(map(type, ours)) == list(map(type, theirs))
        for a, b in zip(ours, theirs, strict=True):
            if isinstance(b, np.ndarray):
                np.testing.assert_allclose(a, b, 2e-4, 2e-5 * np.abs(b).max(initial=1), strict=True)
            else:
                assert a == b
    report = pdx.explain(net)
    assert 1 <= report.compilations <= habit.compilations, report
    if habit.python:
        assert any("habits.py:" in reason and habit.python in reason for reason in report.eager.values()), report
    else:
        assert not report.eager
