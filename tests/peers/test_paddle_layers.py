"""What `paddle.nn` and `paddle.vision` save gives the outputs and gradients of Paddle's eager mode."""

import numpy as np
import pytest
from live_paddle import assert_close, assert_matches_paddle, converted, eager, paddle
from paddle_layers import LAYERS, draw, image, nn, randomized, specs_of

import xdsl_paddle as pdx

pytestmark = pytest.mark.filterwarnings("ignore")
ROWS = [pdx.InputSpec([None, 4])]


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    layer, inputs = LAYERS[name]()
    assert_matches_paddle(layer, specs_of(inputs), draw(inputs, "small"), draw(inputs, "large"))


@pytest.mark.parametrize(("name", "options"), [("squeezenet1_1", {}), ("mobilenet_v1", {"scale": 0.25})])
def test_classifier(name, options):
    paddle.seed(0)
    model = getattr(paddle.vision.models, name)(num_classes=3, **options)
    pictures = np.random.default_rng(0).normal(size=(2, 3, 33, 40)).astype("float32")
    assert_matches_paddle(model, [pdx.InputSpec([None, 3, None, None])], [pictures])


def test_a_value_that_is_written_in_place_changes_for_later_readers():
    def function(x, y):
        z = x * y
        before = z + 1
        return before, paddle._C_ops.add_(z, y) * z

    x, y = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("float32")
    assert_matches_paddle(function, ROWS * 2, [x, y])


def test_function_with_a_layer_in_its_closure():
    linear = nn.Linear(4, 2)

    def twice(*inputs):
        return linear(inputs[0]) * 2

    x = np.ones((3, 4), "float32")
    program = converted(twice, [paddle.static.InputSpec([None, 4], name="rows")])
    assert program.input_names == ["rows"]
    assert_close(program(x), [twice(paddle.to_tensor(x)).numpy()])


@pytest.mark.parametrize("training", [False, True])
def test_conversion_leaves_the_layer_alone(training):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Dropout())
    model[1].eval()
    before = [dict(vars(layer)) for layer in model.sublayers(include_self=True)]
    converted(model, ROWS, training=training)
    assert [vars(layer) for layer in model.sublayers(include_self=True)] == before
    assert model(paddle.ones([2, 4])).shape == [2, 4]


def test_what_cannot_be_converted_is_refused():
    with pytest.raises(pdx.Error, match=r"Paddle could not trace it: ValueError: .* operator matmul"):
        converted(nn.Linear(5, 3), ROWS)
    with pytest.raises(pdx.Error, match="or a function, not str"):
        converted("model.json", ROWS)


def saved_then_loaded(layer, specs, folder, **options):
    layer.eval()
    specs = [paddle.static.InputSpec(spec.shape, spec.dtype) for spec in specs]
    paddle.jit.save(layer, str(folder / "model"), specs)
    return pdx.load(folder / "model.json", **options)


def assert_trains_as_paddle(program, model, arrays):
    model.train()
    cotangents, expected = eager(model, arrays, program.trainable)
    statistics = {each.name: each.numpy() for each in model.parameters()}
    expected[1:1] = [statistics[name] for name in program.updates.values()]
    for each in (pdx.vjp(program), pdx.decompose(pdx.vjp(program))):
        assert each.updates == program.updates
        assert_close(each(*arrays, *cotangents), expected)


@pytest.mark.parametrize("route", ["load", "from_paddle"])
def test_batch_norm_in_training(route, tmp_path):
    paddle.seed(0)
    shared = nn.BatchNorm2D(4, momentum=0.7)
    model = randomized(nn.Sequential(shared, nn.Conv2D(4, 4, 2), nn.Tanh(), shared, nn.BatchNorm(4, act="tanh")))
    if route == "load":
        program = saved_then_loaded(model, specs_of([image]), tmp_path, training=True)
    else:
        program = converted(model, specs_of([image]), training=True)
    assert list(program.updates) == [1, 2, 3, 4]
    assert_trains_as_paddle(program, model, draw([image], "large"))


