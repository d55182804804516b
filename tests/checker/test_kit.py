"""The kit passes a right back end, and finds each of ten faults that are planted in it."""

import json
import runpy
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from support import MLP, ROOT, lowered, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.api import kit
from xdsl_paddle.api.cli import main
from xdsl_paddle.checker.kit.samples import SAMPLES

BACK_END = ROOT / "examples" / "numpy_back_end.py"


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def back_end(**kernels):
    names = runpy.run_path(str(BACK_END))
    names["KERNELS"].update({f"pd.{name}": kernel for name, kernel in kernels.items()})
    return names["run"]


def last_index_wins(x, index, add_value, axis=0):
    result = x.copy()
    result[(*[slice(None)] * axis, index)] += add_value
    return result


def drops_the_tail(x, axis=(), dtype=None, keepdim=False):
    """It takes whole vectors of 16 from a long axis."""
    whole = tuple(slice(size // 16 * 16 if place in axis and size > 16 else None) for place, size in enumerate(x.shape))
    return x[whole].sum(axis, dtype, keepdims=keepdim)


def in_place(x, y):
    return np.multiply(x, y, out=x) if x.shape == np.broadcast_shapes(x.shape, y.shape) else x * y


FAULTS = {
    "index_add": last_index_wins,
    "sum": drops_the_tail,
    "multiply": in_place,
    "maximum": lambda x, y: np.fmax(x, y),  # skips NaN
    "floor_divide": lambda x, y: np.trunc(x / y).astype(x.dtype),  # rounds toward 0
    "index_select": lambda x, index, axis=0: x.take(np.maximum(index, 0), axis),  # has no negative indices
    "where": lambda condition, x, y: (condition * x + ~condition * y).astype(x.dtype),  # leaks the other side's NaN
    "max": lambda x, axis=(), keepdim=False: x.max(axis, keepdims=keepdim, initial=0),  # starts from 0
    "exp": lambda x: np.exp(x) * np.float32(1 + 2e-5),  # is a little off
    "add": lambda x, y: x + (np.resize(y, x.shape) if x.ndim == y.ndim else y),  # has no broadcast at run time
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("vectors")
    result = command("vectors", "--target", "minimal", "-o", path)
    assert (result.exit_code, "for 32 ops" in result.stdout, "warning" in result.stderr) == (0, True, False)
    return path


def test_every_primitive_has_samples():
    assert SAMPLES.keys() >= pdx.PRIMITIVES


@pytest.mark.slow
def test_a_right_back_end_passes(folder):
    result = command("qualify", folder, f"{BACK_END}:run")
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "32 of 32 ops pass"), result.stdout


@pytest.mark.slow
def test_ten_planted_faults_are_found(folder):
    scores = kit.qualify(folder, back_end(**FAULTS))
    assert {op for op, score in scores.items() if score.failed} == {f"pd.{name}" for name in FAULTS}


@pytest.mark.slow
def test_vectors_for_kept_ops_in_narrow_dtypes(tmp_path):
    ops = [
        "softmax_grad",
        "relu",
        "conv2d",
        "pool2d",
        "layer_norm",
        "embedding_grad",
        "shape",
        "argsort",
        "reshape",
        "one_hot",
    ]
    (tmp_path / "t.toml").write_text(f'ops = {json.dumps(ops)}\ndtypes = ["float32", "int32", "bool"]')
    result = command("vectors", "--target", tmp_path / "t.toml", "--budget", 2, "-o", tmp_path / "v")
    assert "for 9 ops" in result.stdout and "no vectors for pd.one_hot" in result.stderr
    assert not any("i64>" in file.read_text() for file in (tmp_path / "v").glob("*.mlir"))
    assert not any(
        score.failed for score in kit.qualify(tmp_path / "v", lambda program, *inputs: program(*inputs)).values()
    )


@pytest.mark.slow
def test_vectors_of_a_model(tmp_path):
    assert command("vectors", MLP, "--target", "minimal", "--budget", 2, "-o", tmp_path / "v").exit_code == 0
    (tmp_path / "chip.py").write_text("def run(program, *inputs):\n    raise NotImplementedError")
    result = command("qualify", tmp_path / "v", f"{tmp_path}/chip.py:run", "--json")
    table = json.loads(result.stdout)
    assert result.exit_code == 1 and "NotImplementedError" in table["pd.matmul"]["first_failure"]
    assert table.keys() == {op.name for op in lowered(pdx.load(MLP), target="minimal").module.walk() if op.results}
    assert command("qualify", tmp_path / "v", f"{BACK_END}:run").exit_code == 0
    for words, cause in [
        (["qualify", tmp_path / "v", f"{tmp_path}/chip.py:walk"], "no function walk"),
        (["qualify", tmp_path / "v", f"{tmp_path}/none.py:run"], "cannot be imported"),
        (["qualify", tmp_path, f"{BACK_END}:run"], "index.json: cannot be read"),
        (["vectors", MLP, "-o", tmp_path], "holds other files"),
    ]:
        result = command(*words)
        assert result.exit_code == 2 and cause in result.stderr


def test_check_finds_the_op_at_which_a_back_end_goes_wrong():
    program = pdx.vjp(traced(lambda x, i: ops.tanh(ops.index_select(x, i)), ["n", 3], pdx.InputSpec(["m"], "int64")))
    assert pdx.check(program, back_end(), target="minimal", budget=4)
    found = pdx.check(program, back_end(index_add=last_index_wins), target="minimal").counterexample
    assert found.op.startswith("pd.index_add(") and found.inputs["x1"].size == 2


def test_check_takes_any_function():
    program = traced(lambda x: (ops.exp(x), abs(x) + 1), [None])
    assert pdx.check(program, lambda x: (np.exp(x), np.abs(x) + 1))
    found = pdx.check(program, lambda x: (np.exp(x), x + 1)).counterexample
    assert found.inputs["x0"].tolist() == [-1] and found.op.startswith("pd.add(")
    assert "ZeroDivisionError" in pdx.check(program, lambda x: 1 / 0).counterexample.error
    assert "1 results in place of 2" in pdx.check(program, np.exp).counterexample.error


def test_a_format_that_lacks_an_op_costs_only_its_own_files(tmp_path):
    (target := tmp_path / "target.toml").write_text('ops = ["det"]')
    formats = ["--also", "onnx", "--also", "json"]
    with warnings.catch_warnings(action="default"):
        result = command("vectors", "--target", target, "-o", tmp_path / "kit", "--budget", 1, *formats)
    assert result.exit_code == 0 and "pd.det cannot be written as .onnx" in result.output, result.output
    assert {file.suffix for file in (tmp_path / "kit").glob("det-0.*")} == {".mlir", ".json", ".npz"}
