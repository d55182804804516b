"""A layer behaves after `pdx.to_static` as it does in eager mode."""

import copy
import gc
import os
import random
import runpy
import socket
import subprocess
import sys
from collections import namedtuple
from types import SimpleNamespace

import compare
import numpy as np
import pytest
from live_paddle import paddle
from support import ROOT

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.frontend.graph import autograd, twister
from xdsl_paddle.frontend.graph.agreement import first_difference

nn, F = paddle.nn, paddle.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore", "error:.*disagrees")


@pytest.fixture(autouse=True)
def seeded():
    paddle.seed(0)


def assert_close(actual, expected, within=1e-4):
    actual, expected = ([x.numpy() for x in compare.listed(side)] for side in (actual, expected))
    compare.assert_close(actual, expected, within, within, least_scale=0.01)


def twins(layer, *args, **options):
    return pdx.to_static(copy.deepcopy(layer), *args, **options), layer


def compilations(layer):
    return pdx.explain(layer).compilations


def gradients(layer):
    return [p.grad for p in layer.parameters() if p.grad is not None]


def momentum(layer):
    clip = nn.ClipGradByGlobalNorm(1.0)
    return paddle.optimizer.Momentum(0.01, parameters=layer.parameters(), weight_decay=0.01, grad_clip=clip)


def step(layer, optimizer, batch):
    loss = sum((y * y + y).mean() for y in compare.listed(layer(*batch)))
    loss.backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)
    return loss


def assert_trains_alike(layer, batches, folder, within=1e-4, times=1):
    """Step for step. Before the last step, ours is set back to the start and then resumed from a checkpoint."""
    ours, theirs = twins(layer)
    optimizers, start = [momentum(ours), momentum(theirs)], copy.deepcopy(ours.state_dict())
    for batch in batches:
        if batch is batches[-1]:
            paddle.save({"weights": ours.state_dict(), "optimizer": optimizers[0].state_dict()}, str(folder / "saved"))
            ours.set_state_dict(start)
            checkpoint = paddle.load(str(folder / "saved"))
            ours.set_state_dict(checkpoint["weights"])
            optimizers[0].set_state_dict(checkpoint["optimizer"])
        assert_close(step(ours, optimizers[0], batch), step(theirs, optimizers[1], batch), within)
        assert list(ours.state_dict()) == list(theirs.state_dict())
        assert_close(list(ours.state_dict().values()), list(theirs.state_dict().values()), within)
    assert pdx.explain(ours).eager == {} and compilations(ours) == times
    return ours, theirs


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options"), [("LeNet", {}), ("mobilenet_v1", {"scale": 0.25})], ids=str)
def test_a_classifier_trains(name, options, tmp_path):
    model = getattr(paddle.vision.models, name)(num_classes=3, **options)
    model.to(dtype="float64")
    sizes = [(1, 28, 28), (1, 29, 28)] if name == "LeNet" else [(3, 40, 40), (3, 33, 48)]
    batches = [[paddle.randn([count, *size], "float64")] for count, size in zip((3, 4, 2), sizes * 2, strict=False)]
    assert_trains_alike(model, batches, tmp_path, 1e-5)


