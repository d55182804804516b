"""Dynamic sizes and random numbers in a user's own code."""

import numpy as np
import pytest
from support import random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import Tensor, ops


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.shape[0] ** 0.5,
        lambda x: x * (1 / x.shape[0]),
        lambda x: x * (2.5 - x.shape[0] / x.shape[1]) + x.size,
        lambda x: x.reshape(-1, 3) + x.transpose(1, 0).T,
        lambda x: x[: x.shape[0] // 2] * len(x.T),
        lambda x: x * 2 if x.shape[0] >= 0 and x.shape[0] != -1 and x.shape == (x * x).shape else x,
    ],
)
def test_sizes_act_as_python_numbers(function, dtype):
    program = traced(function, [None, 3], dtype=dtype)
    for rows in (1, 5):
        (x,) = random_arrays((rows, 3), dtype=dtype)
        np.testing.assert_allclose(program(x), function(x), 4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x if x.shape[0] == 1 else y,
        lambda x, y: x if x.shape[0] != y.shape[0] else y,
        lambda x, y: x if x.shape == y.shape else y,
        lambda x, y: x if x.shape[0] in (1, 2) else y,
        lambda x, y: x if x.size > 4 else y,
        lambda x, y: x[: min(x.shape[0], 2)],
        lambda x, y: [x[row] for row in range(x.shape[0])],
        lambda x, y: x / len(x),
        lambda x, y: x * float(x.shape[0]),
        lambda x, y: x[True],
        np.dot,
        np.kron,
        lambda x, y: np.concatenate([x, y]),
    ],
)
def test_what_python_cannot_know_is_refused(function):
    with pytest.raises(pdx.Error):
        traced(function, [None], [None])


def test_ops_and_rules_cannot_branch_on_a_size_either():
    @pdx.op
    def pick(x: Tensor) -> Tensor:
        return x * 2 if x.shape[0] == 1 else x * 3

    @pdx.rule(ops.sum.grad)
    def sum_grad(x, g):
        return g if x[0] == 1 else NotImplemented

    with pytest.raises(pdx.Error, match="no truth value"):
        traced(pick, [None])
    with pytest.raises(pdx.Error, match="no truth value"):
        pdx.decompose(pdx.vjp(traced(ops.sum, [None])), rules=[sum_grad])


def test_a_comparison_of_sizes_is_a_tensor():
    program = traced(lambda x: ops.where(x.shape[0] == 1, x * 2, x * 3), [None])
    assert [program(np.ones(rows))[0] for rows in (1, 2)] == [2, 3]


def test_each_draw_in_a_users_op_has_its_own_stream():
    @pdx.op
    def drop(x: Tensor) -> Tensor:
        return ops.dropout(x, 0.5)[0]

    @pdx.op
    def drop_twice(x: Tensor) -> Tensor:
        return drop(drop(x))

    program = pdx.vjp(traced(lambda x: (drop(x), drop(x), drop_twice(x)), [None]))
    ones = np.ones(4000)
    zeros = np.zeros(4000)
    first, second, both, gradient = results = program(ones, zeros, zeros, ones, seed=3)
    assert 0.45 < np.mean(first == second) < 0.55
    assert 0.2 < np.mean(both != 0) < 0.3
    np.testing.assert_array_equal(gradient, both)
    for same in (pdx.decompose(program), pdx.parse(str(program), ops=[drop, drop_twice])):
        np.testing.assert_array_equal(same(ones, zeros, zeros, ones, seed=3), results)
