import numpy as np
from case import Case, index, real
from scipy.special import expit


def weights(gates, layers, directions):
    inputs = [2 * directions if layer else 3 for layer in range(layers) for _ in range(directions)]
    matrices = [real(2 * gates, size) for width in inputs for size in (width, 2)]
    return [*matrices, *(real(2 * gates) for _ in matrices)]


def lstm(x, state, weights):
    h, c = (each[0] for each in state)
    w_ih, w_hh, b_ih, b_hh = weights
    outputs = []
    for row in x:
        i, f, g, o = np.split(row @ w_ih.T + b_ih + h @ w_hh.T + b_hh, 4, 1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        outputs.append(h := expit(o) * np.tanh(c))
    return np.stack(outputs), h[None], c[None]


def gru(x, state, weights):
    h = state[0][0]
    w_ih, w_hh, b_ih, b_hh = weights
    outputs = []
    for row in x:
        x_r, x_z, x_n = np.split(row @ w_ih.T + b_ih, 3, 1)
        h_r, h_z, h_n = np.split(h @ w_hh.T + b_hh, 3, 1)
        outputs.append(h := (1 - expit(x_z + h_z)) * np.tanh(x_n + expit(x_r + h_r) * h_n) + expit(x_z + h_z) * h)
    return np.stack(outputs), h[None]


X = real("t", "n", 3)
SIZES = {"input_size": 3, "hidden_size": 2}
CASES = [
    Case("rnn", X, [real(1, "n", 2)] * 2, weights(4, 1, 1), mode="LSTM", numpy=lstm, **SIZES),
    Case("rnn", X, [real(1, "n", 2)], weights(3, 1, 1), mode="GRU", numpy=gru, **SIZES),
    Case("rnn", X, [real(4, "n", 2)], weights(1, 2, 2), index("n", into="t"), is_bidirec=True, num_layers=2, **SIZES),
]
