"""`to_static(backend="paddle")`: the decomposed passes run as Paddle's own kernels, where the tensors are."""

import copy

import pytest
from compare import assert_close

import xdsl_paddle as pdx

paddle = pytest.importorskip("paddle")
from paddle import nn  # noqa: E402

from xdsl_paddle.engines.paddle import PaddleEngine  # noqa: E402


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2D(2, 4, 3, padding=1), nn.BatchNorm2D(4), nn.GELU(), nn.MaxPool2D(2))
        self.head = nn.Sequential(nn.Dropout(0.3), nn.LayerNorm(4), nn.Linear(4, 3))

    def forward(self, x):
        features = self.features(x).mean([2, 3])
        return self.head(features), features.abs().sqrt()  # the second goes unused


def trained(model):
    paddle.seed(1)
    optimizer = paddle.optimizer.Momentum(0.1, parameters=model.parameters())
    for size in (4, 4, 3):
        (model(paddle.randn([size, 2, 6, 6]))[0] ** 2).mean().backward()
        optimizer.step()
        optimizer.clear_grad()
    return [x.numpy() for x in model.state_dict().values()]


@pytest.mark.parametrize("target", [None, "primitives"])
def test_it_trains_as_eager_mode_does(target, monkeypatch):
    kernels, run = set(), PaddleEngine.run_on_device

    def watched(engine, arguments):
        kernels.update(op.name() for op in engine.program.global_block().ops)
        return run(engine, arguments)

    monkeypatch.setattr(PaddleEngine, "run_on_device", watched)
    paddle.seed(0)
    eager = Net()
    model = pdx.to_static(copy.deepcopy(eager), backend="paddle", target=target, full_graph=True)
    assert_close(trained(model), trained(eager), 1e-3, 1e-5)
    assert pdx.explain(model).compilations == 1 and not pdx.explain(model).eager
    assert "pd_op.matmul" in kernels
    assert ("pd_op.conv2d_grad" in kernels) == (target is None)
    assert target is None or not any(name.endswith("_grad") for name in kernels)
