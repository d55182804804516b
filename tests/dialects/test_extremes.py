"""Special functions, losses and norms at the inputs where a plain formula goes wrong."""

import numpy as np
import pytest

import xdsl_paddle as pdx
from xdsl_paddle import ops


def assert_value_and_slope(function, arrays, value, slope):
    arrays = [np.asarray(array, "float32") for array in arrays]
    program = pdx.vjp(pdx.trace(function, [pdx.InputSpec(array.shape) for array in arrays]), "x0")
    for form in (program, pdx.decompose(program)):
        out, gradient = form(*arrays, np.ones(np.shape(value), "float32"))
        np.testing.assert_allclose(out, value, rtol=1e-5, atol=1e-37)
        np.testing.assert_allclose(gradient, slope, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(
    ("name", "x", "value", "slope"),
    [
        ("sinh", [0, 1e-20, -89.25, 89.25, np.inf], np.sinh, np.cosh),
        ("cosh", [0, 1e-20, -89.25, 89.25, np.inf], np.cosh, np.sinh),
        ("asin", [0, 1e-20, 1 - 2**-20], np.arcsin, lambda x: (1 - x * x) ** -0.5),
        ("acos", [0, 2**-20 - 1, 1 - 2**-20], np.arccos, lambda x: -((1 - x * x) ** -0.5)),
        ("asinh", [0, 1e-20, -1e5, -1e30, 3e38], np.arcsinh, lambda x: (1 + x * x) ** -0.5),
        ("acosh", [1 + 2**-20, 1e30, 3e38], np.arccosh, lambda x: (x * x - 1) ** -0.5),
        ("atanh", [0, 1e-20, 1 - 2**-20], np.arctanh, lambda x: 1 / (1 - x * x)),
    ],
)
def test_special_function_at_extremes(name, x, value, slope):
    assert_value_and_slope(getattr(ops, name), [x], value(np.array(x)), slope(np.array(x)))


def test_confident_ignored_and_zero_logits():
    x = [30, -30, 1e30, 0, np.nan, np.inf]
    label = [1, 0, 0, 1, -100, 1]
    tiny = np.exp(-30)
    value = [tiny, tiny, 1e30, np.log(2), 0, 0]
    slope = [-tiny, tiny, 1, -0.5, 0, 0]
    assert_value_and_slope(ops.sigmoid_cross_entropy_with_logits, [x, label], value, slope)


def test_huber_loss_does_not_square_a_large_residual():
    assert_value_and_slope(lambda x, y: ops.huber_loss(x, y, 2)[0], [[1e30, 0, -2], [0] * 3], [2e30, 0, 2], [2, 0, -2])


def test_divergence_ignores_a_class_of_probability_zero():
    assert_value_and_slope(lambda x, p: ops.kldiv_loss(x, p, "sum"), [[-np.inf, -2], [0, 1]], 2, [0, -1])


@pytest.mark.parametrize(("label", "value", "slope"), [([-100, -100], 0, 0), ([-100, 1], 3, -1)])
def test_nll_loss_does_not_read_an_ignored_row(label, value, slope):
    scores = [[-np.inf, np.nan], [-1, -3]]
    assert_value_and_slope(lambda x: ops.nll_loss(x, label)[0], [scores], value, [[0, 0], [0, slope]])


def test_rms_norm_of_large_numbers():
    assert_value_and_slope(lambda x: ops.rms_norm(x)[0], [[1e30, -1e30]], [1, -1], [1e-30, 1e-30])


def test_bce_loss_is_flat_in_its_label_term_below_the_floor():
    """At 1e-50 the logarithm is held at -100, so the loss is 100 * label + (1 - label) * input."""
    program = pdx.trace(lambda x: ops.bce_loss(x, [0.75]), [pdx.InputSpec([1], "float64")])
    for gradient in (pdx.vjp(program), pdx.decompose(pdx.vjp(program))):
        assert [x.tolist() for x in gradient([1e-50], [1.0])] == [[75], [0.25]]
