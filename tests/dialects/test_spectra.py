"""At equal eigenvalues or singular values a gradient is the true one or NaN, and none depends on a matrix's scale."""

from functools import cache

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle import ops

G = np.array([[1.0, 2, -1], [-3, 4, 5], [2, 0.5, -2]])
ROTATION = np.linalg.qr(G).Q
TOP = ROTATION[:, 2]
WITHIN = {"float32": 1e-4, "float64": 1e-9}
both_dtypes = pytest.mark.parametrize("dtype", WITHIN)


@cache
def traced(function, dtype, shape=(3, 3)):
    return pdx.trace(function, [pdx.InputSpec(shape, dtype)])


@cache
def forms_of_vjp(*arguments):
    gradient = pdx.vjp(traced(*arguments))
    return gradient, pdx.decompose(gradient)


def gradients(function, x, g, dtype):
    return [form(x.astype(dtype), g.astype(dtype))[1].astype(float) for form in forms_of_vjp(function, dtype, x.shape)]


def assert_gradient(function, x, g, dtype, expected):
    for gradient in gradients(function, x, g, dtype):
        assert_close(gradient, expected, WITHIN[dtype], WITHIN[dtype])


def with_spectrum(*values):
    return ROTATION * values @ ROTATION.T


def symmetric_eigh(x):
    return ops.eigh((x + x.T) / 2)


def nearest_rotation(x):
    u, _, vh = ops.svd(x)
    return u @ vh


def rebuilt(x):
    u, s, vh = ops.svd(x)
    return u * s @ vh


def exponential(x):
    values, vectors = symmetric_eigh(x)
    return vectors * ops.exp(values) @ vectors.T


def logarithm(x):
    values, vectors = symmetric_eigh(x)
    return vectors * ops.log(values) @ vectors.T


def top_part(x):
    values, vectors = symmetric_eigh(x)
    return values[2] * vectors[:, 2:] @ vectors[:, 2:].T


def top_singular_part(x):
    u, s, vh = ops.svd(x)
    return s[0] * u[:, :1] @ vh[:1]


def lower_projector(x):
    vectors = symmetric_eigh(x)[1][:, :2]
    return vectors @ vectors.T


def eigenvectors(x):
    return symmetric_eigh(x)[1]


@both_dtypes
@pytest.mark.parametrize("stretch", [0, 1e-14, 1e-5])
def test_the_nearest_rotation_of_a_rotation(dtype, stretch):
    x = ROTATION * (1 + stretch * np.arange(3))
    along = ROTATION.T @ G
    sums = 2 + stretch * np.add.outer(np.arange(3), np.arange(3))
    assert_gradient(nearest_rotation, x, G, dtype, ROTATION @ ((along - along.T) / sums))


@both_dtypes
def test_the_nearest_orthonormal_columns_may_leave_their_span(dtype):
    expected = G[:, :2] - np.eye(3, 2) @ (G[:2, :2] + G[:2, :2].T) / 2
    assert_gradient(nearest_rotation, np.eye(3, 2), G[:, :2], dtype, expected)


@both_dtypes
def test_a_distinct_vector_beside_equal_values(dtype):
    """At a matrix of rank 1, the best approximation of that rank follows all but what lies off the vector both ways."""
    rest = np.eye(3) - np.outer(TOP, TOP)
    expected = G - rest @ G @ rest
    for x in (with_spectrum(0, 0, 2), with_spectrum(0, 0, 1e-25)):
        assert_gradient(top_singular_part, x, G, dtype, expected)
        assert_gradient(top_part, x, G, dtype, (expected + expected.T) / 2)


@both_dtypes
def test_the_projector_on_the_vectors_of_equal_values(dtype):
    top = np.outer(TOP, TOP)
    across = top @ (G + G.T) @ (np.eye(3) - top)
    assert_gradient(lower_projector, with_spectrum(1, 1, 3), G, dtype, -(across + across.T) / 4)


@both_dtypes
@pytest.mark.parametrize("function", [rebuilt, exponential, logarithm, eigenvectors])
def test_a_limit_that_the_cotangents_do_not_tell_is_nan(dtype, function):
    for x in (np.eye(3), with_spectrum(1, 1, 3)):
        assert all(np.isnan(gradient).any() for gradient in gradients(function, x, G, dtype))


def test_a_tangent_is_finite_only_for_the_vectors_of_distinct_values():
    _, tangent = pdx.jvp(traced(eigenvectors, "float64"))(np.diag([1.0, 1, 3]), G)
    assert not np.isfinite(tangent[:, :2]).all()
    assert_close(tangent[:, 2], (G + G.T)[2] * [0.25, 0.25, 0], 1e-12, 1e-12)


@pytest.mark.parametrize("scale", [1e20, 1e-25])
@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (nearest_rotation, 0),
        (lower_projector, 0),
        (rebuilt, 1),
        (top_part, 1),
        (lambda x: ops.qr(x)[0], 0),
        (lambda x: ops.qr(x)[1], 1),
        (lambda x: ops.tril(ops.lu(x)[0], -1), 0),
        (lambda x: ops.triu(ops.lu(x)[0]), 1),
        (ops.cholesky, 0.5),
        (ops.inverse, -1),
    ],
)
def test_a_scaled_matrix_has_a_scaled_gradient(function, degree, scale):
    x = G + 6 * np.eye(3)
    weight = scale ** -min(degree, 0)  # which keeps the gradient of the inverse in range
    expected = gradients(function, x, G, "float64")[0]
    for gradient in gradients(function, x * scale, G * weight, "float32"):
        assert_close(gradient / weight / scale ** (degree - 1), expected, 1e-4, 1e-4)
