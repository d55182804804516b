"""Pooling in one pass, and its gradients."""

import numpy as np
import pytest
from native_support import assert_all_as_interpreted, check_gradient, natively, stages
from support import lowered, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

IMAGES = ["n", 3, "h", "w"]


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_copies_no_windows(kind, eager_threads):
    def pool(x):
        return ops.pool2d(x, [3, 3], [2, 2], [1, 1], pooling_type=kind)

    check_gradient(pool, [IMAGES], [[(2, 3, 9, 40)], [(1, 3, 1, 1)], [(0, 3, 4, 4)]])
    x, g = random_arrays((2, 3, 200, 200), (2, 3, 100, 100))
    # The windows would be 2.25 times the image, beside the padded image, its gradient and the result.
    assert pdx.compile(lowered(traced(pool, IMAGES))).profile(x, g).peak_bytes < 2.5 * x.nbytes


WINDOWS = [([2, 2], [2, 2], [0, 0]), ([3, 2], [1, 3], [1, 0]), ([5, 5], [2, 1], [2, 2])]


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("window", [WINDOWS[0], *(pytest.param(each, marks=pytest.mark.slow) for each in WINDOWS[1:])])
def test_windows_of_other_shapes(kind, window, eager_threads):
    def pool(x):
        return ops.pool2d(x, *window, pooling_type=kind)

    check_gradient(pool, [IMAGES], [[(2, 3, 9, 41)], [(7, 3, 2, 2)], [(0, 3, 4, 4)]])


@pytest.mark.parametrize("specs", [IMAGES, [2, 3, 16, 8]])
def test_the_gradient_of_a_mean_whose_result_is_one_column(specs):
    check_gradient(lambda x: ops.pool2d(x, [2, 8], [2, 2], pooling_type="avg"), [specs], [[(2, 3, 16, 8)]])


def test_threads_that_share_the_rows_of_one_plane_lose_no_term(eager_threads):
    program = lowered(traced(lambda x: ops.pool2d(x, [3, 3], [1, 1]), [1, 1, "h", "w"]))
    assert_all_as_interpreted(program, [random_arrays((1, 1, 10, 3000), (1, 1, 8, 2998))] * 5, threads=8)


def first_maxima(x, rows, columns):
    """The index in its plane of each window's first maximum or NaN. A window is a pair of ranges."""
    places = np.arange(x[0, 0].size).reshape(x.shape[2:])
    found = np.zeros((*x.shape[:2], len(rows), len(columns)), int)
    for n, c, i, j in np.ndindex(found.shape):
        window = np.ix_(rows[i], columns[j])
        found[n, c, i, j] = places[window].flat[np.argmax(x[n, c][window])]
    return found


def sliding(size):
    return [range(max(start, 0), min(start + 3, size)) for start in range(-1, size - 1, 2)]


def adaptive(size):
    return [range(i * size // 4, -(-(i + 1) * size // 4)) for i in range(4)]


@pytest.mark.parametrize("ranges", [sliding, adaptive])
def test_the_first_of_tied_maxima_gets_the_gradient_and_the_rest_exact_zeros(ranges):
    def pool(x):
        if ranges is adaptive:
            return ops.pool2d(x, [4, 4], adaptive=True)
        return ops.pool2d(x, [3, 3], [2, 2], [1, 1])

    rng = np.random.default_rng(0)
    x = rng.choice([-np.inf, 0, 1, np.nan], (2, 3, 11, 22), p=[0.6, 0.2, 0.17, 0.03])
    places = first_maxima(x, ranges(11), ranges(22)).reshape(6, -1)
    g = rng.choice([1, 2, np.inf], (2, 3, len(ranges(11)), len(ranges(22))))
    dx = np.zeros((6, 11 * 22))
    np.add.at(dx, (np.arange(6)[:, None], places), g.reshape(6, -1))
    out, gradient = natively(pdx.compile(lowered(traced(pool, IMAGES))), x, g)
    np.testing.assert_array_equal(out.reshape(6, -1), np.take_along_axis(x.reshape(6, -1), places, 1))
    np.testing.assert_array_equal(gradient.reshape(6, -1), dx)


ONE_PASS = {
    "padded pooling": lambda x: ops.pool2d(x, [3, 3], [2, 2], [1, 1]),
    "adaptive pooling": lambda x: ops.pool2d(x, [3, 3], adaptive=True),
    "resizing": lambda x: ops.bilinear_interp(x, out_h=30, out_w=30),
    "nearest": lambda x: ops.nearest_interp(x, out_h=30, out_w=30),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_nothing_but_the_result_is_whole_in_memory(name):
    program = traced(ONE_PASS[name], ["n", 32, "h", "w"])
    assert "chain" in stages(program)
    (x,) = random_arrays((4, 32, 64, 64))
    fast = pdx.compile(program, threads=1)
    assert fast.profile(x).peak_bytes < fast(x).nbytes + x.nbytes / 8


def test_a_trip_takes_several_small_images():
    program = lowered(traced(ONE_PASS["padded pooling"], IMAGES))
    calls = [random_arrays((count, 3, 6, 6), (count, 3, 3, 3)) for count in (120, 127)]
    assert_all_as_interpreted(program, calls, threads=2)
