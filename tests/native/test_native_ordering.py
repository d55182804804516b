"""Sorting, the first few of a sort, scans and scatters of rows."""

import numpy as np
import pytest
from native_support import assert_all_as_interpreted, check_gradient, natively
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -1e-45, 1, 1, -1, -2.5]


def stable_order(row, descending):
    """Python's sort keeps equal elements in their order, also in reverse."""
    keys = [(x != x, 0 if x != x else x) for x in row.tolist()]
    return sorted(range(len(row)), key=keys.__getitem__, reverse=descending)


def rows_of(dtype, length, rng):
    if dtype == "int64":
        pool = np.array([-(2**63), 2**63 - 1, 2**53, 2**53 + 1, 0, -1, 1])
    elif dtype == "uint8":
        pool = np.array([0, 1, 127, 128, 255])
    else:
        pool = np.array(SPECIAL)
    rising = np.arange(length) % 251
    rows = [rng.choice(pool, length), rising, rising[::-1], rng.integers(0, 200, length)]
    return np.array([row.astype(dtype) for row in rows])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64", "uint8"])
def test_the_first_of_a_sort_with_ties_and_special_values(dtype, descending, eager_threads):
    def first(x, sizes):
        return ops.topk(x, sizes.shape[0], largest=descending)[1]

    fast = pdx.compile(traced(first, ["n", "m"], ["k"], dtype=dtype), threads=3)
    rng = np.random.default_rng(0)
    for length, counts in {0: [0], 1: [0, 1], 2: [1, 2], 13: [1, 6, 7, 13], 300: [1, 2, 17, 150, 299, 300]}.items():
        x = rows_of(dtype, length, rng)
        for count in counts:
            (indices,) = natively(fast, x, np.zeros(count, dtype))
            assert indices.tolist() == [stable_order(row, descending)[:count] for row in x]


def test_topk_keeps_only_the_indices_that_it_gives():
    (x,) = random_arrays((50, 4000), dtype="float32")
    fast = pdx.compile(traced(lambda x: ops.topk(x, 3), ["n", "m"], dtype="float32"))
    assert fast.profile(x).peak_bytes < x.nbytes / 100


@pytest.mark.parametrize("part", [np.s_[:2], np.s_[1:3], np.s_[:4:2], np.s_[:, :2], np.s_[:99]])
def test_any_slice_of_the_indices(part):
    program = traced(lambda x: ops.argsort(x, 0)[1][part], ["n", "m"])
    assert_all_as_interpreted(program, [random_arrays(shape) for shape in [(9, 5), (1, 3), (0, 2)]])


@pytest.mark.parametrize("scan", [ops.cumsum, ops.cumprod, ops.logcumsumexp])
def test_scans_along_a_row_and_across_rows(scan, eager_threads):
    shapes = [(3, 7, 1), (3, 7, 5), (2, 1, 1), (2, 0, 1), (2, 3, 0)]
    assert_all_as_interpreted(traced(lambda x: scan(x, 1), ["a", "b", "c"]), list(map(random_arrays, shapes)))


@pytest.mark.parametrize("reduce", ["assign", "add", "mul", "amax"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_a_scatter_of_whole_rows(reduce, dtype, eager_threads):
    def scatter(x, rows, values):
        return ops.put_along_axis(x, ops.expand(rows[:, :, None, None], values.shape), values, 1, reduce)

    program = traced(scatter, ["b", "n", 2, "k"], pdx.InputSpec(["b", "e"], "int64"), ["b", "e", 2, "k"], dtype=dtype)
    rng = np.random.default_rng(0)
    calls = []
    for b, n, e, k in [(3, 4, 6, 19), (1, 2, 3, 1), (2, 3, 0, 4), (2, 3, 2, 0)]:
        x, values = (rng.integers(-1, 3, shape).astype(dtype) for shape in ((b, n, 2, k), (b, e, 2, k)))
        calls.append([x, rng.integers(-n, n, (b, e)), values])
    assert_all_as_interpreted(program, calls, threads=3)


def test_a_scatter_of_parts_of_rows():
    def scatter(x, values):
        return ops.put_along_axis(x, ops.full(values.shape, 1, "int64") * ops.arange(0, 2)[:, None], values, 0)

    check_gradient(scatter, [[3, 9], [2, 4]], [[(3, 9), (2, 4)]])


def test_the_index_of_an_empty_row_is_not_read():
    def scatter(x, rows, values):
        return ops.put_along_axis(x, ops.expand(rows[:, None], values.shape), values, 0)

    fast = pdx.compile(traced(scatter, ["n", "k"], pdx.InputSpec(["e"], "int64"), ["e", "k"]))
    assert natively(fast, np.ones((5, 0)), np.array([7, 1]), np.ones((2, 0)))[0].shape == (5, 0)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "bool"])
@pytest.mark.parametrize(("before", "after"), [([], []), ([], [3]), ([2], [3]), ([5], [])])
def test_index_add_of_small_slices(before, after, dtype, eager_threads):
    specs = [*before, "n", *after], pdx.InputSpec(["e"], "int64"), [*before, "e", *after]
    program = traced(lambda x, i, v: ops.index_add(x, i, v, len(before)), *specs, dtype=dtype)
    rng = np.random.default_rng(0)
    calls = []
    for n, e in [(9, 40), (1, 1), (4, 0), (0, 0)]:
        x, v = (rng.integers(0, 3, (*before, size, *after)).astype(dtype) for size in (n, e))
        calls.append([x, rng.integers(-n, max(n, 1), e), v])
    assert_all_as_interpreted(program, calls, threads=3)
    with pytest.raises(pdx.Error, match=r"pd\.index_add"):
        pdx.compile(program)(calls[1][0], np.array([1]), calls[1][2])
