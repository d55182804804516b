"""Solves u'' = -u, with u(0) = 0 and u'(0) = 1, by training a Paddle-saved network. The answer is sin(t)."""

from pathlib import Path

import numpy as np

import xdsl_paddle as pdx
from xdsl_paddle import ops

net = pdx.load(Path(__file__).with_name("mlp.json"))


def u(t):
    """For one time. The first factor and the last term make both conditions at 0 hold."""
    return t * t * net(ops.stack([t, t - 1, t - 2, t - 3])[None])[0, 0] + t


def residual(t):
    return (pdx.grad(pdx.grad(u))(t) + u(t)) ** 2


TIMES = pdx.InputSpec([None], name="t")
loss = pdx.trace(lambda times: pdx.vmap(residual)(times).mean(), [TIMES])
step = pdx.compile(pdx.value_and_grad(loss, loss.trainable))

times = np.linspace(0, 3, 32, dtype="float32")
mean, square = (dict.fromkeys(loss.trainable, 0.0) for _ in range(2))
for count in range(1, 3001):  # Adam
    value, *gradients = step(times)
    for name, gradient in zip(loss.trainable, gradients, strict=True):
        mean[name] = 0.9 * mean[name] + 0.1 * gradient
        square[name] = 0.99 * square[name] + 0.01 * gradient**2
        rate = 0.01 * (1 - count / 3001)
        step.parameters[name] = step.parameters[name] - rate * mean[name] / (np.sqrt(square[name]) + 1e-6)

net.parameters = step.parameters
error = np.abs(pdx.trace(pdx.vmap(u), [TIMES])(times) - np.sin(times)).max()
print(f"the loss is {value:.1e}, and the solution is within {error:.1e} of sin(t)")

# Which times still pull on the weights: a gradient for each sample, with no loop over them.
per_sample = pdx.vmap(pdx.grad(pdx.trace(residual, [pdx.InputSpec([])]), "linear_0.w_0"))
pull = np.linalg.norm(per_sample(times), axis=(1, 2))
print(f"of {len(pull)} per-sample gradients, the largest is at t = {times[pull.argmax()]:.2f}")
