"""The sizes of Paddle's own tests for these rules, against closed forms in float64."""

import numpy as np
import pytest
from support import lowered, op_names, random_arrays

import xdsl_paddle as pdx
from xdsl_paddle import ops

FULL = (30, 200, 40)


def leading_dynamic(array, keep_ones=False):
    count = min(2, max(1, array.ndim - 1))
    dims = [None if axis < count and not (keep_ones and n == 1) else n for axis, n in enumerate(array.shape)]
    return pdx.InputSpec(dims, array.dtype)


def summed_to(x, shape):
    x = x.sum(tuple(range(x.ndim - len(shape))))
    return x.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)


def assert_lowered_gives(function, inputs, g, expected, wrt=None, **options):
    program = lowered(pdx.trace(function, [leading_dynamic(x, **options) for x in inputs]), wrt)
    assert set(op_names(program)) <= pdx.PRIMITIVES
    for got, want in zip(program(*inputs, g), expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, np.float32)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def wide(*arrays):
    return [array.astype("float64") for array in arrays]


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("other", [(1, 1, 40), (1, 200, 1), (30, 200, 1), (40,), (200, 40), FULL])
def test_elementwise_pow(other, swapped):
    *inputs, g = random_arrays(*((other, FULL) if swapped else (FULL, other)), FULL, dtype="float32")
    x, y = wide(*inputs)
    expected = x**y, summed_to(g * y * x ** (y - 1), x.shape), summed_to(g * x**y * np.log(x), y.shape)
    assert_lowered_gives(ops.elementwise_pow, inputs, g, expected)


def test_pow():
    x, g = random_arrays((100, 20, 30), (100, 20, 30), dtype="float32")
    (exact,) = wide(x)
    assert_lowered_gives(lambda x: ops.pow(x, 3.2), [x], g, [exact**3.2, g * 3.2 * exact**2.2])


@pytest.mark.parametrize("keep_ones", [False, True])
@pytest.mark.parametrize("batches", [((30,), (30,)), ((1, 30), (30, 1)), ((30, 1), (1, 30))])
def test_matmul(batches, keep_ones):
    shapes = (*batches[0], 40, 200), (*batches[1], 200, 40), (*np.broadcast_shapes(*batches), 40, 40)
    *inputs, g = random_arrays(*shapes, dtype="float32")
    x, y = wide(*inputs)
    expected = x @ y, summed_to(g @ y.mT, x.shape), summed_to(x.mT @ g, y.shape)
    assert_lowered_gives(ops.matmul, inputs, g, expected, keep_ones=keep_ones)


@pytest.mark.parametrize("target", [(200, 40), (30, 1, 40), (30, 200, 1), (30, 1, 1)])
def test_reduce_as(target):
    *inputs, g = random_arrays(FULL, target, target, dtype="float32")
    expected = summed_to(wide(inputs[0])[0], target), np.broadcast_to(g, FULL)
    assert_lowered_gives(ops.reduce_as, inputs, g, expected, wrt="x0")


@pytest.mark.parametrize(("shape", "axis", "index_shape"), [(FULL, 0, (1, 200, 40)), ((2, 40, 200), 1, (2, 1, 200))])
def test_take_along_axis(shape, axis, index_shape):
    x, g = random_arrays(shape, index_shape, dtype="float32")
    index, dx = np.random.default_rng(0).integers(0, shape[axis], index_shape), np.zeros(shape)
    np.put_along_axis(dx, index, g, axis)
    expected = np.take_along_axis(x, index, axis), dx
    assert_lowered_gives(lambda x, i: ops.take_along_axis(x, i, axis), [x, index], g, expected)