class LanguageModel(nn.Layer):
    """Its output weights are tied to its embedding."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, dropout=0), 2)

    def forward(self, tokens):
        length = tokens.shape[1]
        mask = paddle.triu(paddle.full([length, length], -1e9), 1)
        return self.encoder(self.embedding(tokens), mask) @ self.embedding.weight.T


def test_a_transformer_trains(tmp_path):
    assert_trains_alike(LanguageModel(), [[paddle.randint(0, 11, size)] for size in ([1, 5], [3, 7], [2, 1])], tmp_path)


class Recurrent(nn.Layer):
    def __init__(self):
        super().__init__()
        self.lstm, self.cell = nn.LSTM(3, 4, 2, direction="bidirect"), nn.RNN(nn.GRUCell(8, 2))

    def forward(self, x, lengths):
        out, (_, memory) = self.lstm(x, sequence_length=lengths)
        out = self.cell(out)[0]
        return (out.sin() if x.shape[1] > 4 else out), memory


def test_an_lstm_trains(tmp_path):
    batches = [[paddle.randn([len(n), max(n), 3]), paddle.to_tensor(n)] for n in ([3, 2], [1, 6, 4], [5])]
    assert_trains_alike(Recurrent(), batches, tmp_path, times=3)  # a cell is unrolled for each length


class Stateful(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.utils.weight_norm(nn.Linear(4, 4)), nn.utils.spectral_norm(nn.Linear(4, 4))
        self.norm, self.frozen, self.unused = nn.BatchNorm1D(4), nn.Linear(4, 2), nn.Linear(4, 4)
        self.frozen.weight.trainable = False
        self.register_buffer("average", paddle.zeros([4]))
        self.first.weight = self.first.weight.detach()  # only a leaf can be copied
        self.second.weight = self.second.weight.detach()

    def forward(self, x):
        hidden = self.norm(self.second(self.first(x).tanh()).tanh())
        before, self.average = self.average, 0.5 * self.average + x.mean(0)
        return self.frozen(hidden + before)


def test_state_follows_eager_mode(tmp_path):
    batches = [[paddle.randn([count, 4])] for count in (5, 6, 7)]
    ours, theirs = assert_trains_alike(Stateful(), batches, tmp_path, 1e-3)
    for layer in (ours, theirs):
        layer.eval()
        layer.frozen.weight.trainable = True
        layer(*batches[0]).sum().backward()
    assert_close(gradients(ours), gradients(theirs), 1e-3)
    with paddle.no_grad():
        assert_close(y := ours(*batches[1]), theirs(*batches[1]), 1e-3)
    assert y.stop_gradient


def test_two_forward_calls_before_one_backward():
    x, y = paddle.randn([5, 4]), paddle.randn([6, 4])
    x.stop_gradient = False
    found = []
    for layer in twins(Stateful()):
        (layer(x).tanh().sum() * layer(y).exp().sum()).backward()
        found.append([x.grad.clone(), *gradients(layer)])
        x.clear_grad()
    assert_close(*found, 1e-3)


Pair = namedtuple("Pair", "first second")


class Flexible(nn.Layer):
    def __init__(self):
        super().__init__()
        self.main, self.side, self.gain = nn.Linear(4, 2), nn.Linear(4, 2), 1.0

    def forward(self, parts, extra=None, *, options):
        x = parts[0] + parts[1] * options["weight"]
        self.penalty = self.main.weight.square().sum()
        x = x if extra is None else x * extra
        return {"pair": Pair(self.main(x) * self.gain, self.side(x)), "rest": [None, 3, x.argmax(1)]}


def test_arguments_results_and_attributes():
    ours, theirs = twins(Flexible())
    parts = [paddle.randn([3, 4]), paddle.randn([4, 3]).T]
    for gain, arguments in [(1.0, {}), (1.0, {"extra": paddle.randn([4])}), (2.0, {"extra": 3})]:
        results = []
        for layer in (ours, theirs):
            layer.gain = gain
            results.append(result := layer(parts, options={"weight": 0.5}, **arguments))
            (result["pair"].first.sum() + layer.penalty).backward()
            assert result["rest"][:2] == [None, 3]
            assert layer.side.weight.grad is None
        assert_close(*([*each["pair"], each["rest"][2]] for each in results))
        assert_close(gradients(ours), gradients(theirs))


def test_as_a_decorator():
    linear, x = nn.Linear(4, 4), paddle.randn([2, 4])

    @pdx.to_static
    def function(x):
        return linear(x) * x.shape[-1] ** -0.5

    class Method(nn.Layer):
        @pdx.to_static(input_spec=[pdx.InputSpec(["batch", 4])])
        def forward(self, x):
            return function(x) * 2

    @pdx.to_static
    class Whole(Method):
        def forward(self, x):
            return super().forward(x) + 1

    assert_close([function(x), Method()(x), copy.deepcopy(Whole())(x)], [linear(x) / 2, linear(x), linear(x) + 1])
    function(x).sum().backward()
    assert_close(linear.bias.grad, paddle.ones([4]))
    with pytest.raises(pdx.Error, match=r"float32\[batch, 4\] is given float32\[2, 5\]"):
        Method()(paddle.ones([2, 5]))


def test_a_converted_layer_is_copied_and_saved(tmp_path):
    ours, x = pdx.to_static(nn.Sequential(nn.Linear(4, 2))), paddle.randn([2, 4])
    before, twin = ours(x), copy.deepcopy(ours)
    twin[0].bias.set_value(paddle.ones([2]))
    assert_close([ours(x), twin(x)], [before, before + 1])
    assert_close(paddle.to_tensor(pdx.from_paddle(ours, [pdx.InputSpec([None, 4])])(x.numpy())), before)
    paddle.jit.save(ours, str(tmp_path / "m"), [paddle.static.InputSpec([None, 4])])
    assert_close(paddle.jit.load(str(tmp_path / "m"))(x), before)


def test_dropout_follows_the_seed():
    layer, x = pdx.to_static(nn.Dropout(0.5)), paddle.ones([40, 50]).detach()
    x.stop_gradient = False
    paddle.seed(1)
    first, second = layer(x), layer(x)
    paddle.seed(1)
    assert_close([layer(x), layer(x)], [first, second], 0)
    assert 0.4 < float((first != second).astype("float32").mean()) < 0.6
    assert_close(paddle.grad(first.sum(), x), first)
    layer.eval()
    assert_close(layer(x), x)


def test_large_dropout_masks_and_the_draws_after_them_are_eager_modes():
    def run(layer):
        paddle.seed(3)
        paddle.rand([7])  # so the generator is in the middle of its state
        return [layer(paddle.ones([rows, 211])) for rows in (301, 301, 302)] + [paddle.rand([9]), paddle.randn([9])]

    assert_close(*map(run, twins(nn.Sequential(nn.Dropout(0.5), nn.Dropout(0.75)))), 0)
    assert twister.agrees_with_paddle()  # or the draws above were Paddle's own


def test_a_network_that_resizes_to_its_input_is_one_program_for_all_sizes():
    class Segmenter(nn.Layer):
        def __init__(self):
            super().__init__()
            self.stages = nn.LayerList(nn.Conv2D(2, 2, 3, stride=2) for _ in range(4))

        def forward(self, x):
            features = [x]
            for stage in self.stages:
                features.append(stage(features[-1]).tanh())
            y = features.pop()
            while features:
                skip = features.pop()
                y = skip + F.interpolate(y, skip.shape[2:], mode="bilinear")
            return y

    ours, theirs = twins(Segmenter())
    for shape in ([2, 2, 40, 33], [1, 2, 31, 31], [3, 2, 64, 47]):
        x = paddle.randn(shape)
        assert_close(ours(x), theirs(x))
    assert compilations(ours) == 1


def test_a_dim_that_first_was_equal_may_later_broadcast():
    def gate(x, y):
        return x * y.sigmoid()

    ours = pdx.to_static(gate)
    for rows in ((3, 3), (5, 5), (4, 1), (1, 6), (2, 2), (7, 1)):
        x, y = (paddle.randn([count, 4]).requires_grad_() for count in rows)
        assert_close(*([out := f(x, y), *paddle.grad(out, [x, y])] for f in (ours, gate)))
    assert compilations(ours) == 2


def test_bfloat16_products():
    ours, theirs = twins(nn.Linear(8, 4), precision="bfloat16")
    x = paddle.randn([5, 8])
    ours(x)  # the first call is eager mode's
    rounded_x, rounded_weight = (each.detach().astype("bfloat16").astype("float32") for each in (x, theirs.weight))
    (y := ours(x)).sum().backward()
    assert_close([y, ours.weight.grad], [rounded_x @ rounded_weight, rounded_x.T @ paddle.ones([5, 4])], 1e-6)


def test_a_gradient_penalty():
    x = paddle.randn([3, 4])
    x.stop_gradient = False
    layers = twins(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1, bias_attr=False)))
    for layer in layers:
        (slope,) = paddle.grad(layer(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
    assert_close(*map(gradients, layers))


def test_bfloat16_and_empty_tensors_cross():
    square = pdx.to_static(lambda x: x * x)
    x = paddle.to_tensor([1.5, -2.0]).astype("bfloat16")
    x.stop_gradient = False
    (gradient,) = paddle.grad(y := square(x), x, paddle.ones_like(x))
    assert [each.astype("float32").tolist() for each in (y, gradient)] == [[2.25, 4], [3, -4]]
    assert y.dtype == paddle.bfloat16
    assert square(paddle.zeros([0, 3])).shape == [0, 3]


@pytest.mark.parametrize("name", ["trapezoid", "unbind", "squeeze"])
def test_what_paddle_traces_only_at_static_sizes(name):
    def function(x):
        return x.unbind(1) if name == "unbind" else getattr(paddle, name)(x)

    converted = pdx.to_static(function)
    for shape in ([2, 3], [1, 3], [4, 5]):
        assert_close(converted(x := paddle.randn(shape)), function(x))


def test_a_weight_that_the_backward_pass_needs_must_not_change():
    x = paddle.randn([3, 4])
    layer = pdx.to_static(nn.Linear(4, 2))
    y = [layer(x), layer(x)][1]
    with paddle.no_grad():
        layer.weight.scale_(2)
    with pytest.raises(Exception, match="changed in place"):
        y.sum().backward()


@pytest.mark.parametrize("change", [lambda x, w: x.scale_(3), lambda x, w: w.set_value(w * 2)])
def test_create_graph_is_refused_once_the_forward_pass_cannot_be_repeated(change):
    x = paddle.randn([3, 4])
    layer = pdx.to_static(nn.Sequential(nn.Tanh(), nn.Linear(4, 2)))
    y = [layer(x), layer(x)][1]
    change(x, layer[1].weight)
    with pytest.raises(Exception, match=r"changed in place|updated since"):
        paddle.grad(y.sum(), layer[1].weight, create_graph=True)


def test_a_second_backward_needs_retain_graph():
    layer = pdx.to_static(nn.Linear(4, 2))
    layer(paddle.ones([3, 4]))  # the first call is eager mode's own
    loss = layer(paddle.ones([3, 4])).sum()
    for _ in range(2):
        assert_close(paddle.grad(loss, layer.bias, retain_graph=True), paddle.full([2], 3.0))
    loss.backward(retain_graph=True)
    loss.backward()
    assert_close(layer.bias.grad, paddle.full([2], 6.0))
    with pytest.raises(Exception, match="retain_graph"):
        loss.backward()


def test_full_graph_names_the_line():
    def function(x):
        return x / x.max().item()

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(pdx.Error, match=rf"test_to_static.py:{line}: it reads the value of a tensor"):
        pdx.to_static(function, full_graph=True)(paddle.ones([2]))


def test_a_sparse_gradient_stays_eager():
    layer = pdx.to_static(nn.Embedding(9, 4, sparse=True))
    for _ in range(2):
        layer(paddle.to_tensor([1, 2])).sum().backward()
    assert "a gradient is sparse" in str(pdx.explain(layer)) and layer.weight.grad.is_selected_rows()


def test_a_rounding_across_a_kink_is_no_disagreement_but_a_wrong_gradient_is():
    def slopes(inputs):
        return [(inputs[0] > 1).astype("float32")]

    x = paddle.to_tensor(1 + 2e-6 * np.arange(1, 101), "float32")
    expected = slopes([x])
    one_crossed = (paddle.arange(100) > 0).astype("float32")
    assert first_difference([one_crossed], expected, slopes, [x]) is None
    assert "off by 0.1" in first_difference([expected[0] * 1.01], expected, slopes, [x + 1])


def test_it_warns_once_if_nothing_is_compiled():
    function = pdx.to_static(lambda x: x * random.random())
    with pytest.warns(UserWarning, match="compiled nothing") as caught:
        for _ in range(6):
            function(paddle.ones([2]))
    assert len(caught) == 1
    assert "it calls Random.random" in str(pdx.explain(function))


def test_a_part_that_keeps_compiling_goes_back_to_python():
    function = pdx.to_static(lambda x, name: x * len(name))
    for count in range(1, 12):
        assert function(paddle.ones([1]), "a" * count).item() == count
    report = pdx.explain(function)
    assert report.compilations == 4 and "args[1] keeps changing" in str(report)


@pytest.mark.parametrize(
    ("inherited", "first_line", "threads"),
    [
        ({}, "", 5),
        ({}, "os.environ['OMP_NUM_THREADS'] = '1'", 1),
        ({"CUSTOM_DEVICE_ROOT": "", "OMP_NUM_THREADS": "1"}, "", 1),
        ({"OMP_NUM_THREADS": "1"}, "del os.environ['OMP_NUM_THREADS']", 5),
    ],
)
def test_only_the_user_can_ask_for_one_thread(inherited, first_line, threads):
    script = f"""import os\n{first_line}
