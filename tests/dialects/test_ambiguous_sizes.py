"""Ops whose meaning hangs on a size or a dtype keep one meaning, as they stand and decomposed."""

import numpy as np
import pytest
from compare import assert_close
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import ops


def assert_both_forms_give(program, arrays, expected):
    for form in (program, pdx.decompose(program)):
        assert_close(form(*arrays), expected, 1e-9, 1e-9)


@pytest.mark.parametrize(("rows", "axis"), [(2, 1), (3, 0)])
def test_cross_takes_the_first_axis_that_is_3_at_run_time(rows, axis):
    x, y = random_arrays((rows, 3), (rows, 3))
    assert_both_forms_give(traced(ops.cross, [None, 3], [None, 3]), (x, y), np.cross(x, y, axis=axis))


@pytest.mark.parametrize("batch", [2, 3])
def test_solve_tells_a_shared_matrix_from_a_batch_of_vectors(batch):
    x, matrix, vectors = random_arrays((batch, 3, 3), (3, 3), (batch, 3))
    assert_both_forms_give(traced(ops.solve, [None, 3, 3], [3, 3]), (x, matrix), np.linalg.inv(x) @ matrix)
    expected = np.einsum("bij,bj->bi", np.linalg.inv(x), vectors)
    assert_both_forms_give(traced(ops.solve, [None, 3, 3], [None, 3]), (x, vectors), expected)


def test_an_offset_in_bytes_keeps_its_meaning_when_check_widens_the_elements():
    program = traced(lambda x: ops.as_strided(x, [1], [1], 8), [4], dtype="float32")
    assert program(np.arange(4, dtype="float32")) == 2
    report = pdx.check(program, budget=2)
    assert report.ok, str(report)
