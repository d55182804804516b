"""Cotangents that are not given, and weights that no gradient reaches."""

import warnings

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx
from xdsl_paddle import ops

X = np.float32([0, 4])  # the slope of sqrt is infinite at 0
ONES = np.ones(2, "float32")


def side_by_side(x):
    return 3 * x, ops.sqrt(x)


def in_a_branch(x):
    return ops.cond(x.sum() > 0, lambda: side_by_side(x), lambda: (x, x))


def in_a_loop(x):
    return ops.scan(lambda h, _: (h + x, ops.sqrt(h)), x, ops.arange(0, 2))


@pytest.mark.parametrize("function", [side_by_side, in_a_branch, in_a_loop])
@pytest.mark.parametrize("prepare", [lambda program: program, pdx.decompose, pdx.compile], ids=["", "low", "native"])
def test_what_only_an_absent_cotangent_reaches_is_not_computed(function, prepare):
    gradient = prepare(pdx.vjp(pdx.trace(function, [pdx.InputSpec([None])])))
    assert_close(gradient(X, ONES, None)[2], 3 * ONES)
    assert_close(gradient(X, None, None)[2], 0 * ONES)


def test_an_absent_cotangent_in_a_trace_and_in_a_backward_half():
    gradient = pdx.vjp(pdx.trace(side_by_side, [pdx.InputSpec([None])]))
    assert_close(pdx.trace(lambda x: gradient(x, x + 1, None)[2], [pdx.InputSpec([None])])(X), 3 * (X + 1))
    forward, backward = pdx.split(pdx.decompose(gradient))
    assert_close(backward(*forward(X)[2:], ONES, None), 3 * ONES)


def test_the_unused_vectors_of_equal_eigenvalues_do_no_harm():
    gradient = pdx.vjp(pdx.trace(ops.eigh, [pdx.InputSpec([2, 2])]))
    for program in (gradient, pdx.decompose(gradient)):
        assert_close(program(np.eye(2, dtype="float32"), ONES, None)[2], np.eye(2, dtype="float32"))


TEXT = """
func.func @main(%x: tensor<2xf32>, %w: tensor<2xf32> {pd.role = "parameter"}, %b: tensor<2xf32> {pd.role = "parameter"},
                %unused: tensor<2xf32> {pd.role = "parameter"}) -> tensor<2xf32> {
  %0 = "pd.share_data"(%b) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = "pd.multiply"(%x, %w) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %2 = "pd.add"(%1, %0) : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  func.return %2 : tensor<2xf32>
}
"""


def test_a_weight_that_is_cut_off_is_named():
    program = pdx.parse(TEXT)
    with pytest.warns(UserWarning, match="the gradient of b is zero") as seen:
        pdx.vjp(program)
    assert seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        pdx.vjp(program, ["x", "w", "unused"])
