"""Python's branches, loops and lists, and the recurrent layers, against Paddle's eager mode."""

import numpy as np
import pytest
from case import index, real
from live_paddle import assert_close, assert_matches_paddle, converted, paddle
from paddle_backward import assert_backward_loads
from support import op_names, random_arrays

import xdsl_paddle as pdx
from xdsl_paddle.frontend.workarounds import guarding_paddle

nn = paddle.nn
pytestmark = pytest.mark.filterwarnings("ignore")
MATRIX = pdx.InputSpec([None, None], "float64")


def early_return(x):
    if x.shape[0] > 2:
        return x.sin()
    if x.sum() > 100:
        return x * 0
    return x.T.cos()


def set_in_one_branch(x):
    y = x * 1
    if x.shape[0] > 2:
        y[0] = x[1] * x[2]
    return y


def ragged_rows(x):
    parts = []
    for i in range(x.shape[0]):
        parts.append(x[: i + 1].tanh())
    return paddle.concat(parts)


def ragged_columns(x):
    parts = []
    for i in range(x.shape[1]):
        parts.append(x[:, i:] * x[0, i])
    return paddle.concat(parts, 1), parts[-1], parts[0]


def kept_if_large(x):
    kept = [x[0]]
    for i in range(x.shape[0]):
        if x[i, 0] > 1:
            kept.append(x[i] * kept[-1])
    return paddle.stack(kept, -1)


def until_small(x):
    halves = [x]
    while x.sum() > 1:
        x = x.sin() / 2
        halves.append(x)
    halves.pop(0)
    return paddle.stack(halves)


def overwritten_item(x):
    items = [x[0], x[0] * 2]
    for i in range(x.shape[0]):
        items.append(x[i])
        items[0] = items[0] * x[i]
    return paddle.stack(items)


def sliced_lists(x):
    rows, blocks = [x[0]], [x]
    for i in range(x.shape[0]):
        rows.append(x[i].sin())
        blocks.append(x[: i + 1].exp())
    return paddle.stack(rows[1:3]), paddle.concat(rows[-2:]), paddle.concat(blocks[1:9]), paddle.concat(blocks[:-1])


def two_for_each_trip(x):
    items = []
    for i in range(1, x.shape[0] + 1):
        items.append(x[i - 1])
        items.append(x[i - 1].exp())
    return paddle.concat(items)


def nested_lists(x):
    cells = []
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            cells.append(x[i, j] * x[0, j])
    return paddle.stack(cells)


def over_rows_backwards(x):
    total = paddle.zeros_like(x[0])
    for i in range(x.shape[0] - 1, -1, -1):
        total = total.tanh() + x[i]
    for row in x:
        total = total * row
    return total


def detached_inside(x):
    total = x[0]
    for i in range(x.shape[0]):
        with paddle.no_grad():
            weight = total.cos()
        total = total * weight + x[i].detach()
    return total


FUNCTIONS = [
    *(early_return, set_in_one_branch, over_rows_backwards, detached_inside, sliced_lists),
    *(ragged_rows, ragged_columns, kept_if_large, until_small, overwritten_item, two_for_each_trip, nested_lists),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_python_control_flow(function):
    assert_matches_paddle(function, [MATRIX], *([x] for x in random_arrays((4, 3), (1, 2))))


@pytest.mark.parametrize("function", [early_return, overwritten_item, until_small])
def test_the_printed_form(function):
    static = paddle.jit.to_static(function, [paddle.static.InputSpec([None, None], "float64")], full_graph=True)
    with guarding_paddle():  # without which Paddle now and then crashes as it traces a loop
        program = static.concrete_program.main_program
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program):
        paddle._pir_ops.fetch(static.concrete_program.outputs[0], "out", 0)
    for x in random_arrays((4, 3), (1, 2)):
        assert_close(pdx.parse(str(program))(x), [function(paddle.to_tensor(x)).numpy()])


def test_a_loops_arguments_do_not_point_into_paddles_memory():
    """pybind11 gives the same object for the same address, so only copies are distinct."""
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        block = program.global_block()
        block.add_arg(paddle.static.data("x", [1]).type())
    with guarding_paddle():
        (first,), (second,) = block.args(), block.args()
    assert first is not second and first.is_same(second)


