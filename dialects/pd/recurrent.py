"""Recurrent layers, as scans."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..core.op import op
from ..core.params import Indices, Seed
from ..core.tensor import Tensor
from ..core.traits import Random
from ..errors import need
from .activation import relu, sigmoid
from .constraints import common_dtype, require_equal, require_rank, require_shape
from .control import emit_scan
from .linalg import matmul
from .logic import where
from .movement import concat, stack
from .ranges import positions
from .sampling import dropout
from .slicing import split_with_num
from .trigonometry import tanh

Mode = Literal["LSTM", "GRU", "RNN_TANH", "RNN_RELU"]
GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
LAYER_STRIDE = 2**40  # between the seeds of the layers' dropouts


class _Cell(NamedTuple):
    """One direction of one layer."""

    mode: Mode
    w_ih: Tensor
    w_hh: Tensor
    b_ih: Tensor
    b_hh: Tensor

    def next_state(self, state: Sequence[Tensor], from_input: Tensor) -> list[Tensor]:
        from_state = matmul(state[0], self.w_hh, transpose_y=True)
        if self.mode == "GRU":
            x_reset, x_update, x_new = split_with_num(from_input, 3, 1)
            h_reset, h_update, h_new = split_with_num(from_state + self.b_hh, 3, 1)
            new = tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
            return [new + sigmoid(x_update + h_update) * (state[0] - new)]
        total = from_input + from_state
        if self.mode == "LSTM":
            admit, forget, new, show = split_with_num(total, 4, 1)
            memory = sigmoid(forget) * state[1] + sigmoid(admit) * tanh(new)
            return [sigmoid(show) * tanh(memory), memory]
        if self.mode == "RNN_TANH":
            return [tanh(total)]
        return [relu(total)]

    def run(self, x: Tensor, state: Sequence[Tensor], running: Tensor | None, *, reverse: bool) -> list[Tensor]:
        """The last state, and then the outputs. The inputs of all steps are projected at once, before the loop."""
        bias = self.b_ih
        if self.mode != "GRU":
            bias = bias + self.b_hh
        projected = matmul(x, self.w_ih, transpose_y=True) + bias
        count = len(state)

        def step(values: Sequence[Tensor]) -> list[Tensor]:
            old = values[:count]
            new = self.next_state(values[:count], values[count])
            if running is None:
                return [*new, new[0]]
            is_running = values[count + 1]
            return [*(where(is_running, a, b) for a, b in zip(new, old, strict=True)), where(is_running, new[0], 0)]

        if running is None:
            return emit_scan(step, state, [projected], reverse=reverse)
        return emit_scan(step, state, [projected, running], reverse=reverse)


@op(Random)
def rnn(
    x: Tensor,
    pre_state: list[Tensor],
    weight_list: list[Tensor],
    sequence_length: Indices | None = None,
    dropout_prob: float = 0.0,
    is_bidirec: bool = False,
    input_size: int = 10,
    hidden_size: int = 100,
    num_layers: int = 1,
    mode: Mode = "RNN_TANH",
    seed: Seed = 0,
    is_test: bool = False,
) -> list[Tensor]:
    """Recurrent layers over `x`, which is `[steps, batch, input_size]`. It gives the outputs, and then the last states.

    A state is `[layers * directions, batch, hidden_size]`, and an LSTM has two. `weight_list` holds `w_ih, w_hh` for
    each layer and direction, and then `b_ih, b_hh` likewise. Past its `sequence_length`, a sample's outputs are 0 and
    its state stays. Dropout applies between layers.
    """
    directions = 2 if is_bidirec else 1
    width = GATES[mode] * hidden_size
    cells = num_layers * directions
    need(len(pre_state) == (2 if mode == "LSTM" else 1), "an LSTM has two states, and the other modes one")
    need(len(weight_list) == 4 * cells > 0, f"it needs four weights for each of its {cells} layers and directions")
    common_dtype(x, *pre_state, *weight_list)
    require_rank(x, 3)
    require_equal(x.shape[2], input_size)
    for state in pre_state:
        require_shape(state, [cells, x.shape[1], hidden_size])
    running = None
    if sequence_length is not None:
        require_shape(sequence_length, [x.shape[1]])
        running = positions(x.shape[0], 0, 3) < sequence_length.astype("int64").reshape([x.shape[1], 1])
    last_states: list[list[Tensor]] = []
    for layer in range(num_layers):
        if layer and dropout_prob and not is_test:
            x, _ = dropout(x, dropout_prob, seed=seed - layer * LAYER_STRIDE)
        outputs: list[Tensor] = []
        for index in range(layer * directions, (layer + 1) * directions):
            cell = _Cell(mode, *weight_list[2 * index :][:2], *weight_list[2 * (cells + index) :][:2])
            shapes = [width, x.shape[2]], [width, hidden_size], [width], [width]
            for weight, shape in zip(cell[1:], shapes, strict=True):
                require_shape(weight, shape)
            *state, output = cell.run(x, [each[index] for each in pre_state], running, reverse=index % directions == 1)
            last_states.append(state)
            outputs.append(output)
        x = concat(outputs, 2)
    return [x, *map(stack, zip(*last_states, strict=True))]
