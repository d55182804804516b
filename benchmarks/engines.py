"""A whole step with Momentum on each engine's CPU device, beside the same model in that engine's own framework.

python benchmarks/engines.py [native] [jax] [onnxruntime] [paddle]
"""

from timing import interleaved, machine, once  # isort: skip

import sys
from functools import partial
from itertools import count

import numpy as np
from engine_models import MOMENTUM, RATE, batch, in_jax, in_paddle, in_torch

import xdsl_paddle as pdx


def training_step(name):
    specs = [pdx.InputSpec(["batch", *x.shape[1:]], x.dtype) for x in batch(name)]
    return pdx.minimize(pdx.from_paddle(in_paddle(name), specs, training=True), pdx.Momentum(RATE, MOMENTUM))


def eager_step(model, optimizer, clear, inputs):
    loss = model(*inputs)
    loss.backward()
    optimizer.step()
    clear()
    return loss.item()


def paddle_step(name):
    import paddle

    model = in_paddle(name)
    optimizer = paddle.optimizer.Momentum(RATE, MOMENTUM, model.parameters())
    return partial(eager_step, model, optimizer, optimizer.clear_grad, list(map(paddle.to_tensor, batch(name))))


def torch_step(name):
    import torch

    model = in_torch(name)
    optimizer = torch.optim.SGD(model.parameters(), RATE, MOMENTUM)
    return partial(eager_step, model, optimizer, optimizer.zero_grad, list(map(torch.from_numpy, batch(name))))


def jax_step(name):
    import jax

    weights, statistics, loss = in_jax(name)
    state, seeds, inputs = [weights, statistics, jax.tree.map(jax.numpy.zeros_like, weights)], count(), batch(name)

    @partial(jax.jit, donate_argnums=(0, 1, 2))
    def step(weights, statistics, velocities, seed, *inputs):
        gradient = jax.value_and_grad(loss, has_aux=True)
        (value, statistics), gradients = gradient(weights, statistics, jax.random.key(seed), *inputs)
        velocities = jax.tree.map(lambda v, g: MOMENTUM * v + g, velocities, gradients)
        return value, jax.tree.map(lambda w, v: w - RATE * v, weights, velocities), statistics, velocities

    def run():
        value, *state[:] = step(*state, next(seeds), *inputs)
        return float(value)

    return run


PEERS = {
    "native": ("eager torch", torch_step),
    "jax": ("JAX by hand", jax_step),
    "onnxruntime": ("eager torch", torch_step),
    "paddle": ("eager Paddle", paddle_step),
}

if __name__ == "__main__":
    print(machine())
    print("| Model | Back end | Ours, ms | Its peer, ms | Ours ÷ peer | First step, s |")
    for name in ("resnet", "transformer"):
        train, inputs = training_step(name), batch(name)
        reference = train.derive(train.module)
        expected = [reference.step(*inputs) for _ in range(2)]
        for backend in sys.argv[1:] or PEERS:
            peer, peer_step = PEERS[backend]
            options = {"threads": 1} if backend == "onnxruntime" else {}
            fast, compiling = once(partial(pdx.compile, train.derive(train.module), backend=backend, **options))
            first, running = once(partial(fast.step, *inputs))
            np.testing.assert_allclose([first, fast.step(*inputs)], expected, rtol=1e-3)
            ours, theirs = interleaved({"ours": partial(fast.step, *inputs), "peer": peer_step(name)}).values()
            cells = [name, backend, f"{ours * 1e3:.1f}", f"{peer}: {theirs * 1e3:.1f}", f"{ours / theirs:.2f}"]
            print(f"| {' | '.join(cells)} | {compiling + running:.1f} |")
