"""A ResNet with batch norm and a transformer with dropout train alike on every back end."""

import copy

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle.engines.registry import BACKENDS

paddle = pytest.importorskip("paddle")
import engine_models  # noqa: E402

STEPS = 20
OPTIMIZERS = {
    "resnet": (pdx.Momentum, paddle.optimizer.Momentum, {"learning_rate": 0.01, "weight_decay": 0.01}),
    "transformer": (pdx.AdamW, paddle.optimizer.AdamW, {"learning_rate": 0.001, "weight_decay": 0.1}),
}


def batches(name):
    rng = np.random.default_rng(0)
    for _ in range(STEPS):
        if name == "resnet":
            yield rng.standard_normal((4, 3, 8, 8), "float32"), rng.integers(0, 10, 4)
        else:
            yield rng.integers(0, 50, (2, 6)), rng.integers(0, 50, (2, 6))


@pytest.fixture(scope="module", params=["resnet", "transformer", "transformer with dropout"])
def recorded(request):
    """A step, its batches, and the losses of eager Paddle, or with dropout those of the interpreter."""
    name, _, dropout = request.param.partition(" with ")
    paddle.seed(0)
    model = engine_models.in_paddle(name, **({} if dropout or name == "resnet" else {"dropout": 0.0}))
    ours, theirs, settings = OPTIMIZERS[name]
    data = list(batches(name))
    specs = [pdx.InputSpec(["batch", *x.shape[1:]], x.dtype) for x in data[0]]
    train = pdx.minimize(pdx.from_paddle(model, specs, training=True), ours(**settings), clip_norm=1.0)
    if dropout:
        interpreted = copy.deepcopy(train)
        return train, data, [interpreted.step(*inputs) for inputs in data]
    optimizer = theirs(parameters=model.parameters(), grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0), **settings)
    losses = []
    for inputs in data:
        loss = model(*map(paddle.to_tensor, inputs))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        losses.append(loss.numpy())
    return train, data, losses


@pytest.mark.parametrize("backend", ["native", *BACKENDS])
def test_twenty_steps(recorded, backend):
    train, data, losses = recorded
    train = pdx.compile(copy.deepcopy(train), backend=backend)
    assert_close([train.step(*inputs) for inputs in data], losses, 1e-4)
    assert train.fallbacks == 0
