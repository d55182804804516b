"""A converted optimizer steps as Paddle's own does."""

import copy

import compare
import pytest
from live_paddle import paddle

import xdsl_paddle as pdx

nn = paddle.nn
optimizers = paddle.optimizer
pytestmark = pytest.mark.filterwarnings("ignore")


def groups(layer):
    return [
        {"params": layer[0].parameters(), "learning_rate": 0.3, "weight_decay": 0.2},
        {"params": layer[1].parameters()},
    ]


CASES = {
    "sgd": (optimizers.SGD, {"weight_decay": 0.1}),
    "sgd with l1": (optimizers.SGD, {"weight_decay": paddle.regularizer.L1Decay(0.1)}),
    "momentum": (optimizers.Momentum, {"weight_decay": 0.1, "grad_clip": nn.ClipGradByValue(0.1)}),
    "nesterov in groups": (optimizers.Momentum, {"use_nesterov": True, "parameters": groups}),
    "adam": (optimizers.Adam, {"weight_decay": 0.1, "grad_clip": nn.ClipGradByNorm(0.2)}),
    "amsgrad": (optimizers.Adam, {"amsgrad": True, "beta2": 0.5}),
    "adamw": (optimizers.AdamW, {"apply_decay_param_fun": lambda name: ".w_" in name, "weight_decay": 0.3}),
    "adamw in groups": (optimizers.AdamW, {"parameters": groups, "grad_clip": nn.ClipGradByGlobalNorm(0.2)}),
    "lamb": (optimizers.Lamb, {"exclude_from_weight_decay_fn": lambda weight: weight.ndim == 1}),
    "rmsprop": (optimizers.RMSProp, {}),
}


def train(layer, kind, options, convert):
    schedule = optimizers.lr.ExponentialDecay(0.05, 0.8)
    weights = options.get("parameters", nn.Layer.parameters)(layer)
    optimizer = convert(kind(schedule, **(options | {"parameters": weights})))
    paddle.seed(1)
    seen = []
    for step in range(5):
        layer(paddle.randn([3, 4])).square().sum().backward()
        optimizer.step()
        seen += [each.numpy() for weight in layer.parameters() for each in (weight, weight.grad)]
        optimizer.clear_grad()
        schedule.step()
        if step == 2:
            optimizer.set_state_dict(copy.deepcopy(optimizer.state_dict()))
    return optimizer, seen + [x.numpy() for x in optimizer.state_dict().values() if isinstance(x, paddle.Tensor)]


@pytest.mark.parametrize("name", CASES)
def test_steps_and_state_are_paddles(name):
    paddle.seed(0)
    slow = paddle.ParamAttr(learning_rate=0.5, regularizer=paddle.regularizer.L2Decay(0.3), need_clip=False)
    layer = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2, bias_attr=slow))
    twin = copy.deepcopy(layer)
    optimizer, actual = train(copy.deepcopy(layer), *CASES[name], pdx.to_static)
    compare.assert_close(actual, train(twin, *CASES[name], lambda each: each)[1], 1e-4, 1e-4, least_scale=0.01)
    report = pdx.explain(optimizer)
    assert (report.compilations > 0, bool(report.eager)) == (name != "rmsprop", name == "rmsprop")
