"""What ONNX's and Paddle's files promise for training, and the two back ends that run them."""

import ml_dtypes
import numpy as np
import pytest
from case import run
from compare import assert_close, listed
from support import MLP, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
paddle = pytest.importorskip("paddle")

INF, NAN = np.inf, np.nan
on_both = pytest.mark.parametrize("backend", ["onnxruntime", "paddle"])


def on(backend, program):
    return pdx.compile(program, backend=backend)


def written(backend, program, folder):
    """The names of the ops in the saved file, and whether any value there is float64."""
    if backend == "paddle":
        pdx.save(program, folder / "m.json")
        text = (folder / "m.json").read_text()
        return {part.partition('"')[0] for part in text.split('"#":"1.')}, "t_f64" in text
    pdx.save(program, folder / "m.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(folder / "m.onnx")).graph
    dtypes = {each.type.tensor_type.elem_type for each in graph.value_info}
    return {node.op_type for node in graph.node}, onnx.TensorProto.DOUBLE in dtypes


def pooled(kind, *window, **options):
    pool = ops.pool3d if len(window[0]) == 3 else ops.pool2d
    return lambda x: pool(x, *window, pooling_type=kind, **options)


def normalised(**options):
    return lambda x, mean, variance, *affine: ops.batch_norm(x, mean, abs(variance), *affine, **options)[:3]


IMAGE, CHANNEL = (2, 3, 7, 6), (3,)
# A function, ONNX's op for it, Paddle's, and the shapes of its arguments.
WHOLE = {
    "conv": (lambda x, w: ops.conv2d(x, w, [1, 1], [1, 2]), "Conv", "conv2d", IMAGE, (4, 3, 3, 2)),
    "grouped": (lambda x, w: ops.conv2d(x, w, [2, 3], [1, 1], groups=2), "Conv", "conv2d", (2, 4, 7, 9), (6, 2, 3, 2)),
    "dilated": (
        lambda x, w: ops.conv2d(x, w, dilations=[1, 2], groups=2),
        "Conv",
        "conv2d",
        (2, 4, 5, 7),
        (6, 2, 3, 2),
    ),
    "transposed volume": (
        lambda x, w: ops.conv3d_transpose(x, w, [1, 2, 2], [0, 1, 0]),
        *("ConvTranspose", "conv3d_transpose", (2, 2, 2, 3, 3), (2, 3, 2, 3, 2)),
    ),
    "transposed depthwise": (
        lambda x, w: ops.depthwise_conv2d_transpose(x, w, [2, 1], [1, 0], [1, 0], groups=3),
        *("ConvTranspose", "depthwise_conv2d_transpose", IMAGE, (3, 1, 3, 2)),
    ),
    "max": (pooled("max", [3, 3], [2, 2], [1, 1]), "MaxPool", "pool2d", IMAGE),
    "max, ceil": (pooled("max", [2, 2], [2, 2], ceil_mode=True, data_format="NHWC"), "MaxPool", "pool2d", IMAGE),
    "mean": (pooled("avg", [3, 2], [2, 1], [1, 1]), "AveragePool", "pool2d", IMAGE),
    "mean of all": (pooled("avg", [3, 3], [2, 2], [1, 1], True, False), "AveragePool", "pool2d", IMAGE),
    "mean of a volume": (pooled("avg", [2, 2, 2], [1, 2, 2]), "AveragePool", "pool3d", (2, 2, 3, 4, 5)),
    "softmax": (lambda x: ops.softmax(x, 1), "Softmax", "softmax", IMAGE),
    "layer norm": (
        lambda x, w: ops.layer_norm(x, w, None, 1e-3, -2)[0],
        "LayerNormalization",
        "layer_norm",
        IMAGE,
        (42,),
    ),
    "batch norm": (normalised(), "BatchNormalization", "batch_norm", IMAGE, *[CHANNEL] * 4),
    "bare, channels last": (
        normalised(data_format="NHWC"),
        "BatchNormalization",
        "batch_norm",
        (2, 4, 3),
        CHANNEL,
        CHANNEL,
    ),
}


@on_both
@pytest.mark.parametrize("name", WHOLE)
def test_an_op_that_the_engine_has_is_its_own(backend, name, tmp_path):
    function, in_onnx, in_paddle, first, *others = WHOLE[name]
    is_windowed = "Norm" not in in_onnx
    dims = [None] * len(first) if is_windowed and backend == "onnxruntime" else [None, *first[1:]]
    program = traced(lambda *xs: listed(function(*xs))[0], dims, *others, dtype="float32")
    gradient = pdx.vjp(program)
    call = on(backend, gradient)
    for batch in (2, 0):
        inputs = random_arrays((batch, *first[1:]), *others, dtype="float32")
        inputs = [np.round(inputs[0] * 3), *inputs[1:]]  # with ties
        arrays = [*inputs, *random_arrays(program(*inputs).shape, dtype="float32", seed=1)]
        assert_close(call(*arrays), run(gradient, *arrays), 1e-4, 1e-5, least_scale=1)
    kinds, has_float64 = written(backend, gradient, tmp_path)
    expected = {in_onnx} if backend == "onnxruntime" else {in_paddle, f"{in_paddle}_grad"}
    assert expected <= kinds and not has_float64
    assert not expected & written(backend, pdx.decompose(gradient), tmp_path)[0]


@on_both
@pytest.mark.parametrize("is_test", [False, True])
def test_running_statistics_are_results_and_no_argument_changes(backend, is_test):
    program = traced(normalised(is_test=is_test), [None, 3, 2], *[CHANNEL] * 4, dtype="float32")
    call = on(backend, program)
    for batch in (4, 0):
        arrays = random_arrays((batch, 3, 2), *[CHANNEL] * 4, dtype="float32")
        assert_close(call(*arrays), run(program, *arrays), 1e-5, 1e-5)


@pytest.mark.parametrize("function", [pooled("max", [2, 3], adaptive=True), pooled("avg", [2], [2], [0])])
def test_a_pooling_that_paddle_lacks_is_decomposed(function):
    program = traced(function, [None, 2, 5, 4], dtype="float32")
    (x,) = random_arrays((2, 2, 5, 4), dtype="float32")
    assert_close(on("paddle", pdx.vjp(program))(x, program(x)), run(pdx.vjp(program), x, program(x)), 1e-6)


def test_a_maximum_in_onnx_keeps_nan_and_minus_infinity():
    program = pdx.vjp(traced(pooled("max", [1, 2], [1, 2], [0, 1]), [1, 1, 1, 7], dtype="float32"))
    x = np.float32([-INF, NAN, 1, 1, NAN, -INF, -INF]).reshape(1, 1, 1, 7)
    out, dx = on("onnxruntime", program)(x, np.float32([[[[1, 2, 3, 4]]]]))
    assert_close([out.ravel(), dx.ravel()], [np.float32([-INF, NAN, NAN, -INF]), np.float32([1, 2, 0, 0, 3, 4, 0])])


@on_both
@pytest.mark.parametrize("declared", [None, 200_003])
def test_long_sums_are_accurate_without_float64(backend, declared, tmp_path):
    def sums(x):
        table = ops.index_add(ops.full([3, 2], 0), ops.full(x.shape[:1], -1, "int64"), x)
        return x.sum(0), ops.reduce_as(x, x[0]), table[2], ops.cumsum(x, 0), ops.sqrt(x.sum())

    program = traced(sums, [declared, 2], dtype="float32")
    call = on(backend, program)
    for length in [declared] if declared else [200_003, 257, 1]:
        total = np.full(2, 0.1 * length)
        expected = [total, total, total, np.arange(1, length + 1)[:, None] * [0.1, 0.1], np.sqrt(total.sum())]
        assert_close(call(np.full((length, 2), 0.1, "float32")), expected, 1e-5, same_dtype=False)
    assert not written(backend, program, tmp_path)[1]


def test_a_running_product_in_onnx_overflows_only_where_it_must(tmp_path):
    program = traced(lambda x: ops.cumprod(x, 1), [None, None], dtype="float32")
    x = np.float32([[1e-30, 1e30, -1e30, 1e-30, 1e-30], [0, 1e30, 1e30, 1e30, 1e30], [1e30, 1e30, 2, 0, NAN]])
    expected = np.float32([[1e-30, 1, -1e30, -1, -1e-30], [0] * 5, [1e30, INF, INF, 0, NAN]])
    assert_close(on("onnxruntime", program)(x), expected, 1e-6)
    assert not written("onnxruntime", program, tmp_path)[1]


def draws(x):
    rows = ops.scan(lambda _, row: (None, ops.dropout(row)[0]), None, x)[1]
    return ops.uniform(x.shape), ops.uniform([3], dtype="float64"), ops.uniform([], seed=5), rows


DRAWS = traced(draws, [None, 40], dtype="float32")
ONES = np.ones((3, 40), "float32")


@on_both
def test_a_seed_gives_the_numbers_of_the_interpreter(backend):
    call = on(backend, DRAWS)
    for seed in (0, 7, 2**62 + 1):
        assert_close(call(ONES, seed=seed), DRAWS(ONES, seed=seed))
    assert [np.array_equal(*pair) for pair in zip(call(ONES), DRAWS(ONES), strict=True)] == [False, False, True, False]


def test_the_seed_of_an_onnx_file_is_optional(tmp_path):
    pdx.save(DRAWS, tmp_path / "m.onnx")
    first, second = (onnxruntime.InferenceSession(tmp_path / "m.onnx") for _ in range(2))
    results = [session.run(None, {"x0": ONES}) for session in (first, first, second)]
    assert [len({x.tobytes() for x in column}) for column in zip(*results, strict=True)] == [3, 3, 1, 3]
    assert_close(first.run(None, {"x0": ONES, "seed": np.array(-7)}), DRAWS(ONES, seed=2**64 - 7))


def test_the_seed_of_a_paddle_file_is_its_last_input(tmp_path):
    pdx.save(DRAWS, tmp_path / "m.json")
    results = paddle.jit.load(str(tmp_path / "m"))(paddle.to_tensor(ONES), paddle.to_tensor(7))
    assert_close([x.numpy() for x in results], DRAWS(ONES, seed=7))
    assert_close(pdx.load(tmp_path / "m.json")(ONES, seed=7), DRAWS(ONES, seed=7))


def training_step():
    model = pdx.load(MLP, {"x": ["batch", 4]})
    loss = pdx.trace(lambda x: (model(x) ** 2).mean(), [pdx.InputSpec(["batch", 4], name="x")])
    return pdx.minimize(loss, pdx.Momentum(0.1))


(BATCH,) = random_arrays((5, 4), dtype="float32")


def test_an_onnx_file_trains(tmp_path):
    pdx.save(train := training_step(), tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    names = [each.name.removesuffix("_new") for each in session.get_outputs()[1:]]
    weights = {}
    for _ in range(3):
        loss, *updates = session.run(None, {"x": BATCH} | weights)
        weights = dict(zip(names, updates, strict=True))
        assert_close(loss, train.step(BATCH), 1e-5)


def test_a_paddle_file_trains(tmp_path):
    pdx.save(train := training_step(), tmp_path / "m.json")
    layer = paddle.jit.load(str(tmp_path / "m"))
    weights = {weight.name.rpartition("_")[0]: weight for weight in layer.state_dict().values()}
    for _ in range(3):
        loss, *updates = layer(paddle.to_tensor(BATCH))
        for name, value in zip(train.signature.updates.values(), updates, strict=True):
            weights[name].set_value(value)
        assert_close(loss.numpy(), train.step(BATCH), 1e-5)


@on_both
def test_a_failed_run_is_explained_and_the_next_one_works(backend):
    call = on(backend, traced(lambda x, at: (ops.index_select(x, at), x // at), [2], [2], dtype="int64"))
    for at, cause in [([1, 5], "range"), ([1, 0], "zero|by 0")]:
        with pytest.raises(pdx.Error, match=cause):
            call(np.array([3, 4]), np.array(at))
    assert_close(call(np.array([-(2**63), 7]), np.array([-1, -2])), [np.array([7, -(2**63)]), np.array([-(2**63), -4])])


@on_both
@pytest.mark.parametrize("dtype", ["bool", "float16", ml_dtypes.bfloat16])
def test_values_of_any_layout_pass_through(backend, dtype):
    call = on(backend, traced(lambda x: (x, x.T, x), [None, None], dtype=dtype))
    for x in ((np.arange(6).reshape(2, 3) % 4).astype(dtype).T, np.zeros((0, 2), dtype)):
        assert_close(call(x), [x, x.T, x])


@pytest.mark.parametrize(
    ("backend", "good", "bad"),
    [
        ("onnxruntime", ["CPUExecutionProvider", [("CPUExecutionProvider", {})]], ["cpu", 3, []]),
        ("paddle", ["cpu", paddle.CPUPlace(), paddle.ones([1]).place], ["abacus:0", 3, ["cpu"]]),
    ],
)
def test_devices_are_named_as_the_engine_names_them(backend, good, bad):
    program = traced(ops.abs, [1])
    for devices in good:
        assert pdx.compile(program, backend=backend, devices=devices)(np.array([-2.0])) == 2
    for devices in bad:
        with pytest.raises(pdx.Error, match=r"devices must|has no"):
            pdx.compile(program, backend=backend, devices=devices)


def test_paddle_is_left_as_it_was():
    before = paddle.static.global_scope().local_var_names()
    train = on("paddle", training_step())
    first = train.step(BATCH)
    assert paddle.in_dynamic_mode()
    paddle.enable_static()
    try:
        assert train.step(BATCH) < first and not paddle.in_dynamic_mode()
    finally:
        paddle.disable_static()
    assert paddle.static.global_scope().local_var_names() == before
