"""Reading ONNX: the standard's own node tests, the roles of initializers, control flow, and broken files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recorded import find_cases
from support import CONFORMANCE, MLP, random_arrays

import xdsl_paddle as pdx

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
import onnx_node_tests  # noqa: E402


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, opset=18):
    """Save a model in ONNX's own syntax."""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1]> {text}')
    onnx.save(model, "m.onnx")
    return "m.onnx"


def assert_as_the_runtime(file, program, *arrays):
    expected = onnxruntime.InferenceSession(file).run(None, dict(zip(program.input_names, arrays, strict=True)))
    results = program(*arrays)
    for ours, theirs in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def floats(*shapes):
    return random_arrays(*shapes, dtype="float32")


def test_the_node_tests_of_the_standard():
    """The expanded ones repeat the others, and take half of the time. The tool runs those too."""
    cases = [case for case in onnx_node_tests.node_tests() if "_expanded" not in case.name]
    outcomes = {case.name: onnx_node_tests.outcome(case, Path("m.onnx")) for case in cases}
    assert {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"} == {}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) > 0.9 * len(cases)


def test_weights_train_and_settings_do_not():
    file = written("""m (float[n, 2, h, w] x) => (float[n, 2, a, b] y)
        <float[2] scale = {1, 2}, float[2] bias = {3, 4}, float[2] mean = {0, 1}, float[2] variance = {1, 4},
         float[4] scales = {1, 1, 2, 1.5}, float half = {0.5}, float[1] power = {2}, float[1] shift = {7}> {
            normal = BatchNormalization(x, scale, bias, mean, variance)
            same = Identity(scales)
            large = Resize <mode = "linear"> (normal, , same)
            small = Mul(large, half)
            square = Pow(small, power)
            y = Add(square, shift)
        }""")
    program = pdx.load(file)
    assert program.trainable == ["scale", "bias", "shift"]
    assert list(program.parameters) == ["scale", "bias", "mean", "variance", "shift"]
    (x,) = floats((2, 2, 3, 5))
    assert_as_the_runtime(file, program, x)
    training = pdx.load(file, training=True)
    assert training.updates == {1: "mean", 2: "variance"}
    np.testing.assert_allclose(training(x)[1], 0.9 * np.arange(2) + 0.1 * x.mean((0, 2, 3)), rtol=1e-5)


def test_dims_are_named_and_can_be_loosened():
    file = written("m (float[1, width] x, float[width] z) => (float[1, width] y) { y = Add(x, z) }")
    with pytest.raises(pdx.Error, match="width"):
        pdx.load(file)(*floats((1, 3), (1,)))
    x, z = floats((4, 3), (3,))
    np.testing.assert_array_equal(pdx.load(file, {"x": ["batch", None]})(x, z), x + z)


CONTROL_FLOW = {
    "a branch": """total = ReduceSum <keepdims = 0> (x)  zero = Constant <value_float = 0.0> ()  c = Less(total, zero)
        y = If(c) <then_branch = a () => (r) <float[1] w = {3}> { r = Mul(x, w) },
                   else_branch = b () => (r) <float[1] w = {5}> { s = Sin(x)  r = Mul(s, w) }>""",
    "a counted loop": """count = Size(x)
        last, y = Loop(count, , x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] next, float[] out) {
            d = Identity(c)  s = Sin(h)  next = Add(s, x)  out = Mul(h, h) }>""",
    "a loop that stops itself": """go = Constant <value = bool {1}> ()  limit = Constant <value_float = 50.0> ()
        last, y = Loop(, go, x) <body = b (int64 i, bool c, float[] h) => (bool d, float[] next, float[] out) {
            next = Add(h, h)  size = ReduceL1 <keepdims = 0> (next)  d = Less(size, limit)  out = Sin(h) }>""",
    "a scan backwards": """start = ReduceMax <keepdims = 0> (x)
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float h, float row) => (float next, float out) { next = Mul(h, row)  out = Tanh(next) }>""",
    "a local function": "h = local.Shrunk <by = 0.25> (x)  y = local.Shrunk(h)",
}
SHRUNK = """<domain: "local", opset_import: ["" : 18]>
    Shrunk <by: float = 0.5> (x) => (y) { y = LeakyRelu <alpha: float = @by> (x) }"""


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow_and_its_gradient(name):
    file = written(f"m (float[n] x) => (float[] y) {{ {CONTROL_FLOW[name]} }} {SHRUNK}")
    program = pdx.load(file)
    for x in (np.float32([0.5, -2, 1]), np.float32([1, 0.25])):
        assert_as_the_runtime(file, program, x)
        cotangent = floats(program(x).shape)[0]
        slopes = [
            np.sum((program(x + step) - program(x - step)) * cotangent) / 2e-3
            for step in np.eye(len(x), dtype="f") / 1000
        ]
        np.testing.assert_allclose(pdx.vjp(program, wrt=["x"])(x, cotangent)[1], slopes, rtol=1e-2, atol=2e-3)


# Each at an old opset, or with attributes that the node tests leave out, on an image whose sizes are dynamic.
ON_IMAGES = [
    (9, "y = Softmax <axis = 2> (x)"),
    (9, 'y = Pad <pads = [0, 0, 1, 2, 0, 0, -1, 1], mode = "reflect"> (x)'),
    (9, "y = Slice <starts = [-3], ends = [1000], axes = [3]> (x)"),
    (6, "c = Clip <min = -0.5> (x)  y = ReduceMean <axes = [1]> (c)"),
    (9, 's = Constant <value = float[4] {1, 1, 2, 1.5}> ()  y = Upsample <mode = "linear"> (x, s)'),
    (10, "s = Constant <value = float[4] {1, 1, 0.6, 1.7}> ()  y = Resize(x, s)"),
    (18, 's = Constant <value_ints = [3, 4]> ()  y = Resize <mode = "cubic", antialias = 1, axes = [2, 3]> (x, , , s)'),
    (18, 'y = MaxPool <kernel_shape = [3, 2], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)'),
    (18, "y = MaxPool <kernel_shape = [3, 3], strides = [2, 3], pads = [1, 0, 1, 1], ceil_mode = 1> (x)"),
    (19, "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, count_include_pad = 1> (x)"),
    (
        18,
        """w = Constant <value = float[2, 1, 1, 2] {1, 2, 3, 4}> ()
        y = Conv <group = 2, strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)""",
    ),
    (
        18,
        """start = Constant <value_ints = [-99]> ()  end = Constant <value_ints = [-100]> ()
        last = Constant <value_ints = [-1]> ()  y = Slice(x, start, end, last, last)""",
    ),
]


@pytest.mark.parametrize(("opset", "nodes"), ON_IMAGES)
def test_versions_and_dynamic_sizes(opset, nodes):
    file = written(f"m (float[n, 2, h, w] x) => (float[] y) {{ {nodes} }}", opset)
    program = pdx.load(file)
    written(f"m (float[n, 2, h, w] x) => (float[] y) {{ {nodes} }}", max(opset, 7))  # the runtime's oldest
    for x in floats((1, 2, 6, 7), (2, 2, 9, 4)):
        assert_as_the_runtime(file, program, x)


@pytest.mark.parametrize(("op", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent_ops_in_both_directions_with_lengths(op, gates):
    file = written(f"""m (float[t, n, 3] x, float[2, {2 * gates}, 3] w, float[2, {2 * gates}, 2] r,
        float[2, {4 * gates}] b, int32[n] lengths) => (float[] y, float[] h) {{
        y, h = {op} <hidden_size = 2, direction = "bidirectional", clip = 0.9> (x, w, r, b, lengths) }}""")
    arrays = floats((4, 2, 3), (2, 2 * gates, 3), (2, 2 * gates, 2), (2, 4 * gates))
    assert_as_the_runtime(file, pdx.load(file), *arrays, np.int32([4, 2]))


def test_xdsl_opt_differentiates_a_model_and_saves_it_with_its_weights():
    program = pdx.load(MLP)
    pdx.save(program, "m.onnx")
    command = [Path(sys.executable).with_name("xdsl-opt"), "m.onnx", "-p", "pd-autodiff", "-t", "onnx", "-o", "g.onnx"]
    subprocess.run(command, check=True)
    x, cotangent = floats((3, 4), (3, 2))
    np.testing.assert_allclose(pdx.load("g.onnx")(x, cotangent)[1], pdx.vjp(program)(x, cotangent)[1], atol=1e-6)


def with_external_data(location, **entries):
    model = onnx.load(written("m (float[2] x) => (float[2] y) <float[2] w = {0, 0}> { y = Add(x, w) }"))
    (weight,) = model.graph.initializer
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        weight.external_data.add(key=key, value=str(value))
    Path("model").mkdir(exist_ok=True)
    Path("model/m.onnx").write_bytes(model.SerializeToString())
    return "model"


def test_external_data_comes_only_from_the_models_folder():
    folder = with_external_data("w.bin", offset=4)
    np.float32([9, 1, 2]).tofile("model/w.bin")
    np.testing.assert_array_equal(pdx.load(folder).parameters["w"], [1, 2])
    np.float32([1, 2]).tofile("outside.bin")
    Path("model/link.bin").symlink_to("../outside.bin")
    for location in ("../outside.bin", Path("outside.bin").resolve(), "link.bin"):
        with pytest.raises(pdx.Error, match="outside the model's folder"):
            pdx.load(with_external_data(location))
    with pytest.raises(pdx.Error, match="cut short"):
        pdx.load(with_external_data("w.bin", offset=8))
    Path("snapshot").mkdir()
    for name in ("m.onnx", "w.bin"):
        Path("snapshot", name).symlink_to(Path("..", with_external_data("w.bin"), name))
    np.testing.assert_array_equal(pdx.load("snapshot").parameters["w"], [9, 1])


def function(name, nodes):
    return f'<domain: "local", opset_import: ["" : 18, "local" : 1]> {name} (x) => (y) {{ {nodes} }}'


DOUBLING = " ".join(function(f"F{n}", f"h = local.F{n + 1}(x)  y = local.F{n + 1}(h)") for n in range(40))
BROKEN = {
    "has a cycle": "a = Add(x, y)  y = Neg(a) }",
    "calls itself": "y = local.F(x) } " + function("F", "y = local.F(x)"),
    "at most 1,000,000 nodes": "y = local.F0(x) } " + DOUBLING + function("F40", "y = Neg(x)"),
    "those of a loop 6 times": "y = Scan(x) <num_scan_inputs = 1, body = b (x) => (y) { " * 9
    + "y = Neg(x)"
    + " }>" * 9
    + "}",
    "nothing defines it": "y = Neg(z) }",
    "defined twice": "y = Neg(x)  y = Abs(x) }",
    "no attribute 'beta'": "y = Elu <beta = 1.0> (x) }",
    "not supported: QuantizeLinear, SequenceConstruct": "q = QuantizeLinear(x, x)  y = SequenceConstruct(q) }",
    "STRING is not supported": "y = Cast <to = 8> (x) }",
    "never ends": "y = Loop(, , x) <body = b (i, c, h) => (c, n) { n = Neg(h) }> }",
}


@pytest.mark.parametrize("cause", BROKEN)
def test_a_broken_graph_is_refused(cause):
    with pytest.raises(pdx.Error, match=f"m.onnx: .*{cause}"):
        pdx.load(written("m (float[2] x) => (float[2] y) { " + BROKEN[cause]))


def test_a_cut_or_damaged_or_oversized_file_is_an_error():
    whole = Path(written(f"m (float[n] x) => (float[] y) {{ {CONTROL_FLOW['a branch']} }}")).read_bytes()
    for length in range(0, len(whole) - 20, 7):
        Path("m.onnx").write_bytes(whole[:length])
        with pytest.raises(pdx.Error):
            pdx.load("m.onnx")
    rng = np.random.default_rng(0)
    refused = 0
    for place in rng.integers(len(whole), size=300):
        Path("m.onnx").write_bytes(whole[:place] + rng.bytes(1) + whole[place + 1 :])
        try:
            pdx.load("m.onnx")
        except pdx.Error:
            refused += 1
    assert refused > 200
    with open("m.onnx", "wb") as file:
        file.truncate(2**31)
    with pytest.raises(pdx.Error, match="at most 2 GiB"):
        pdx.load("m.onnx")


def test_a_function_can_stand_for_an_op_that_we_lack():
    file = written("m (float[2] x) => (float[2] y) { y = local.Scaled <by = 3.0> (x) }")
    np.testing.assert_array_equal(pdx.load(file, ops={"Scaled": lambda x, by: x * by})([1.0, 2.0]), [3, 6])


@pytest.mark.parametrize(("to", "code"), [("uint32", 12), ("uint64", 13)])
def test_unsigned_integers_between_casts(to, code):
    file = written(f"""m (int64[n] x) => (double[n] y) {{
        u = Cast <to = {code}> (x)  three = Constant <value = {to} {{3}}> ()
        low = BitShift <direction = "RIGHT"> (u, three)  high = BitShift <direction = "LEFT"> (u, three)
        mixed = BitwiseXor(low, high)  product = Mul(mixed, u)  y = Cast <to = 11> (product) }}""")
    assert_as_the_runtime(file, pdx.load(file), np.array([0, 5, -1, -77, 2**62 + 9, 2**31]))


EXPORTED = find_cases([CONFORMANCE / "models", CONFORMANCE / "control_flow"])[::7]
EXPORTED += find_cases([CONFORMANCE / "control_flow" / "greedy_kv_cache.npz"])  # whose loop saves vectors of sizes


@pytest.mark.parametrize("case", EXPORTED, ids=lambda case: case.name)
def test_our_own_export_loads_again(case):
    pdx.save(case.gradient, "m.onnx")
    program = pdx.load("m.onnx")
    for run in case.runs:
        case.compare(run, program(*run.arguments))


def test_an_exported_step_trains_on_with_the_same_random_numbers():
    model = pdx.load(MLP)
    loss = pdx.trace(lambda x: (pdx.ops.dropout(model(x))[0] ** 2).mean(), [pdx.InputSpec([None, 4])])
    train = pdx.minimize(loss, pdx.AdamW(0.1))
    pdx.save(train, "m.onnx")
    again = pdx.load("m.onnx")
    assert sorted(again.trainable) == sorted(model.trainable)  # and not the optimizer's state
    (x,) = floats((9, 4))
    np.testing.assert_allclose([again.step(x) for _ in range(3)], [train.step(x) for _ in range(3)], rtol=1e-5)


def test_a_filter_of_dynamic_size():
    file = written("""m (float[n, 4, h, w] x, float[6, 2, a, b] f) => (float[] y) {
        y = Conv <group = 2, strides = [2, 1], dilations = [1, 2], pads = [1, 0, 0, 2]> (x, f) }""")
    assert_as_the_runtime(file, pdx.load(file), *floats((2, 4, 7, 8), (6, 2, 3, 2)))