import paddle
from xdsl_paddle.native.cpu import system
system.usable_cores = lambda: 5
print(system.default_threads())"""
    env = {name: value for name, value in os.environ.items() if name not in ("OMP_NUM_THREADS", "CUSTOM_DEVICE_ROOT")}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=env | inherited)) == threads


def test_a_tuple_is_returned_where_paddle_has_no_size_class_as_in_3_2(monkeypatch):
    monkeypatch.delattr(paddle, "Size", raising=False)
    both = pdx.to_static(lambda x: (x + 1, x * 3))
    assert [[y.item() for y in both(paddle.ones([]))] for _ in range(2)] == [[2, 3], [2, 3]]
    assert compilations(both) == 1


def test_another_version_of_paddle_is_refused(monkeypatch):
    monkeypatch.setattr(paddle, "__version__", "2.6.2")
    with pytest.raises(pdx.Error, match=r"supports Paddle 3\.2 and 3\.3, and this is Paddle 2\.6\.2"):
        pdx.to_static(nn.Linear(2, 2))


def test_model_fit():
    data = paddle.io.TensorDataset([paddle.randn([12, 4]), paddle.randint(0, 3, [12, 1])])
    layers = twins(nn.Sequential(nn.Linear(4, 3)))
    for layer in layers:
        model = paddle.Model(layer)
        model.prepare(paddle.optimizer.SGD(0.1, layer.parameters()), nn.CrossEntropyLoss())
        model.fit(data, batch_size=4, shuffle=False, verbose=0)
    assert_close(*(layer.parameters() for layer in layers))


def test_a_user_supplies_an_op():
    def function(x):
        return paddle._C_ops.stanh(x, 2.0, 3.0)

    def stanh(x, scale_a, scale_b):
        return scale_b * ops.tanh(scale_a * x)

    assert_close(pdx.to_static(function, ops=[stanh])(x := paddle.randn([3])), function(x))


WORKER = """
import sys
import numpy as np, paddle, xdsl_paddle as pdx
paddle.distributed.init_parallel_env()
rank = paddle.distributed.get_rank()
paddle.seed(0)
layer = paddle.nn.Sequential(paddle.nn.Linear(4, 5), paddle.nn.Tanh(), paddle.nn.Linear(5, 2))
batches = paddle.randn([2, 3, 4])
expected = paddle.grad(layer(batches).square().mean(), layer.parameters())
model = paddle.DataParallel(pdx.to_static(layer))
for _ in range(2):
    model.clear_gradients()
    model(batches[rank]).square().mean().backward()
    for parameter, gradient in zip(layer.parameters(), expected, strict=True):
        np.testing.assert_allclose(parameter.grad.numpy(), gradient.numpy(), 1e-4, 1e-6)
