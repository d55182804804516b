"""Exported programs give the interpreter's values: through our own loader, and in Paddle where that is installed."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
from case import run
from click.testing import CliRunner
from compare import assert_close, listed
from other_systems import on_paddle
from random_programs import RandomProgram
from support import MLP, lowered, random_arrays, seeds, traced
from xdsl.context import Context

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.api.plugin import UNIVERSE
from xdsl_paddle.formats.paddle.write.program import export_json

INF, NAN = np.inf, np.nan
WEIGHTS = MLP.with_suffix(".pdiparams").read_bytes()


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def in_our_loader(program, name="m"):
    pdx.save(program, f"{name}.json")
    loaded = pdx.load(f"{name}.json")
    return lambda *arrays: run(loaded, *arrays)


def in_paddle(program, name="m"):
    return on_paddle(program, Path(), name)


@pytest.fixture(params=[in_our_loader, pytest.param(in_paddle, marks=pytest.mark.peer)])
def exported(request):
    return request.param


def dynamic(function, *arrays):
    return pdx.trace(function, [pdx.InputSpec([None] * x.ndim, x.dtype) for x in arrays])


def counting(*shape, dtype="float32"):
    return (np.arange(np.prod(shape, dtype=int)) % 7).reshape(shape).astype(dtype)


def folded(*window):
    return lambda x: (columns := ops.unfold(x, *window), ops.fold(columns, x.shape[2:], *window))


IMAGES = [[counting(*shape)] for shape in [(2, 2, 5, 6), (1, 1, 1, 2), (0, 2, 3, 3), (1, 2, 0, 3)]]
# Where Paddle's kernel of the same name gives another value or an error: a function, and the arguments of each call.
CORNERS = {
    "exp underflows": (ops.exp, [np.float32([-INF, -200, -95, 1] * 8)]),
    "sqrt of the extremes": (ops.sqrt, [np.float32([INF, 1e-42, 4, 0] * 8)]),
    "equal has no tolerance": (ops.equal, [np.array([1e-20, 1, NAN, INF]), np.array([0, 1, NAN, INF])]),
    "where broadcasts": (
        lambda x, y: ops.where(x < y, x, y),
        [counting(3, 1), counting(4)],
        [counting(0, 1), counting(1)],
    ),
    "atan2 broadcasts": (ops.atan2, [counting(3, 1), counting(1, 3)], [counting(1, 1), counting(2, 0)]),
    "integer powers": (ops.elementwise_pow, [np.array([3, -1, 2, 0, 0, 7]), np.array([39, -3, -1, 0, 64, 70])]),
    "max of nothing": (lambda x: ops.max(x, 1), [counting(2, 0)], [counting(2, 3) - 9], [counting(0, 0)]),
    "max of no int8": (lambda x: ops.max(x, 1), [counting(2, 0, dtype="int8")]),
    "long sums": (lambda x: (x.sum(0), ops.reduce_as(x, x[0]), ops.cumsum(x, 0)), [np.full((50_000, 2), 0.1, "f4")]),
    "logcumsumexp": (ops.logcumsumexp, [np.float32([[-INF, -INF, 1], [INF, INF, 1], [0, NAN, 1], [INF, NAN, 0]])]),
    "amax keeps NaN": (
        lambda x, at, new: ops.put_along_axis(x, at, new, 0, "amax"),
        [np.array([1, NAN, 3]), np.array([0, 0, 1, -1]), np.array([NAN, 5, 9, 4])],
    ),
    "repeated and negative indices": (
        lambda x, at: [
            *(ops.put_along_axis(x, at, x, 0, how) for how in ("assign", "add", "mul")),
            ops.index_add(x, at, x),
        ],
        [np.float16([2, 3, 5]), np.int8([-1, 2, 0])],
    ),
    "batches of different ranks": (
        ops.matmul,
        *([counting(2, 1, 3, inner), counting(3, inner, 2)] for inner in (4, 0)),
    ),
    "nonzero of a scalar": (ops.nonzero, [np.array(True)], [np.array(False)]),
    "a slice of seven axes": (lambda x: x[:, :, ::-1], [counting(*[2] * 7)]),
    "windows": (folded([2, 3], [1, 1], [0, 0, 1, 1], [1, 1]), *IMAGES),
    "windows with gaps": (folded([2, 2], [2, 3], [1, 0, 2, 1], [2, 1]), *IMAGES),
    "windows of integers": (
        folded([2, 2], [1, 2], [1, 0, 0, 1], [1, 1]),
        [counting(1, 2, 3, 4, dtype="int64") + 2**55],
    ),
    "a size of 0 in a reshape": (lambda x: x.reshape(x.shape[::-1]), [counting(0, 3)], [counting(3, 0)]),
}


@pytest.mark.parametrize("name", CORNERS)
def test_a_corner_of_a_kernel(exported, name):
    function, *calls = CORNERS[name]
    program = dynamic(function, *calls[0])
    call = exported(program)
    for arrays in calls:
        assert_close(call(*arrays), run(program, *arrays), rtol=1e-6, atol=1e-44)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "int32", "float16", "bfloat16"])
def test_dtypes_that_kernels_lack(exported, dtype):
    def function(x, y):
        moved = [ops.where(x < y, x, y), ops.max(x, 0), ops.argsort(x)[0], ops.index_select(x, np.array([1, 0]))]
        return moved + ([] if dtype == "bool" else [x * y - x, x @ y.T, ops.maximum(x, y) + 1])

    arrays = counting(3, 4, dtype=dtype), (counting(1, 4) * 30).astype(dtype)
    program = dynamic(function, *arrays)
    assert_close(exported(program)(*arrays), run(program, *arrays))


@pytest.mark.parametrize(
    "values",
    [
        *(np.array([0.0, -0.0, NAN, INF, -INF, 0.1, 1 / 3]).astype(dtype) for dtype in ("f2", "bfloat16", "f4", "f8")),
        np.array([5e-324, 1.7976931348623157e308]),
        np.array([2**53 + 1, 2**63 - 1, -(2**63)]),
        np.uint8([0, 255]),
        np.array([True, False]),
        np.zeros(0),
    ],
    ids=lambda values: values.dtype.name,
)
def test_constants_are_exact(exported, values):
    def function(x):
        table = ops.assign_value([1, len(values)], values.dtype, values.tolist())
        return [table, *(ops.full(x.shape, value, values.dtype) for value in values.tolist())]

    results = exported(traced(function, [None]))(np.zeros(2))
    assert_close(results, [values[None], *(np.full(2, value) for value in values)])
    zeros = results[0][results[0] == 0].astype("f8")
    assert np.signbit(zeros).tolist() == np.signbit(values[values == 0].astype("f8")).tolist()


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_random_programs_and_their_halves(exported, seed):
    random = RandomProgram(seed)
    gradient = pdx.vjp(random.program)
    forward, backward = pdx.split(pdx.decompose(gradient))
    whole, forward, backward = map(exported, [gradient, forward, backward], "abc")
    for inputs, cotangents in random.runs():
        expected, first, count = run(gradient, *inputs, *cotangents), forward(*inputs), len(cotangents)
        assert_close(whole(*inputs, *cotangents), expected, 1e-9, 1e-9)
        assert_close(first[:count] + backward(*first[count:], *cotangents), expected, 1e-9, 1e-9)


def named(inputs, weights):
    """`a - b`, of the first two arguments, and then each argument twice."""
    names, type = [*inputs, *weights], "tensor<2xf32>"
    quoted = ["".join(f"\\{byte:02X}" for byte in name.encode(errors="surrogatepass")) for name in names]
    roles = ["input"] * len(inputs) + ["parameter", "buffer"][: len(weights)]
    arguments = ", ".join(
        f'%a{i}: {type} {{pd.name = "{quoted[i]}", pd.role = "{roles[i]}"}}' for i in range(len(names))
    )
    results = ["%d", "%d", *(f"%a{i}" for i in (0, 0, 1, 1))]
    types = ", ".join([type] * len(results))
    body = f"%d = pd.subtract %a0, %a1 : {type}\n func.return {', '.join(results)} : {types}"
    parameters = {name: np.float32([10 + i, 20 + i]) for i, name in enumerate(weights)}
    return pdx.parse(f"func.func @main({arguments}) -> ({types}) {{ {body} }}", parameters)


@pytest.mark.parametrize(
    ("inputs", "weights"),
    [
        (["x", "y", "unused"], ["idle", "also_idle"]),
        ([], ["w", "b"]),
        (["输 入"], ["权/重", "Z"]),
        (["output_0", "output_1"], []),
        (["x"], ["output", "bias"]),
        (["w_0"], ["w"]),
        (["@EMPTY@", "FakeVar"], []),
    ],
    ids=ascii,
)
def test_any_names_and_arguments_that_are_unused_or_returned(exported, inputs, weights):
    program, arrays = named(inputs, weights), random_arrays(*[2] * len(inputs), dtype="float32")
    a, b, *_ = [*arrays, *program.parameters.values()]
    assert_close(exported(program)(*arrays), [a - b, a - b, a, a, b, b])
    loaded = pdx.load("m.json")
    assert (loaded.input_names, list(loaded.parameters), loaded.trainable) == (inputs, weights, weights[:1])


@pytest.mark.parametrize(("x_shape", "y_shape"), [((3, 2), (1, 2)), ((3, 2), (3, 1))])
@pytest.mark.parametrize("first_dim", ["rows", None])
def test_a_call_that_breaks_a_proof_is_an_error(exported, first_dim, x_shape, y_shape):
    call = exported(lowered(traced(ops.add, [first_dim, 2], [first_dim, 2]), assume_no_broadcast=first_dim is None))
    x, y, g = random_arrays(x_shape, y_shape, x_shape)
    assert_close(call(x, x, g), [x + x, g, g])
    with pytest.raises((pdx.Error, ValueError), match=r"AssertOp|must be 3|to equal|is given"):
        call(x, y, g)


def test_a_requirement_outlives_the_op_that_made_it(exported):
    def function(x, y):
        _ = x + y, x[2]
        return ops.shape(x)

    call = exported(pdx.decompose(traced(function, [None], [None])))
    assert call(np.ones(3), np.ones(1))[0] == 3
    for x, y in [(3, 2), (2, 2)]:
        with pytest.raises((pdx.Error, ValueError), match=r"AssertOp|needs"):
            call(np.ones(x), np.ones(y))


def test_forward_and_backward_share_a_mask_and_two_dropouts_do_not(exported):
    program = traced(lambda x, y: [ops.dropout(each, 0.5)[0] for each in (x, y)], ["n"], ["n"])
    seed = [np.array(3)] if exported is in_paddle else []
    first, second, dx, dy = exported(pdx.vjp(program))(*np.ones((4, 200)), *seed)
    assert_close([dx, dy], [first, second])
    assert set(first) == {0, 2} and (first != second).any()


def test_our_loader_keeps_seeds_and_detaching():
    program = traced(lambda x: ops.share_data(x) * x + (ops.uniform([3]), ops.uniform([3]))[1].astype(x.dtype), [3])
    pdx.save(program, "m.json")
    x, g = random_arrays(3, 3)
    assert_close(pdx.vjp(pdx.load("m.json"))(x, g, seed=5), [program(x, seed=5), g * x])


def test_a_loaded_gradient_program_can_still_be_split():
    program, arrays = lowered(pdx.load(MLP, {"x": ["batch", 4]})), random_arrays((3, 4), (3, 2), dtype="float32")
    before = str(program)
    pdx.save(program, "m.json")
    assert str(program) == before
    forward, backward = pdx.split(pdx.decompose(pdx.load("m.json")))
    out, *saved = forward(arrays[0])
    assert_close([out, *backward(*saved, arrays[1])], program(*arrays), 1e-5, 1e-6)


def test_what_cannot_be_exported_is_refused_by_name():
    shutil.copy(MLP, "bare.json")
    for program, cause in [
        (traced(ops.exp, [1] * 10), "10 axes"),
        (named(["x", "\udc80"], []), "not Unicode"),
        (pdx.parse("func.func @main() { func.return }"), "no results"),
        (pdx.load("bare.json"), r"bare\.pdiparams: the weights file is missing"),
    ]:
        with pytest.raises(pdx.Error, match=cause):
            pdx.save(program, "m.json")
    assert [file.name for file in Path().iterdir()] == ["bare.json"]


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 2},
        {"arguments": []},
        {"arguments": [{"name": "x", "role": "input", "dims": [5], "elements": None}]},
        {"arguments": [{"name": "x", "role": "buffer", "dims": [3], "elements": None}]},
        {"requires": [["1", ">", "2", ""]]},
        {"gradients": [[1, "x"]]},
        {"updates": [[0, "x0"]]},
        {"saved": 3},
    ],
    ids=str,
)
def test_notes_that_do_not_fit_are_refused(damage):
    document = json.loads(export_json(traced(ops.tanh, [3]).module))
    document["xdsl_paddle"] |= damage
    with pytest.raises(pdx.Error, match="notes under 'xdsl_paddle' do not fit"):
        pdx.parse(json.dumps(document))


def retrained():
    program = pdx.load(MLP)
    program.parameters = {name: array + 1 for name, array in program.parameters.items()}
    return program


@pytest.mark.parametrize("others", [[], ["m.mlir"], ["m.pdmodel"], ["m.json", "m.mlir"]])
def test_the_weights_of_another_program_are_never_replaced(others):
    Path("m.pdiparams").write_bytes(WEIGHTS)
    for name in others:
        Path(name).write_text("a program")
    with pytest.raises(pdx.Error, match=r"m\.pdiparams: these are another program's weights"):
        pdx.save(retrained(), "m.json")
    pdx.save(pdx.load(MLP), "m.json")  # which has the same ones
    assert Path("m.pdiparams").read_bytes() == WEIGHTS


def test_weights_are_replaced_with_their_program_and_never_left_stale():
    pdx.save(pdx.load(MLP), "m.mlir")
    pdx.save(pdx.load(MLP), "m.json")
    pdx.save(retrained(), "m.json")
    assert_close([*pdx.load("m.json").parameters.values()], [*retrained().parameters.values()])
    with pytest.raises(pdx.Error, match="another program's weights"):
        pdx.save(retrained(), "m.mlir.json")
    with pytest.raises(pdx.Error, match="would be taken for"):
        pdx.save(traced(ops.exp, [2]), "m.json")


def test_the_command_writes_the_program_and_its_weights():
    assert CliRunner().invoke(main, ["grad", str(MLP), "--keep", "tanh", "-o", "grad.json"]).exit_code == 0
    arrays = random_arrays((3, 4), (3, 2), dtype="float32")
    assert_close(pdx.load("grad.json")(*arrays), pdx.vjp(pdx.load(MLP))(*arrays), 1e-5, 1e-6)
    assert Path("grad.pdiparams").read_bytes() == WEIGHTS


def export_module(module, weights=None, model=None):
    UNIVERSE.all_targets["json"]()(weights=weights, model=model and str(model)).emit(
        Context(), module, text := io.StringIO()
    )
    return text.getvalue()


def test_a_bare_module_gets_the_weights_of_the_model_that_is_named():
    module = pdx.vjp(pdx.load(MLP)).module
    assert export_module(module) == export_module(module, "grad.pdiparams", MLP)
    pdx.save(retrained(), "other.mlir")
    with pytest.raises(SystemExit, match="another program's weights"):
        export_module(module, "grad.pdiparams", "other.mlir")
    with pytest.raises(SystemExit, match="name the program that has them"):
        export_module(module, "grad.pdiparams")
    assert Path("grad.pdiparams").read_bytes() == WEIGHTS


def test_linalg_is_saved_with_its_weights():
    program = pdx.vjp(pdx.load(MLP))
    pdx.save(program, "step.linalg.mlir")
    text = Path("step.linalg.mlir").read_text()
    assert "linalg.generic" in text and '"pd.' not in text
    assert dict(np.load("step.linalg.mlir.npz")).keys() == program.parameters.keys()
    assert_close(np.load("step.linalg.mlir.npz")["linear_0.w_0"], program.parameters["linear_0.w_0"])


def test_exporting_does_not_import_paddle():
    code = f"import sys, xdsl_paddle as pdx; sys.modules['paddle'] = None; pdx.save(pdx.load({str(MLP)!r}), 'm.json')"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert pdx.load("m.json").input_names == ["x"]


def paddle_ops(path="m.json"):
    return {op["#"][2:] for op in json.loads(Path(path).read_text())["program"]["regions"][0]["blocks"][0]["ops"]}


WHOLE = {
    "conv2d": (lambda x, w: ops.conv2d(x, w, [2, 1], [1, 1]), (2, 2, 5, 4), (3, 2, 3, 3)),
    "depthwise_conv2d": (lambda x, w: ops.depthwise_conv2d(x, w, groups=2), (2, 2, 5, 4), (2, 1, 3, 3)),
    "conv3d": (ops.conv3d, (1, 2, 3, 5, 4), (3, 2, 2, 3, 3)),
    "conv2d_transpose": (lambda x, w: ops.conv2d_transpose(x, w, [2, 1]), (2, 2, 5, 4), (2, 3, 3, 3)),
    "pool2d": (lambda x: ops.pool2d(x, [2, 2], [2, 2]), (2, 2, 4, 6)),
    "embedding": (lambda w: ops.embedding(np.array([2, 0, 2]), w), (3, 4)),
    "matmul": (ops.matmul, (2, 3), (3, 4)),
    "layer_norm": (lambda x, b: ops.layer_norm(x, None, b)[0], (2, 3), (3,)),
} | {
    name: (lambda x, name=name: getattr(ops, name)(x * 4 - 4), (2, 3))
    for name in [
        "relu",
        "relu6",
        "sigmoid",
        "silu",
        "gelu",
        "hardswish",
        "leaky_relu",
        "elu",
        "softplus",
        "softmax",
        "log_softmax",
        "tanh",
    ]
}


@pytest.mark.parametrize("name", WHOLE)
def test_what_a_target_keeps_is_written_whole(exported, name):
    function, *shapes = WHOLE[name]
    names = {name, f"{name}_grad"}
    program, inputs = traced(function, *shapes, dtype="float32"), random_arrays(*shapes, dtype="float32")
    arrays = [*inputs, *random_arrays(program(*inputs).shape, dtype="float32", seed=1)]
    for wrt in dict.fromkeys([None, "x0", program.input_names[-1]][: 2 * len(shapes) - 1]):
        both = pdx.vjp(program, wrt)
        call = exported(pdx.decompose(both, target=pdx.Target(pdx.PRIMITIVES | names)))
        assert names <= paddle_ops()
        assert_close(call(*arrays), run(both, *arrays), rtol=1e-4, atol=1e-5)


def test_a_kept_op_that_cannot_be_written_draws_a_warning():
    with pytest.warns(UserWarning, match=r"pd\.celu cannot be written whole"):
        pdx.save(pdx.decompose(traced(ops.celu, [3]), "celu"), "m.json")
    assert_close(pdx.load("m.json")(np.array([-1.0, 0, 2])), np.array([np.expm1(-1), 0, 2]), rtol=1e-12)


def test_an_export_holds_no_op_and_no_float64_that_the_target_lacks(exported):
    program = traced(lambda x: (ops.sqrt(x).sum(0), ops.cumprod(x, 0), ops.tanh(x) == x), [None, 2], dtype="float32")
    call = exported(pdx.decompose(program, target=pdx.Target(pdx.Target.MINIMAL.ops, ["float32", "int32", "bool"])))
    assert "t_f64" not in Path("m.json").read_text() and not {"tanh", "cumprod", "less_equal"} & paddle_ops()
    (x,) = random_arrays((5, 2), dtype="float32")
    assert_close(call(x), run(program, x), rtol=1e-5)


def test_a_scan_comes_back_as_a_scan_unless_the_file_was_edited():
    pdx.save(traced(lambda xs: ops.scan(lambda h, x: (h + x, h * 2), xs[0], xs)[1], [3, 2]), "m.json")
    program, ones = pdx.load("m.json"), np.ones((3, 2))
    assert "pd.scan" in str(program) and program(ones)[:, 0].tolist() == [2, 4, 6]
    Path("m.json").write_text(Path("m.json").read_text().replace('"0.a_f64","D":2.0', '"0.a_f64","D":5.0'))
    assert pdx.load("m.json")(ones)[:, 0].tolist() == [5, 10, 15]


def skewed(*shape):
    """Its lower triangle is that of a positive definite matrix, and its upper one is not."""
    return np.random.default_rng(0).uniform(-1, 1, shape) + 4 * np.eye(*shape[-2:])


def symmetric(x):
    return np.tril(x) + np.tril(x, -1).swapaxes(-1, -2)


def magnitudes(results):
    """The signs of eigenvectors and singular vectors are not determined."""
    return [abs(x) for x in results]


def fourier(x, y):
    spectrum = np.fft.fft(x + 1j * y, axis=1)
    return spectrum.real, spectrum.imag


SQUARES, OBLONGS = [[skewed(2, 3, 3)], [skewed(0, 2, 2)]], [[skewed(2, 4, 3)], [skewed(1, 2, 3)]]
# A function, NumPy's or SciPy's for it, and the arguments of each call.
LIBRARY_CALLS = {
    "cholesky": (ops.cholesky, lambda x: np.linalg.cholesky(symmetric(x)), *SQUARES),
    "det": (ops.det, np.linalg.det, *SQUARES),
    "slogdet": (ops.slogdet_v2, np.linalg.slogdet, *SQUARES, [skewed(2, 2, 2)[:, ::-1] * 1e200], [np.ones((1, 2, 2))]),
    "solve": (ops.solve, np.linalg.solve, [skewed(2, 3, 3), skewed(3, 1)], [skewed(3, 3, 3), skewed(3, 3)]),
    "triangular_solve": (
        ops.triangular_solve,
        lambda x, y: np.linalg.solve(np.triu(x), y),
        [skewed(2, 3, 3), skewed(1, 3, 2)],
    ),
    "lu": (
        lambda x: (ops.lu(x)[0], ops.lu(x)[1] - 1),
        scipy.linalg.lu_factor,
        [skewed(3, 3)[::-1]],
    ),
    "qr": (ops.qr, np.linalg.qr, *OBLONGS),
    "qr's r": (lambda x: ops.qr(x, "r"), np.linalg.qr, *OBLONGS),
    "eigh": (lambda x: magnitudes(ops.eigh(x)), lambda x: magnitudes(np.linalg.eigh(symmetric(x))), *SQUARES),
    "svd": (lambda x: magnitudes(ops.svd(x)), lambda x: magnitudes(np.linalg.svd(x, False)), *OBLONGS),
    "fft": (lambda x, y: ops.fft(x, y, 1), fourier, [skewed(2, 5, 3), counting(2, 5, 3, dtype="float64")]),
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_a_library_op(exported, name):
    function, expected, *calls = LIBRARY_CALLS[name]
    call = exported(dynamic(function, *calls[0]))
    for arrays in calls:
        assert_close(call(*arrays), listed(expected(*arrays)), 1e-12, 1e-12)


def test_a_factorisation_that_is_read_back_has_the_gradient_of_one_triangle():
    """`sqrt(a)` and `b / sqrt(a)` are the first column of the factor of `[[a, _], [b, c]]`."""
    pdx.save(traced(lambda x: ops.cholesky(x)[1, 0], [2, 2]), "m.json")
    assert_close(pdx.grad(pdx.load("m.json"))(np.array([[4.0, 7], [2, 5]])), [np.array([[-0.125, 0], [0.5, 0]])], 1e-12)


def test_a_library_op_that_paddle_lacks_is_refused_by_name():
    program = traced(lambda boxes: ops.suppress(boxes, boxes[:, 0] > 0, 0.5), [3, 4])
    with pytest.raises(pdx.Error, match=r"pd\.suppress is a library op that Paddle lacks; write it in primitives"):
        pdx.save(program, "m.json")
