"""Large windows and volumes are pooled in several passes. Each window, taken by itself, gives the expected values."""

from itertools import product

import numpy as np
import pytest
from support import lowered, op_names, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

# The image, and the kernel, the strides and the paddings
WINDOWS = {
    "plane": ((7, 9), [5, 6], [1, 1], [2, 3]),
    "strided plane": ((21, 10), [9, 7], [2, 3], [4, 0]),
    "volume": ((4, 5, 6), [3, 2, 3], [2, 1, 2], [1, 0, 1]),
    "volume with large planes": ((3, 6, 6), [2, 5, 5], [1, 1, 1], [1, 2, 2]),
}


def each_window(space, kernel, strides, paddings):
    """The slices of each window's part of the image, in row-major order."""
    starts = [range(-p, n + p - k + 1, s) for n, k, s, p in zip(space, kernel, strides, paddings, strict=True)]
    for corner in product(*starts):
        yield tuple(slice(max(start, 0), start + k) for start, k in zip(corner, kernel, strict=True))


def pooling(name, dtype="float64", **options):
    space, *window = WINDOWS[name]
    pool = ops.pool2d if len(space) == 2 else ops.pool3d
    return traced(lambda x: pool(x, *window, **options), [1, 1, *[None] * len(space)], dtype=dtype)


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("values", [[-np.inf], [-np.inf] * 9 + [0, 0, 1], [0] * 30 + [1, np.nan]])
def test_the_first_of_tied_maxima_gets_the_gradient(name, values):
    rng = np.random.default_rng(0)
    x = rng.choice(values, WINDOWS[name][0])
    places = np.arange(x.size).reshape(x.shape)
    firsts = [places[window].flat[np.argmax(x[window])] for window in each_window(*WINDOWS[name])]
    g = rng.integers(1, 9, len(firsts)).astype(float)
    program = pooling(name)
    out, dx = pdx.compile(lowered(program))(x[None, None], g.reshape(program(x[None, None]).shape))
    np.testing.assert_array_equal(out.ravel(), x.flat[firsts])
    np.testing.assert_array_equal(dx.ravel(), np.bincount(firsts, g, x.size))


@pytest.mark.parametrize("name", WINDOWS)
@pytest.mark.parametrize("exclusive", [False, True])
def test_a_mean_counts_the_padding_as_asked(name, exclusive):
    space, kernel, *_ = WINDOWS[name]
    x = np.random.default_rng(0).normal(size=space)
    means = [x[each].sum() / (x[each].size if exclusive else np.prod(kernel)) for each in each_window(*WINDOWS[name])]
    out = pooling(name, pooling_type="avg", exclusive=exclusive)(x[None, None])
    np.testing.assert_allclose(out.ravel(), means, rtol=1e-12)


def test_a_mean_of_integers_is_rounded_once():
    x = np.array([[0, 0, 0, 3], [0, 0, 2, 3], [0, 0, 0, 3], [0, 0, 2, 3]])  # whose rows' means round to 0, 1, 0 and 1
    program = traced(lambda x: ops.pool2d(x, [4, 4], pooling_type="avg"), [1, 1, 4, 4], dtype="int64")
    assert program(x[None, None]).item() == 1


@pytest.mark.parametrize(("side", "passes"), [(7, 1), (30, 2)])
def test_only_windows_that_overlap_take_two_passes(side, passes):
    program = pdx.decompose(traced(lambda x: ops.pool2d(x, [7, 7], pooling_type="avg"), ["n", 4, side, side]))
    assert op_names(program).count("pd.sum") == passes
