"""A training step of a two-layer LSTM, compiled once for all lengths, beside torch's and Paddle's. Needs both."""

import timing  # isort: skip
import numpy as np
import paddle
import torch

import xdsl_paddle as pdx
from xdsl_paddle import ops

HIDDEN, BATCH, LAYERS = 256, 32, 2
torch.set_num_threads(timing.THREADS)
theirs, paddles = torch.nn.LSTM(HIDDEN, HIDDEN, LAYERS), paddle.nn.LSTM(HIDDEN, HIDDEN, LAYERS, time_major=True)
names = [f"{kind}_{side}_l{layer}" for kind in ("weight", "bias") for layer in range(LAYERS) for side in ("ih", "hh")]
weights = [getattr(theirs, name).detach().numpy() for name in names]


def loss(x, *weights):
    zeros = ops.full([LAYERS, x.shape[1], HIDDEN], 0.0)
    sizes = {"input_size": HIDDEN, "hidden_size": HIDDEN, "num_layers": LAYERS}
    return (ops.rnn(x, [zeros, zeros], list(weights), mode="LSTM", **sizes)[0] ** 2).mean()


specs = [
    pdx.InputSpec(["steps", "batch", HIDDEN]),
    *(pdx.InputSpec(w.shape, name=n) for n, w in zip(names, weights, strict=True)),
]
ours = pdx.compile(pdx.grad(pdx.trace(loss, specs), names), threads=timing.THREADS)


def with_torch(x):
    return torch.autograd.grad((theirs(torch.from_numpy(x))[0] ** 2).mean(), [getattr(theirs, name) for name in names])


def with_paddle(x):
    (paddles(paddle.to_tensor(x))[0] ** 2).mean().backward()
    paddles.clear_gradients()


short, long = (np.random.default_rng(0).standard_normal((steps, BATCH, HIDDEN), "float32") for steps in (100, 1000))
for mine, reference in zip(ours(short, *weights), with_torch(short), strict=True):
    np.testing.assert_allclose(mine, reference, atol=1e-4 * float(reference.abs().max()))
best = timing.interleaved(
    {
        "ours": lambda: ours(short, *weights),
        "torch": lambda: with_torch(short),
        "Paddle": lambda: with_paddle(short),
        "long": lambda: ours(long, *weights),
    },
    rounds=5,
)
print(timing.machine())
for name in ("ours", "torch", "Paddle"):
    print(f"100 steps, {name}: {best[name] * 1e3:.0f} ms, {best[name] / best['ours']:.2f} times ours")
print(f"1,000 steps: {best['long'] * 1e3:.0f} ms, {best['long'] / best['ours']:.1f} times as long")
