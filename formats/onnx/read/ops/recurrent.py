"""`RNN`, `GRU` and `LSTM`, as scans."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from .....dialects import pd
from .....dialects.core.dtypes import INT64
from .....dialects.core.tensor import Tensor
from .....dialects.errors import need
from .....dialects.pd.constraints import require_equal, require_shape
from .....dialects.pd.control import emit_scan
from .....dialects.pd.ranges import positions
from ..registry import State, reads
from ..settings import chosen

Activation: TypeAlias = Callable[[Tensor], Tensor]
# Each with the defaults of the alpha, and then the beta, that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], list[float]]] = {
    "relu": (pd.relu, []),
    "tanh": (pd.tanh, []),
    "sigmoid": (pd.sigmoid, []),
    "softsign": (pd.softsign, []),
    "softplus": (pd.softplus, []),
    "elu": (pd.elu, [1.0]),
    "leakyrelu": (pd.leaky_relu, [0.01]),
    "thresholdedrelu": (pd.thresholded_relu, [1.0]),
    "hardsigmoid": (pd.hardsigmoid, [0.2, 0.5]),
    "affine": (pd.scale, [1.0, 0.0]),
    "scaledtanh": (lambda x, alpha, beta: pd.stanh(x, beta, alpha), [1.0, 1.0]),
}
DIRECTIONS: dict[str, list[bool]] = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class Step(NamedTuple):
    """What a cell is given at one step of one direction."""

    direction: int
    from_input: Tensor  # the input times its weights, plus their bias
    state: Sequence[Tensor]
    weights: Tensor  # those for the state
    bias: Tensor
    activations: Sequence[Activation]

    def from_state(self) -> Tensor:
        return pd.matmul(self.state[0], self.weights, transpose_y=True) + self.bias


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Each activation that has an alpha or a beta takes the next one of those that are given."""
    given = (iter(alphas), iter(betas))

    def activate(function: Callable[..., Tensor], numbers: list[float], x: Tensor) -> Tensor:
        return function(x, *numbers)

    activations: list[Activation] = []
    for name in names:
        function, defaults = chosen("activation", name.lower(), ACTIVATIONS)
        activations.append(partial(activate, function, list(map(next, given, defaults))))
    return activations


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    if limit is None:
        return x
    return pd.clip(x, -limit, limit)


def _layer(
    cell: Callable[[Step], list[Tensor]],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    activations: list[Activation],
    direction: str,
    layout: int,
    hidden_size: int | None,
) -> list[Tensor]:
    """Run a cell in each direction, and give all its outputs and then its last states.

    Past its length, a sample's outputs are 0 and its state stays. With `layout`, the batch is the first axis.
    """
    x, input_weights, state_weights, biases, lengths = inputs
    reverses = chosen("direction", direction, DIRECTIONS)
    count = require_equal(len(reverses), input_weights.shape[0], state_weights.shape[0])
    hidden = require_equal(hidden_size or state_weights.shape[2], state_weights.shape[2])
    if layout:
        x = x.transpose([1, 0, 2])
    steps, batch, _ = x.shape
    states: list[Tensor] = []
    for state in initial:
        if state is None:
            state = pd.full([count, batch, hidden], 0, x.dtype)
        elif layout:
            state = state.transpose([1, 0, 2])
        states.append(state.reshape(require_shape(state, [count, batch, hidden])))
    if biases is None:
        biases = pd.full([count, 2 * input_weights.shape[1]], 0, x.dtype)
    masks: list[Tensor] = []
    if lengths is not None:
        masks.append(positions(steps, 0, 3) < lengths.astype(INT64).reshape([batch, 1]))
    each = len(activations) // len(reverses)

    def run(index: int, reverse: bool) -> list[Tensor]:
        input_bias, state_bias = pd.split_with_num(biases[index], 2)
        weights = state_weights[index]

        def step(values: Sequence[Tensor]) -> list[Tensor]:
            old = values[: len(states)]
            from_input, *running = values[len(states) :]
            new = cell(Step(index, from_input, old, weights, state_bias, activations[index * each :][:each]))
            if not running:
                return [*new, new[0]]
            return [
                *(pd.where(running[0], a, b) for a, b in zip(new, old, strict=True)),
                pd.where(running[0], new[0], 0),
            ]

        projected = pd.matmul(x, input_weights[index], transpose_y=True) + input_bias
        return emit_scan(step, [state[index] for state in states], [projected, *masks], reverse=reverse)

    *last, outputs = map(list, zip(*(run(index, reverse) for index, reverse in enumerate(reverses)), strict=True))
    out = pd.stack(outputs, 1)
    if layout:
        out = out.transpose([2, 0, 1, 3])
    return [out, *(pd.stack(state, layout) for state in last)]


def _named(names: Sequence[str], defaults: list[str], direction: str) -> Sequence[str]:
    count = len(defaults) * len(chosen("direction", direction, DIRECTIONS))
    names = names or defaults * 2
    need(len(names) >= count, f"it needs {count} activations")
    return names[:count]


@reads("RNN")
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: State | None = None,
    *,
    direction: str,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def cell(step: Step) -> list[Tensor]:
        return [step.activations[0](_clipped(step.from_input + step.from_state(), clip))]

    functions = _activations(_named(activations, ["Tanh"], direction), activation_alpha, activation_beta)
    return _layer(cell, (x, w, r, b, lengths), [h], functions, direction, layout, hidden_size)


@reads("GRU")
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: State | None = None,
    *,
    direction: str,
    linear_before_reset: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def cell(step: Step) -> list[Tensor]:
        gate, squash = step.activations
        (old,) = step.state
        x_update, x_reset, x_new = pd.split_with_num(step.from_input, 3, 1)
        h_update, h_reset, h_new = pd.split_with_num(step.from_state(), 3, 1)
        reset = gate(_clipped(x_reset + h_reset, clip))
        if linear_before_reset:
            h_new = reset * h_new
        else:
            first = 2 * old.shape[1]
            h_new = pd.matmul(reset * old, step.weights[first:], transpose_y=True) + step.bias[first:]
        new = squash(_clipped(x_new + h_new, clip))
        return [new + gate(_clipped(x_update + h_update, clip)) * (old - new)]

    functions = _activations(_named(activations, ["Sigmoid", "Tanh"], direction), activation_alpha, activation_beta)
    return _layer(cell, (x, w, r, b, lengths), [h], functions, direction, layout, hidden_size)


@reads("LSTM")
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    h: State | None = None,
    c: State | None = None,
    peepholes: Tensor | None = None,
    *,
    direction: str,
    input_forget: int,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tensor]:
    def cell(step: Step) -> list[Tensor]:
        gate, squash, squash_memory = step.activations
        memory = step.state[1]

        def opened(total: Tensor, peephole: int, memory: Tensor) -> Tensor:
            if peepholes is not None:
                total = total + pd.split_with_num(peepholes[step.direction], 3)[peephole] * memory
            return gate(_clipped(total, clip))

        admit, show, keep, new = pd.split_with_num(step.from_input + step.from_state(), 4, 1)
        admit = opened(admit, 0, memory)
        keep = 1 - admit if input_forget else opened(keep, 2, memory)
        memory = keep * memory + admit * squash(_clipped(new, clip))
        return [opened(show, 1, memory) * squash_memory(memory), memory]

    names = _named(activations, ["Sigmoid", "Tanh", "Tanh"], direction)
    functions = _activations(names, activation_alpha, activation_beta)
    return _layer(cell, (x, w, r, b, lengths), [h, c], functions, direction, layout, hidden_size)
