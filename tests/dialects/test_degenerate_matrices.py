"""Singular matrices and repeated eigenvalues give a clear error, or the value that the op reference promises."""

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle import ops

SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])


def forms_of_gradient(function):
    gradient = pdx.grad(pdx.trace(lambda x: function(x).sum(), [pdx.InputSpec([None, None], "float64")]))
    return gradient, pdx.decompose(gradient), pdx.compile(gradient)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (ops.inverse, "singular"),
        (ops.slogdet, "singular"),
        (ops.cholesky, "not positive definite"),
        (lambda x: ops.triangular_solve(x - 1, x), "0 on its diagonal"),
    ],
)
def test_a_singular_matrix_is_an_error(function, complaint):
    for gradient in forms_of_gradient(function):
        with pytest.raises(pdx.Error, match=complaint):
            gradient(SINGULAR)


def test_the_gradient_of_a_determinant_of_zero_is_the_cofactors():
    for gradient in forms_of_gradient(ops.det):
        assert_close(gradient(SINGULAR), np.array([[4.0, -2.0], [-2.0, 1.0]]), 1e-12, 1e-12)


@pytest.mark.parametrize("size", [1e-160, 1e160])
def test_a_determinant_out_of_range_leaves_its_cofactors_right(size):
    for gradient in forms_of_gradient(ops.det):
        assert_close(gradient(np.array([[1.0, 2.0], [3.0, 4.0]]) * size), np.array([[4, -3], [-2, 1]]) * size, 1e-12)


def test_a_last_pivot_of_zero_has_a_gradient():
    """With the rows swapped, the factors of [[a, b], [c, d]] are c, d, a / c and b - a * d / c."""
    for gradient in forms_of_gradient(lambda x: ops.lu(x)[0]):
        assert_close(gradient(SINGULAR), np.array([[-1.5, 1.0], [1.75, 0.5]]), 1e-12, 1e-12)


@pytest.mark.parametrize("parts", [ops.eigh, lambda x: ops.svd(x)[1::-1]])
def test_repeated_values_have_a_finite_gradient(parts):
    """Both the trace and the sum of squares of the vectors are smooth there."""
    for gradient in forms_of_gradient(lambda x: parts(x)[0].sum() + (parts(x)[1] ** 2).sum()):
        assert_close(gradient(2 * np.eye(3)), np.eye(3), 1e-12, 1e-12)


def test_nan_is_an_error_where_lapack_would_not_converge():
    with pytest.raises(pdx.Error, match="holds NaN"):
        pdx.trace(ops.svdvals, [pdx.InputSpec([2, 2], "float64")])(SINGULAR * np.nan)