def test_frozen_batch_norm_stays_frozen_in_training():
    model = randomized(nn.BatchNorm2D(4, use_global_stats=True))
    assert_trains_as_paddle(converted(model, specs_of([image]), training=True), model, draw([image], "large"))


@pytest.mark.parametrize("route", ["load", "from_paddle", "channels"])
def test_dropout_in_training(route, tmp_path):
    specs = [pdx.InputSpec([None, 50, 1, 2])]
    if route == "load":
        program = saved_then_loaded(nn.Dropout(0.25), specs, tmp_path, training=True)
    else:
        program = converted((nn.Dropout2D if route == "channels" else nn.Dropout)(0.25), specs, training=True)
    x = np.ones((80, 50, 1, 2), "float32")
    lowered = pdx.decompose(pdx.vjp(program))
    out, dx = lowered(x, 2 * x, seed=1)
    np.testing.assert_allclose(np.unique(out), [0, 4 / 3])
    assert np.mean(out == 0) == pytest.approx(0.25, abs=0.03)
    assert np.array_equal(out[..., 0], out[..., 1]) == (route == "channels")
    np.testing.assert_allclose(dx, 2 * out)
    assert_close(pdx.vjp(program)(x, 2 * x, seed=1), [out, dx])
    assert not np.array_equal(lowered(x, x, seed=2)[0], out)


def test_rrelu_in_training_shares_its_slopes_with_the_gradient():
    x = -np.ones((500, 4), "float32")
    out, dx = pdx.decompose(pdx.vjp(converted(nn.RReLU(0.1, 0.3), ROWS, training=True)))(x, x)
    np.testing.assert_allclose(np.quantile(-out, [0, 0.5, 1]), [0.1, 0.2, 0.3], atol=0.01)
    np.testing.assert_array_equal(dx, out)


def test_spectral_norm():
    """The gradient goes through the power iteration, so differences of Paddle's result decide."""
    paddle.seed(0)
    layer, rng = nn.SpectralNorm([3, 4], dim=1, power_iters=2, dtype="float64"), np.random.default_rng(0)
    weight, g, direction = rng.normal(size=(3, 3, 4))
    out, gradient = pdx.decompose(pdx.vjp(converted(layer, [pdx.InputSpec([3, 4], "float64")])))(weight, g)
    below, at, above = (layer(paddle.to_tensor(weight + step * direction)).numpy() for step in (-1e-6, 0, 1e-6))
    assert_close(out, [at])
    assert np.sum(gradient * direction) == pytest.approx(np.sum((above - below) * g) / 2e-6)


def test_logits_of_zero_have_the_true_slope():
    """Paddle's is less by 1 there."""
    program = converted(nn.BCEWithLogitsLoss(reduction="sum"), ROWS * 2)
    x, label = np.zeros((1, 4), "float32"), np.array([[0, 0.25, 1, 1]], "float32")
    assert_close(pdx.decompose(pdx.grad(program, "x0"))(x, label), [0.5 - label])


def divided_by_the_batch(x):
    return nn.functional.kl_div(nn.functional.dropout(x), x, reduction="batchmean")


def written_through_a_view(x):
    h = x * 2
    h[0][1] = 9.0
    return nn.functional.dropout(h)


@pytest.mark.parametrize("function", [divided_by_the_batch, written_through_a_view])
def test_a_trace_that_differs_from_eager_mode_is_refused(function):
    with pytest.raises(pdx.Error, match="differs from eager mode"):
        converted(function, ROWS, training=True)


def test_a_number_keeps_its_precision():
    ids = converted(lambda x: x * 2654435761 + 1000000007, [pdx.InputSpec([None], "int64")])(np.array([3]))
    assert ids.tolist() == [3 * 2654435761 + 1000000007]
    assert converted(lambda x: x * 0.1, [pdx.InputSpec([None], "float64")])(np.array([3.0])).tolist() == [3 * 0.1]
