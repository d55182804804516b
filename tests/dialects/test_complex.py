"""Complex tensors in traced functions, against NumPy."""

import numpy as np
import pytest
from compare import assert_close
from support import op_names

import xdsl_paddle as pdx
from xdsl_paddle import ops

PAIRS = np.random.default_rng(0).uniform(-2, 2, (3, 4, 2))
Z = PAIRS[..., 0] + 1j * PAIRS[..., 1]

# name: (ours, NumPy's)
FUNCTIONS = {
    "arithmetic": (lambda z: (z * z - 2j) / (z + 5) + 1 / z - (-z) ** 3,) * 2,
    "power": (lambda z: z**-2 + z**0.3,) * 2,
    "analytic": (lambda z: ops.exp(z) + ops.log(z) + ops.sqrt(z), lambda z: np.exp(z) + np.log(z) + np.sqrt(z)),
    "polar": (lambda z: ops.complex(abs(z), ops.angle(z)), lambda z: abs(z) + 1j * np.angle(z)),
    "products": (lambda z: ops.conj(z).transpose([1, 0]) @ z, lambda z: z.conj().T @ z),
    "einsum": (lambda z: ops.einsum([z, z, ops.real(z)], "ij,ij,ik->jk"), lambda z: (z * z).T @ z.real),
    "sums": (lambda z: ops.cumsum(z, 1) - z.mean(0) + z.sum(), lambda z: z.cumsum(1) - z.mean(0) + z.sum()),
    "movement": (lambda z: ops.concat([z[::-1], ops.imag(z)]), lambda z: np.concatenate([z[::-1], z.imag])),
    "padding": (lambda z: ops.pad(z, [1, 0, 0, 1], 2.0), lambda z: np.pad(z, [(1, 0), (0, 1)], constant_values=2)),
    "diagonal": (lambda z: ops.fill_diagonal(z, 2.0), lambda z: np.where(np.eye(3, 4), 2, z)),
    "strides": (lambda z: ops.as_strided(z, [3], [2], 16), lambda z: z.ravel()[1:7:2]),
    "where": (lambda z: ops.where(ops.real(z) > 0, z, 1j), lambda z: np.where(z.real > 0, z, 1j)),
    "fft_c2c": (lambda z: ops.fft_c2c(z, [0, 1], "ortho", False), lambda z: np.fft.ifft2(z, norm="ortho")),
    "fft_r2c": (lambda z: ops.fft_r2c(ops.real(z), [1, 0]), lambda z: np.fft.rfftn(z.real, axes=[1, 0])),
    "fft_c2r": (lambda z: ops.fft_c2r(z, [1], last_dim_size=9), lambda z: np.fft.irfft(z, 9)),
}


def traced(function):
    return pdx.trace(lambda x: ops.as_real(function(ops.as_complex(x))), [pdx.InputSpec([None, None, 2], "float64")])


def as_pairs(z):
    return np.stack([np.real(z), np.imag(z)], -1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_slopes(name):
    ours, numpy = FUNCTIONS[name]
    expected = as_pairs(numpy(Z))
    direction = np.cos(np.arange(Z.size)).reshape(Z.shape) * (1 + 2j)
    g = np.sin(np.arange(expected.size)).reshape(expected.shape)
    low = pdx.decompose(pdx.vjp(traced(ours)))
    out, gradient = low(PAIRS, g)
    assert set(op_names(low)) <= pdx.PRIMITIVES | {"pd.fft"}
    assert_close(out, expected, 1e-12, 1e-12)
    slope = as_pairs(numpy(Z + 1e-6 * direction) - numpy(Z - 1e-6 * direction)) / 2e-6
    assert_close((gradient * as_pairs(direction)).sum(), (slope * g).sum(), 1e-6, 1e-6)


def test_large_parts_do_not_overflow():
    assert_close(traced(lambda z: z / z * abs(z))(np.array([[[3e200, 4e200]]])), np.array([[[5e200, 0]]]), 1e-15, 1e-15)


@pytest.mark.parametrize("function", [ops.tanh, ops.max, ops.det, lambda z: z < z, lambda z: ops.maxout(z[:, :2], 1)])
def test_other_ops_refuse_them(function):
    with pytest.raises(pdx.Error, match="complex"):
        traced(function)


def test_complex_inputs_and_outputs():
    z, g = np.array([[1 + 2j, 3 - 1j, 1j], [2j, 1 - 1j, 4]])
    square = pdx.trace(lambda z: z * z, [pdx.InputSpec([None], "complex128")])
    twice = pdx.trace(lambda z: square(square(z)), [pdx.InputSpec([None], "complex128")])
    np.testing.assert_array_equal(pdx.parse(str(twice))(z), z**4, strict=True)
    np.testing.assert_array_equal(pdx.decompose(pdx.vjp(square))(z, g), [z * z, g * np.conj(2 * z)])
    np.testing.assert_array_equal(pdx.jvp(square)(z, g), [z * z, 2 * z * g])
    np.testing.assert_array_equal(pdx.vmap(square)(np.stack([z, g])), [z * z, g * g])
    np.testing.assert_array_equal(pdx.compile(square)(z), z * z)
    np.testing.assert_allclose(
        pdx.grad(pdx.trace(lambda z: abs(z).sum(), [pdx.InputSpec([3], "complex128")]))(z), z / abs(z)
    )
