import json
import runpy
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from support import MLP, random_arrays

import xdsl_paddle as pdx
from xdsl_paddle.api.cli import main


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def assert_refused(result, *fragments):
    assert result.exit_code == 2
    assert len(result.stderr.splitlines()) <= 4
    for fragment in fragments:
        assert fragment in result.stderr


def test_grad_then_run(tmp_path):
    low, inputs, outputs = tmp_path / "low.mlir", tmp_path / "in.npz", tmp_path / "out.npz"
    summary = command("grad", MLP, "-o", low, "--wrt", "linear_1.b_0", "--dim", "x=batch,4")
    assert (summary.exit_code, "float32[batch, 4]" in summary.stdout) == (0, True)
    x, g = random_arrays((3, 4), (3, 2), dtype="float32")
    for save in (lambda: np.savez(inputs, x, g), lambda: np.savez(inputs, g=g, x=x)):
        save()
        assert command("run", low, inputs, "-o", outputs).exit_code == 0
        np.testing.assert_allclose(np.load(outputs)["out1"], g.sum(0))


def test_grad_prints_a_program_that_parses():
    assert pdx.parse(command("grad", MLP).stdout).input_names == ["x", "out0_grad"]


def test_check_passes_on_a_model():
    assert command("check", MLP).exit_code == 0


def test_ops_lists_the_primitives():
    rows = {row["name"]: row for row in json.loads(command("ops", "--json").stdout)}
    assert {f"pd.{name}" for name, row in rows.items() if row["primitive"]} == pdx.PRIMITIVES
    assert (rows["softmax"]["differentiable"], rows["equal"]["differentiable"]) == (True, False)


def test_only_running_needs_the_weights(tmp_path):
    model = shutil.copy(MLP, tmp_path)
    np.savez(tmp_path / "in.npz", np.ones((1, 4), "float32"))
    assert command("grad", model, "-o", tmp_path / "low.mlir").exit_code == 0
    assert_refused(command("run", model, tmp_path / "in.npz"), "mlp.pdiparams")
    assert_refused(command("check", model), "mlp.pdiparams")


@pytest.mark.parametrize(
    ("change", "fragment"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: '{"name": "a package"}', "not a program that Paddle saved"),
        (lambda text: "", "empty"),
        (lambda text: text.replace("1.tanh", "1.frobnicate"), "unsupported op: pd_op.frobnicate"),
        (lambda text: text.replace("1.tanh", "1.while"), "one region"),
        (lambda text: text.replace("[8,2]", "[7,2]"), "sizes 8 and 7 must be equal"),
        (lambda text: text.replace("transpose_x", "conjugate_x"), "no parameter 'conjugate_x'"),
    ],
)
def test_a_bad_model_gets_a_short_error(tmp_path, change, fragment):
    (tmp_path / "bad.json").write_text(change(MLP.read_text()))
    assert_refused(command("grad", tmp_path / "bad.json", "-o", tmp_path / "out.mlir"), "bad.json", fragment)
    assert not (tmp_path / "out.mlir").exists()


def test_bad_usage_gets_a_short_error(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.ones((1, 5), "float32"))
    assert_refused(command("grad", tmp_path / "none.json"), "none.json", "no such file")
    assert_refused(command("grad", MLP, "--wrt", "y"), "named 'y'")
    assert_refused(command("grad", MLP, "--dim", "x=a,b,c"), "3 dims")
    assert_refused(command("grad", MLP, "-o", tmp_path / "no" / "out.mlir"), "cannot be written")
    assert_refused(command("run", MLP, tmp_path / "in.npz"), "in.npz", "float32[1, 5]")


def test_run_native_and_its_kernels(tmp_path):
    low, inputs, outputs = tmp_path / "low.mlir", tmp_path / "in.npz", tmp_path / "out.npz"
    command("grad", MLP, "-o", low, "--wrt", "linear_1.b_0")
    x, g = random_arrays((3, 4), (3, 2), dtype="float32")
    np.savez(inputs, x, g)
    assert command("run", low, inputs, "-o", outputs, "--native", "--threads", 2).exit_code == 0
    np.testing.assert_allclose(np.load(outputs)["out1"], g.sum(0), rtol=1e-6)
    assert "t0 = product(x, linear_0.w_0)" in command("kernels", low).stdout
    assert "product [3, 8] from pd.matmul" in command("kernels", low, "--profile", inputs).stdout
    assert "@kernel0(" in command("kernels", low, "--llvm").stdout
    assert_refused(command("run", low, inputs, "--native", "--threads", 0), "threads must be a positive")
    assert_refused(command("run", low, inputs, "--threads", 2), "--native")


CUBE = """
import xdsl_paddle as pdx

def squared(x):
    return x * x

@pdx.op
def cube(x: pdx.Tensor) -> pdx.Tensor:
    return squared(x) * x
"""


def test_a_file_of_ops_serves_mlir_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CUBE)
    pdx.save(pdx.trace(runpy.run_path("mine.py")["cube"], [pdx.InputSpec([None], "float64")]), "m.mlir")
    np.savez("in.npz", x0=[2.0])
    result = CliRunner().invoke(main, ["run", "m.mlir", "in.npz", "--ops", "mine.py"])
    assert result.exit_code == 0 and "[8.]" in result.output, result.output
