"""A converted optimizer steps as Paddle's own does."""

import copy

import compare
import numpy as np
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


def test_a_step_writes_in_the_weights_own_memory():
    layer = nn.Linear(4, 3)
    optimizer = pdx.to_static(optimizers.SGD(0.5, layer.parameters()))
    view, before = layer.weight.detach()[1:3], layer.weight.numpy()
    layer(paddle.ones([2, 4])).sum().backward()
    optimizer.step()
    compare.assert_close(view.numpy(), before[1:3] - 1, 1e-6)
    assert pdx.explain(optimizer).compilations == 1


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_master_weights_gather_steps_that_the_narrow_weights_would_lose(dtype):
    weight = nn.LayerNorm(5).to(dtype=dtype).weight  # which is all ones
    optimizer = pdx.to_static(optimizers.AdamW(1e-4, parameters=[weight], weight_decay=0.0, multi_precision=True))
    for _ in range(40):
        weight.astype("float32").sum().backward()
        optimizer.step()  # for a constant gradient, Adam's step is its rate
        optimizer.clear_grad(set_to_zero=False)
    (master,) = optimizer.state_dict()["master_weights"].values()
    compare.assert_close(master.numpy(), np.full(5, 1 - 40e-4, "float32"), 1e-5)
    assert weight.astype("float32").tolist() == master.astype(dtype).astype("float32").tolist() != [1] * 5
    assert not pdx.explain(optimizer).eager


def test_weights_that_share_memory_decay_from_their_first_value():
    a, b = (nn.LayerNorm(4).weight for _ in range(2))
    a._share_buffer_to(b)
    (a + 2 * b).sum().backward()
    pdx.to_static(optimizers.SGD(0.1, [a, b], weight_decay=0.5)).step()
    compare.assert_close(a.numpy(), np.full(4, 1 - 0.1 * (1.5 + 2.5), "float32"), 1e-6)


def test_the_global_clip_leaves_a_scalar_gradient_as_it_was():
    weight = paddle.create_parameter([], "float32", default_initializer=nn.initializer.Constant(1))
    (5 * weight).backward()
    pdx.to_static(optimizers.SGD(0.25, [weight], grad_clip=nn.ClipGradByGlobalNorm(1))).step()
    assert (weight.item(), weight.grad.item()) == (0.75, 5)


def test_weights_of_any_size_share_one_compilation_whichever_have_gradients():
    def trained(convert):
        paddle.seed(0)
        weights = [paddle.create_parameter([size], "float32") for size in (1, 7, 64, 100_003)]
        optimizer = convert(optimizers.Adam(0.1, parameters=weights, grad_clip=nn.ClipGradByGlobalNorm(0.5)))
        for chosen in range(1, 16):
            sum((weight - 1).square().sum() for bit, weight in enumerate(weights) if chosen >> bit & 1).backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero=False)
        return optimizer, [weight.numpy() for weight in weights]

    optimizer, actual = trained(lambda each: pdx.to_static(each, full_graph=True, threads=3))
    compare.assert_close(actual, trained(lambda each: each)[1], 1e-4, 1e-4, least_scale=0.01)
    assert pdx.explain(optimizer).compilations == 1


def test_many_groups_with_their_own_settings_all_compile():
    weights = [paddle.create_parameter([3], "float32") for _ in range(10)]
    groups = [{"params": [weight], "weight_decay": place / 10} for place, weight in enumerate(weights)]
    optimizer = pdx.to_static(optimizers.AdamW(0.1, parameters=groups))
    sum(weight.sum() for weight in weights).backward()
    optimizer.step()
    assert not pdx.explain(optimizer).eager
