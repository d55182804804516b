"""Blank, masked, widely scaled and non-finite inputs. Normal noise would hide what an optimisation does to these."""

from functools import cache

import numpy as np
import pytest
from native_support import natively, stages
from support import lowered, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

EPSILON = np.finfo("float32").eps
# The op, the shapes of the image and the filter, and the attributes.
CONVOLUTIONS = {
    "3x3": (ops.conv2d, (2, 64, 14, 14), (64, 64, 3, 3), {"paddings": [1, 1]}),
    "strided": (ops.conv2d, (2, 4, 11, 14), (6, 2, 3, 3), {"paddings": [1, 1], "strides": [2, 2], "groups": 2}),
    "1x1, strided": (ops.conv2d, (2, 4, 10, 13), (5, 4, 1, 1), {"strides": [2, 3]}),
    "depthwise": (ops.conv2d, (2, 4, 11, 14), (4, 1, 3, 3), {"paddings": [1, 1], "groups": 4}),
    "depthwise, strided": (ops.conv2d, (2, 4, 11, 14), (4, 1, 3, 2), {"strides": [2, 3], "groups": 4}),
    "transposed": (ops.conv2d_transpose, (2, 4, 7, 9), (4, 3, 3, 4), {"strides": [2, 2], "dilations": [1, 2]}),
}


@cache
def programs(name):
    """A convolution and its two gradients: compiled in float32, and interpreted in float64."""
    op, image, filter, attributes = CONVOLUTIONS[name]
    single, double = (
        traced(lambda x, w: op(x, w, **attributes), [None, image[1], None, None], filter, dtype=dtype)
        for dtype in ("float32", "float64")
    )
    result = double(np.ones(image), np.ones(filter)).shape
    return pdx.compile(pdx.vjp(single)), pdx.vjp(double), (image, filter, result)


def blank_background(rng, x, w, g):
    for image in (x, g):
        image[:, :, :3] = 0
        image[:, :, :, 5:] = 0


def masked(rng, x, w, g):
    for array in (x, w, g):
        array *= rng.random(array.shape) < 0.05


def widely_scaled_pixels(rng, x, w, g):
    for image in (x, g):
        image *= 10.0 ** rng.integers(-8, 9, image.shape[2:])


def widely_scaled_channels(rng, x, w, g):
    for array in (x, w, g):
        array *= 10.0 ** rng.integers(-8, 9, (*array.shape[:2], 1, 1))


def with_one(value, operand):
    def spoil(rng, *arrays):
        arrays["xwg".index(operand)][1, 0, 0, -1] = value

    spoil.__name__ = f"{value} in {operand}"
    return spoil


INPUTS = [blank_background, masked, widely_scaled_pixels, widely_scaled_channels]
INPUTS += [with_one(value, operand) for value in (np.nan, -np.inf, 1e30) for operand in "xwg"]


@pytest.mark.parametrize("change", INPUTS, ids=lambda change: change.__name__)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_each_element_of_a_convolution_is_as_accurate_as_its_own_terms_allow(name, change):
    """The bound is a few roundings of the sum of the sizes of its terms, and so is 0 where they are all 0."""
    fast, exact, shapes = programs(name)
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
    change(rng, *arrays)
    wide = [array.astype("float64") for array in arrays]
    for actual, expected, size in zip(natively(fast, *arrays), exact(*wide), exact(*map(abs, wide)), strict=True):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        assert (abs(actual[finite] - expected[finite]) <= 16 * EPSILON * size[finite]).all()


def causal_attention(q, k, v):
    scores = ops.matmul(q, k, transpose_y=True)
    return ops.softmax(scores + ops.triu(ops.full(scores.shape, -np.inf, scores.dtype), 1)) @ v


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_attention_spreads_no_bad_value_further_than_the_interpreter(value):
    program = lowered(traced(causal_attention, *[["n", 4]] * 3))
    assert "tiled" in stages(program)
    fast = pdx.compile(program)
    for operand in range(4):
        arrays = list(np.random.default_rng(0).standard_normal((4, 300, 4)))
        clean = program(*arrays)[0]
        arrays[operand][290, 1] = value
        results = natively(fast, *arrays)
        for actual, expected in zip(results, program(*arrays), strict=True):
            assert np.isfinite(actual[np.isfinite(expected)]).all()
        # The rows that the mask hides it from have their own values, or else the interpreter's NaN.
        earlier = results[0][:290]
        np.testing.assert_allclose(np.where(np.isnan(earlier), clean[:290], earlier), clean[:290], atol=1e-12)
        assert not np.isfinite(results[0][290]).all() or np.isfinite(program(*arrays)[0][290]).all()
