"""The one way in which tests compare arrays."""

import numpy as np


def listed(results):
    """One result, or nested sequences of them, as a flat list."""
    if isinstance(results, tuple | list):
        return [leaf for result in results for leaf in listed(result)]
    return [results]


def assert_close(actual, expected, rtol=0.0, atol=0.0, *, least_scale=None, same_dtype=True, what=""):
    """Each is an array, or a sequence of arrays. Shapes must be equal, and so must all but floats. NaN equals NaN.

    A tolerance is a number, or a mapping from the name of the actual dtype. With `least_scale`, `atol` is relative to
    the largest finite element expected, or to `least_scale` if that is larger.
    """
    actual, expected = listed(actual), listed(expected)
    assert len(actual) == len(expected), f"{what}: {len(actual)} results in place of {len(expected)}"
    for place, (got, wanted) in enumerate(zip(map(np.asarray, actual), map(np.asarray, expected), strict=True)):
        where = f"{what} result {place}"
        assert got.shape == wanted.shape, f"{where}: the shape is {got.shape}, not {wanted.shape}"
        assert not same_dtype or got.dtype == wanted.dtype, f"{where}: the dtype is {got.dtype}, not {wanted.dtype}"
        if got.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted, err_msg=where)
            continue
        relative, absolute = (each[got.dtype.name] if isinstance(each, dict) else each for each in (rtol, atol))
        wide = complex if got.dtype.kind == "c" else float
        got, wanted = got.astype(wide), wanted.astype(wide)
        if least_scale is not None:
            absolute *= np.max(np.abs(wanted), initial=least_scale, where=np.isfinite(wanted))
        np.testing.assert_allclose(got, wanted, relative, absolute, err_msg=where)