paddle.distributed.barrier()
"""


@pytest.mark.slow
def test_two_data_parallel_processes_give_the_gradients_of_one(tmp_path):
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        endpoints = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    shared = os.environ | {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "PADDLE_TRAINERS_NUM": "2",
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "PADDLE_MASTER": endpoints[0],
    }
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", WORKER],
            cwd=tmp_path,
            env=shared | {"PADDLE_TRAINER_ID": str(rank), "PADDLE_CURRENT_ENDPOINT": endpoint},
        )
        for rank, endpoint in enumerate(endpoints)
    ]
    try:
        assert [worker.wait(60) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.slow
def test_the_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples" / "train_in_paddle.py"), run_name="__main__")
    assert "reversed: [5, 1, 4, 1, 3]" in capsys.readouterr().out


class WithSettings(nn.Layer):
    def __init__(self):
        super().__init__()
        self.scales, self.terms, self.config = [1.0], {"a": 1.0}, SimpleNamespace(factor=1.0, steps=0)
        self.table, self.activation, self.history = np.ones(1, "float32"), paddle.abs, []

    def scale(self):
        return self.scales[0] * self.terms["a"] * self.config.factor

    def forward(self, x):
        return self.activation(x * self.scale() * paddle.to_tensor(self.table))


def test_a_setting_that_is_no_plain_number_is_seen_to_change():
    layer, x = pdx.to_static(WithSettings()), paddle.ones([1])
    assert layer(x).item() == 1
    layer.history.append(0.5)  # neither of these is read
    layer.config.steps += 1
    assert layer(x).item() == 1 and compilations(layer) == 1
    layer.scales[0] = 2.0
    assert layer(x).item() == 2
    layer.terms["a"] = 3.0
    assert layer(x).item() == 6
    layer.config.factor = 5.0
    assert layer(x).item() == 30
    layer.table[0] = 7
    assert layer(x).item() == 210
    layer.activation = paddle.neg
    assert layer(x).item() == -210


def test_a_variable_that_the_function_names():
    @pdx.to_static
    def function(x):
        return x * late[0]

    with pytest.raises(NameError):  # it is not yet assigned
        function(paddle.ones([1]))
    late = [3.0]
    assert function(paddle.ones([1])).item() == 3
    late[0] = 4.0
    assert function(paddle.ones([1])).item() == 4


@pytest.mark.parametrize("kind", [nn.SimpleRNN, nn.GRU, nn.LSTM])
def test_a_recurrent_layer_whose_last_state_is_not_used(kind):
    layers = twins(kind(4, 6))
    for length in (5, 5, 3):
        x = paddle.randn([2, length, 4])
        for layer in layers:
            layer(x)[0].square().sum().backward()
    assert_close(*([weight.grad for weight in layer.parameters()] for layer in layers))
    assert not pdx.explain(layers[0]).eager


def test_a_call_that_no_backward_pass_comes_to_is_freed():
    layer = pdx.to_static(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))
    gc.collect()
    before = len(autograd._pending)
    for rows in (2, 2, 3, 4):
        out = layer(layer(paddle.randn([rows, 4])))
    gc.collect()
    assert len(autograd._pending) == before + 2
    del out
    gc.collect()
    assert len(autograd._pending) == before


@pytest.mark.parametrize("inner_pass", ["grad", "backward"])
def test_a_hook_may_pass_through_the_graph_that_is_being_retained(inner_pass):
    def step(layer):
        x = paddle.ones([2, 4])
        x.stop_gradient = False
        given = x * 2
        loss = layer(given).square().sum()
        found = []

        def hook(_):
            if not found:
                found.append(loss)
                if inner_pass == "grad":
                    found.extend(paddle.grad(loss, layer.weight, retain_graph=True))
                else:
                    loss.backward(retain_graph=True)

        given.register_hook(hook)
        loss.backward(retain_graph=True)
        return [*found, layer.weight.grad]

    converted, eager = twins(nn.Linear(4, 3))
    for _ in range(3):
        assert_close(step(converted), step(eager))
