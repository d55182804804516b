"""`onnx.checker` accepts our models, and ONNX Runtime gives the interpreter's values."""

import subprocess
import sys

import numpy as np
import pytest
from case import run
from click.testing import CliRunner
from compare import assert_close
from other_systems import on_onnx_runtime
from recorded import find_cases
from support import CONFORMANCE, MLP, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api.cli import main
from xdsl_paddle.checker.kit.samples import SAMPLES
from xdsl_paddle.checker.kit.vectors import vectors

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
import run_on_onnx  # noqa: E402

from xdsl_paddle.formats.onnx.write import files as exporter  # noqa: E402

CASES = [
    *find_cases([CONFORMANCE / "models", CONFORMANCE / "edges", CONFORMANCE / "control_flow"]),
    *find_cases([CONFORMANCE / "core", CONFORMANCE / "ops"])[::8],
]
GRADIENT = pdx.vjp(pdx.load(MLP, {"x": ["batch", 4]}))
ARRAYS = random_arrays((3, 4), (3, 2), dtype="float32")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_recorded_case(case):
    run_on_onnx.check(case)


@pytest.mark.parametrize("name", sorted(pdx.PRIMITIVES))
def test_the_vectors_of_every_primitive(name, tmp_path):
    for sample in SAMPLES[name]:
        for dtype in filter(sample.takes, map(np.dtype, ["float32", "int64", "bool"])):
            call = on_onnx_runtime(pdx.Program(module := sample.program(dtype)), tmp_path)
            faults = [(each.fault(call(*each.inputs)), each.inputs) for each in vectors(module, 4, 0)]
            assert faults and [pair for pair in faults if pair[0]] == []


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "float16", "float64"])
def test_other_dtypes(dtype, tmp_path):
    def function(x, y):
        return ops.where(x < y, x, y), ops.max(x, 0), ops.argsort(x)[0], x * y - x, x @ y.T, ops.concat([x, y])[::-2]

    x, y = (np.arange(12).reshape(3, 4) % 7).astype(dtype), (np.arange(4)[None] * 30).astype(dtype)
    program = traced(function, [None, 4], [1, 4], dtype=dtype)
    assert_close(on_onnx_runtime(program, tmp_path)(x, y), run(program, x, y))


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: ops.index_select(x, i), [-3, 2], [0, 3]),
        (lambda x, i: ops.take_along_axis(x, i, 0), [], [-4]),
        (lambda x, i: ops.put_along_axis(x, i, i, 0, "add"), [2, 2], [1, 2**40]),
        (lambda x, i: x // i, [1, -2, 3], [1, 0, 3]),
    ],
)
def test_on_an_accelerator_the_graph_itself_checks_values(function, good, bad):
    """CUDA's kernels do not, so the run must stop before them. Here the CPU's provider runs that graph."""
    import onnxruntime

    from xdsl_paddle.dialects.ir.signature import main_function
    from xdsl_paddle.formats.onnx.write.legalize import onnx_target
    from xdsl_paddle.formats.onnx.write.model import build_model

    program = traced(function, [None], [None], dtype="int64")
    func = main_function(pdx.decompose(program, target=onnx_target(program.signature)).module)
    session = onnxruntime.InferenceSession(build_model(func, checks_values=True).SerializeToString())
    x = np.array([5, 6, 7])
    assert_close(session.run(None, {"x0": x, "x1": np.array(good, "int64")}), program(x, np.array(good, "int64")))
    with pytest.raises(Exception, match="running Reshape node"):
        session.run(None, {"x0": x, "x1": np.array(bad)})


def test_int64_keeps_all_its_bits(tmp_path):
    x, y = np.array([2**62 + 12345, -(2**61) - 77, 2**62 + 12346, -5]), np.array([1, 2**40, -(2**55) - 1, 3])
    program = traced(lambda x, y: (x.sum(), ops.max(x), ops.bitwise_xor(x, y)), [None], [None], dtype="int64")
    total, most, either = on_onnx_runtime(program, tmp_path)(x, y)
    assert (total, most, either.tolist()) == (x.sum(), x.max(), (x ^ y).tolist())