def test_a_layer_that_a_lambda_calls_still_branches():
    class Branches(nn.Layer):
        def forward(self, x):
            return x.sin() if x.shape[0] > 2 else x.cos()

    layer = Branches()
    assert_matches_paddle(lambda x: layer(x), [MATRIX], *([x] for x in random_arrays((4, 3), (1, 2))))


class WithLengths(nn.Layer):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def eval(self):
        """Paddle's kernel has a gradient only in training mode."""

    def forward(self, x, lengths):
        return self.rnn(x, sequence_length=lengths)


LAYERS = {
    "LSTM": lambda: nn.LSTM(3, 2, 2, direction="bidirect"),
    "GRU": lambda: nn.GRU(3, 2, 2, direction="bidirect"),
    "tanh": lambda: nn.SimpleRNN(3, 2, 2),
    "relu": lambda: nn.SimpleRNN(3, 2, activation="relu", direction="bidirect"),
    "projected": lambda: nn.LSTM(3, 4, proj_size=2),
    "cells": lambda: nn.BiRNN(nn.LSTMCell(3, 2), nn.LSTMCell(3, 2)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_recurrent_layers(name):
    paddle.seed(0)
    specs = [pdx.InputSpec([None, None, 3]), pdx.InputSpec([None], "int64")]
    first, second = random_arrays((3, 4, 3), (1, 1, 3), dtype="float32")
    assert_matches_paddle(WithLengths(LAYERS[name]()), specs, [first, [2, 4, 1]], [second, [1]])


@pytest.mark.parametrize("name", ["LSTM", "GRU", "relu"])
def test_paddles_own_rnn_grad(name, tmp_path):
    paddle.seed(0)
    arrays = [*random_arrays((3, 4, 3), dtype="float32"), np.array([2, 4, 1])]
    assert_backward_loads(WithLengths(LAYERS[name]()), [real("n", 4, 3), index("n", into=4)], tmp_path, arrays)
    assert '"1.rnn_grad"' in (tmp_path / "model.json").read_text()


def test_a_recurrent_layer_without_biases():
    layer, (x,) = nn.SimpleRNN(3, 2, bias_ih_attr=False, bias_hh_attr=False), random_arrays((4, 1, 3), dtype="float32")
    out, _ = converted(layer, [pdx.InputSpec([None, None, 3])])(x)
    assert_close(out, [np.tanh(x @ layer.parameters()[0].numpy().T)])


def test_a_loop_over_a_cell_carries_no_list():
    """Or else its backward pass would take quadratic time."""
    program = pdx.decompose(converted(nn.RNN(nn.GRUCell(3, 2)), [pdx.InputSpec([None, None, 3])]))
    (scan,) = (op for op in program.module.walk() if op.name == "pd.scan")
    assert "pd.while" not in op_names(program)
    assert all(len(argument.type.get_shape()) != 1 or argument.type.get_shape()[0] > 0 for argument in scan.results)


def test_dropout_between_recurrent_layers():
    program = converted(nn.LSTM(3, 8, 2, dropout=0.5), [pdx.InputSpec([None, None, 3])], training=True)
    x = np.ones((2, 3, 3), "float32")
    assert np.array_equal(program(x, seed=1)[0], program(x, seed=1)[0])
    assert not np.array_equal(program(x, seed=1)[0], program(x, seed=2)[0])


def test_an_assertion_in_a_branch_holds_only_there():
    def function(x):
        if x.shape[0] > 1:
            assert x.min() > 0
        return x * x

    program = converted(function, [MATRIX])
    assert_close(program(-np.ones((1, 2))), [np.ones((1, 2))])
    with pytest.raises(pdx.Error, match="asserted"):
        program(-np.ones((2, 2)))


def test_a_pylayer_is_differentiated_through_its_forward():
    class Square(paddle.autograd.PyLayer):
        @staticmethod
        def forward(ctx, x):
            return x * x

        @staticmethod
        def backward(ctx, g):
            return g

    def function(x):
        return Square.apply(x)

    with pytest.warns(UserWarning, match="own backward is not saved"):
        program = pdx.from_paddle(function, [MATRIX])
    x = np.array([[3.0]])
    assert_close(pdx.vjp(program)(x, np.ones_like(x)), [x * x, 2 * x])
