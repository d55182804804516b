"""Paddle's public functions and layers give eager mode's results through `to_static`, at two sizes, after a dropout.

The programs run in the interpreter, since what is tested is how they are recorded and traced.
"""

import inspect
import warnings

import numpy as np
import pytest
from live_paddle import paddle
from paddle_layers import LAYERS, draw

import xdsl_paddle as pdx
from xdsl_paddle.frontend.graph import backends

F = paddle.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore", "error:.*disagrees")
MODULES = {"paddle": paddle, "F": F, "linalg": paddle.linalg, "fft": paddle.fft}
TENSORS = ("x", "input", "y", "other", "label")
# The first has no defined elements, and eager mode crashes in the gradients of the others.
LEFT_OUT = {"empty_like", "pca_lowrank", "svd_lowrank"}
# These run in eager mode, with a warning: it lacks a gradient that we have, or reads a matrix in its own way.
DISAGREE = {"paddle.gammainc", "paddle.gammaincc", "F.instance_norm", "linalg.cholesky_solve"}


def tensor_count(function):
    """Return how many arguments a function needs, if they are all tensors."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return 0
    if [each.name for each in parameters] == ["args", "kwargs"]:  # it is written in C++
        return 1
    needed = [each.name for each in parameters if each.default is each.empty]
    return len(needed) if set(needed) <= set(TENSORS) else 0


FUNCTIONS = {
    f"{prefix}.{name}": function
    for prefix, module in MODULES.items()
    for name in sorted(module.__all__)
    if inspect.isfunction(function := getattr(module, name, None))
    and function.__module__.startswith(("paddle.tensor", "paddle.nn.f", "paddle.fft", "paddle.base.dygraph.gen"))
    and tensor_count(function)
    and not name.endswith("_")
    and name not in LEFT_OUT
}


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(backends, "compile", lambda program, threads: program)


def observed(function, arrays):
    paddle.seed(0)
    inputs = [paddle.to_tensor(x, stop_gradient=x.dtype.kind != "f") for x in arrays]
    outputs = [y for y in paddle.utils.flatten(function(*inputs)) if isinstance(y, paddle.Tensor)]
    losses = [(y * y).sum() for y in outputs if y.is_floating_point() and not y.stop_gradient]
    if losses:
        sum(losses).backward()
    gradients = [paddle.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    return [each.numpy() for each in (*outputs, *gradients)]


def assert_alike(function, input_sets):
    converted = pdx.to_static(function)
    for arrays in input_sets:
        expected = observed(function, arrays)
        for ours, theirs in zip(observed(converted, arrays), expected, strict=True):
            is_known = np.isfinite(theirs)
            scale = np.abs(theirs[is_known]).max(initial=1)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours[is_known], theirs[is_known], 1e-3, 1e-4 * scale)
    return pdx.explain(converted)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    if name in DISAGREE:
        warnings.simplefilter("ignore")
    function = FUNCTIONS[name]
    count = tensor_count(function)

    def after_dropout(x, *rest):
        return function(F.dropout(x, 1e-9), *rest)

    rng = np.random.default_rng(0)
    input_sets = [list(rng.uniform(0.1, 0.9, [count, size, size]).astype("float32")) for size in (3, 4)]
    try:
        for arrays in input_sets:
            observed(after_dropout, arrays)
    except Exception:
        pytest.skip("eager mode does not take float matrices here")
    assert_alike(after_dropout, input_sets)


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    layer, inputs = LAYERS[name]()

    def after_dropout(x, *rest):
        return layer(F.dropout(x, 1e-9) if x.is_floating_point() else x, *rest)

    assert_alike(after_dropout, [draw(inputs, "large"), draw(inputs, "small")])
