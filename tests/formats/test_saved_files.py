"""Files that a release has saved open in every later one. Never regenerate `saved/`: add a folder for a new version."""

import numpy as np
import pytest
from compare import assert_close
from support import ROOT, random_arrays

import xdsl_paddle as pdx

V1 = ROOT / "tests" / "saved" / "v1"
W, SHIFT = np.array([[-0.5, -0.25], [0, 0.25], [0.5, 0.75]]), np.array([1, -0.5])
BATCHES = pytest.mark.parametrize(("rows", "y_rows"), [(4, 4), (4, 1), (1, 4), (0, 1)])


def arguments_and_results(rows, y_rows):
    """The files hold `softmax(x @ w + y + shift)`, which halves the buffer `shift`, and its gradients."""
    x, y, g = random_arrays((rows, 3), (y_rows, 2), (*np.broadcast_shapes(rows, y_rows), 2), dtype="float32")
    e = np.exp(x @ W + y + SHIFT)
    out = e / e.sum(1, keepdims=True)
    dz = out * (g - (g * out).sum(1, keepdims=True))
    dxw, dy = (dz.sum(0, keepdims=True) if count == 1 else dz for count in (rows, y_rows))
    return (x, y, g), (out, SHIFT / 2, dxw @ W.T, dy, x.T @ dxw)


def assert_all_close(actual, expected):
    assert_close(actual, [wanted.astype("float32") for wanted in expected], 1e-7, 1e-6)


@BATCHES
@pytest.mark.parametrize("name", ["grad_ops.mlir", "primitives.mlir", "exported.json"])
def test_a_gradient_program(name, rows, y_rows):
    program = pdx.load(V1 / name)
    arguments, expected = arguments_and_results(rows, y_rows)
    assert (program.input_names, program.trainable, program.updates) == (
        ["x", "偏移", "out0_grad"],
        ["w"],
        {1: "shift"},
    )
    assert_all_close(program(*arguments), expected)
    assert_all_close(pdx.decompose(program)(*arguments), expected)


@BATCHES
def test_the_halves_of_a_split(rows, y_rows):
    (x, y, g), expected = arguments_and_results(rows, y_rows)
    out, shift, *saved = pdx.load(V1 / "forward.mlir")(x, y)
    assert_all_close([out, shift, *pdx.load(V1 / "backward.mlir")(*saved, g)], expected)


def test_saved_requirements_are_checked():
    with pytest.raises(pdx.Error, match=r"pd\.add needs batch to broadcast with 偏移\.0"):
        pdx.load(V1 / "forward.mlir")(*random_arrays((2, 3), (3, 2), dtype="float32"))


def test_exported_requirements_are_checked():
    with pytest.raises(pdx.Error, match=r"pd\.add needs batch to broadcast with 偏移\.0"):
        pdx.load(V1 / "exported.json")(*random_arrays((2, 3), (3, 2), (3, 2), dtype="float32"))


def test_a_saved_file_states_its_version(tmp_path):
    program = pdx.parse("func.func @main(%x: tensor<f32>) -> tensor<f32> { func.return %x : tensor<f32> }")
    pdx.save(program, tmp_path / "m.mlir")
    assert "pd.version = 1" in (tmp_path / "m.mlir").read_text()
