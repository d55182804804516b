"""`tests/peers/test_paddle_training.py` holds each of these against Paddle's own steps."""

import numpy as np
from case import Case, given, positive, probability, real

W = real("a", "b")
STATE = positive("a", "b")
RATE = given(0.1, "float64")
POWER = given([0.5], "float64")
POWERS = probability("a", "b")


def adam(w, g, rate, mean, square, _, power1, power2, decay=0):
    mean = 0.9 * mean + 0.1 * g
    square = 0.999 * square + 0.001 * g * g
    return w * (1 - rate * decay) - rate * mean / (1 - power1) / (np.sqrt(square / (1 - power2)) + 1e-8)


CASES = [
    Case("clip_by_norm", W, max_norm=1.5, numpy=lambda x: x * 1.5 / max(np.linalg.norm(x), 1.5)),
    Case("sgd", W, RATE, W, numpy=lambda w, rate, g: w - rate * g),
    Case("momentum", W, W, W, RATE, mu=0.5, numpy=lambda w, g, v, rate: [w - rate * (v / 2 + g), v / 2 + g]),
    Case("adam", W, W, RATE, W, STATE, None, POWER, POWER, numpy=adam),
    Case("adamw", W, W, RATE, W, STATE, None, POWER, POWER, with_decay=True, numpy=lambda *x: adam(*x, 0.01)),
    Case("adagrad", W, W, STATE, RATE, numpy=lambda w, g, m, rate: w - rate * g / (np.sqrt(m + g * g) + 1e-6)),
    Case(
        "adadelta",
        *(W, W, STATE, STATE, RATE),
        rho=0.5,
        epsilon=0.0,
        numpy=lambda w, g, squares, steps, rate: w - rate * g * np.sqrt(2 * steps / (squares + g * g)),
    ),
    Case(
        "adamax",
        *(W, W, RATE, W, STATE, POWER),
        numpy=lambda w, g, rate, m, top, _: w - 2 * rate * (0.9 * m + 0.1 * g) / np.maximum(abs(g), 0.999 * top + 1e-8),
    ),
    Case(
        "rmsprop",
        *(W, STATE, W, W, RATE, W),
        numpy=lambda w, square, g, _, rate, __: w - rate * g / np.sqrt(0.9 * square + 0.1 * g * g + 1e-10),
    ),
    Case(
        "lamb",
        *(W, W, RATE, W, STATE, POWER, POWER),
        weight_decay=0.0,
        epsilon=1e-8,
        numpy=lambda *x: adam(*x[:5], None, *x[5:]),
    ),
    Case(
        "nadam",
        *(W, W, RATE, POWERS, POWERS, POWERS, W, STATE),
        beta1=0.0,
        beta2=0.0,
        numpy=lambda w, g, rate, *_: w - rate * g / (abs(g) + 1e-8),
    ),
    Case(
        "radam",
        *(W, W, RATE, POWERS, POWERS, STATE, W, STATE),
        beta1=0.0,
        beta2=0.5,
        numpy=lambda w, g, rate, *_: w - rate * g,
    ),
]