CONVOLUTIONS = {
    "strided": (lambda x, w: ops.conv2d(x, w, [2, 3], [1, 0, 2, 1], dilations=[2, 1]), (2, 4, 7, 8), (6, 4, 3, 2)),
    "same": (
        lambda x, w: ops.conv2d(x, w, [2, 2], padding_algorithm="SAME", groups=2, data_format="NHWC"),
        (2, 7, 8, 4),
        (6, 2, 3, 3),
    ),
    "overhanging": (lambda x, w: ops.conv2d(x, w, [2, 2]), (1, 1, 2, 5), (1, 1, 3, 3)),
    "depthwise": (lambda x, w: ops.depthwise_conv2d(x, w, groups=4), (2, 4, 5, 5), (4, 1, 3, 3)),
    "three axes": (lambda x, w: ops.conv3d(x, w, [1, 2, 2], [1, 1, 0]), (1, 2, 3, 5, 6), (3, 2, 2, 3, 3)),
    "transposed": (lambda x, w: ops.conv2d_transpose(x, w, [2, 3], [1, 0], [1, 2]), (2, 4, 3, 4), (4, 2, 3, 3)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_stay_whole(name, tmp_path):
    function, image, filter = CONVOLUTIONS[name]
    program, inputs = (
        traced(function, [None] * len(image), filter, dtype="float32"),
        random_arrays(image, filter, dtype="float32"),
    )
    arrays = [*inputs, *random_arrays(program(*inputs).shape, dtype="float32")]
    assert_close(on_onnx_runtime(pdx.vjp(program), tmp_path)(*arrays), run(pdx.vjp(program), *arrays), rtol=1e-5)
    kinds = {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node}
    assert "Conv" in kinds and not kinds & {"MatMul", "ScatterElements"}


def test_names_dims_and_weights(tmp_path):
    on_onnx_runtime(GRADIENT, tmp_path)
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [each.name for each in graph.input] == ["x", "out0_grad", *GRADIENT.parameters]
    assert [each.name for each in graph.output][:3] == ["out0", "x_grad", "linear_0.b_0_grad"]
    assert {each.type.tensor_type.shape.dim[0].dim_param for each in (*graph.input[:2], *graph.output[:2])} == {"batch"}
    assert {each.name for each in graph.initializer} == GRADIENT.parameters.keys()
    assert {node.domain for node in graph.node} == {""}


def test_dims_of_one_name_must_be_equal(tmp_path):
    call = on_onnx_runtime(pdx.vjp(traced(ops.add, ["n"], ["n"])), tmp_path)
    with pytest.raises(Exception, match="the_sizes_of_the_inputs"):
        call(np.ones(3), np.ones(1), np.ones(3))


def test_names_that_clash_with_ours(tmp_path):
    program = pdx.trace(lambda a, b: (a - b, a, a), [pdx.InputSpec([2], name=name) for name in ("out0", "_0")])
    a, b = random_arrays(2, 2, dtype="float32")
    assert_close(on_onnx_runtime(program, tmp_path)(a, b), [a - b, a, a])


def test_large_weights_go_to_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "MAX_MODEL_BYTES", 100)
    assert_close(on_onnx_runtime(GRADIENT, tmp_path)(*ARRAYS), run(GRADIENT, *ARRAYS), rtol=1e-5, atol=1e-6)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]


def test_a_mask_is_shared_with_the_gradient_and_new_at_each_run(tmp_path):
    call = on_onnx_runtime(pdx.vjp(traced(lambda x: ops.dropout(x)[0], [None], dtype="float32")), tmp_path)
    ones = np.ones(200, "float32")
    (out, grad), (again, _) = call(ones, ones), call(ones, ones)
    assert set(out) == {0, 2} and (out == grad).all() and (out != again).any()


def test_both_command_lines(tmp_path):
    assert CliRunner().invoke(main, ["grad", str(MLP), "-o", str(tmp_path / "a.onnx")]).exit_code == 0
    xdsl_opt = [sys.executable, "-m", "xdsl.tools.xdsl_opt"]
    subprocess.run([*xdsl_opt, MLP, "-p", "pd-autodiff", "-t", "onnx", "-o", tmp_path / "b.onnx"], check=True)
    for name in ("a.onnx", "b.onnx"):
        results = onnxruntime.InferenceSession(tmp_path / name).run(
            None, dict(zip(["x", "out0_grad"], ARRAYS, strict=True))
        )
        assert_close(results, run(GRADIENT, *ARRAYS), rtol=1e-5, atol=1e-6)


def test_what_cannot_be_written_leaves_no_file(tmp_path, monkeypatch):
    with pytest.raises(pdx.Error, match="no value for the parameter"):
        pdx.save(pdx.parse(str(GRADIENT)), tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(pdx.Error, match=r"xdsl-paddle\[onnx\]"):
        pdx.save(GRADIENT, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
