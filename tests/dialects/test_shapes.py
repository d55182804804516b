"""What is proven about shapes, and that all which a proof assumes is checked."""

import numpy as np
import pytest
from support import MLP, ROOT, lowered, op_names, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import InputSpec, ops
from xdsl_paddle.dialects.ir.signature import main_function
from xdsl_paddle.lowering.reports.explain import explain_reductions


def test_an_equality_is_checked_after_the_op_that_implied_it_is_gone():
    def function(x, y):
        x @ y  # dead, but it proves the two lengths equal
        return x + y

    program = lowered(traced(function, [None], [None]))
    assert op_names(program) == ["pd.add"]
    with pytest.raises(
        pdx.Error, match=r"pd.matmul needs .* is 3 \(axis 0 of x0 \[3\]\) .* is 1 \(axis 0 of x1 \[1\]\)"
    ):
        pdx.parse(str(program))(*random_arrays(3, 1, 3))


def test_a_cotangent_must_have_the_shape_of_its_primal():
    with pytest.raises(pdx.Error, match=r"axis 0 of out0_grad \[1\] has size 1, and must be 3"):
        lowered(traced(ops.add, [None], [None]))(*random_arrays(3, 1, 1))


def test_a_cotangent_is_checked_where_its_size_depends_on_data():
    program = traced(lambda x: ops.exp(ops.masked_select(x, x > 0)), [None])
    for gradient in (pdx.vjp(program), lowered(program)):
        with pytest.raises(pdx.Error, match="sizes 1 and 3 must be equal"):
            gradient(*random_arrays(3, 1))


def test_sizes_are_followed_through_integer_tensors():
    def function(x):
        batch, length, _ = ops.shape(x)
        flat = x.reshape(ops.stack([batch * length * 2, ops.shape(x)[2] // 2]))
        return (flat * flat).reshape([batch, length, 8]) + x * ops.arange(0, length, 1, x.dtype)[:, None]

    assert "pd.reduce_as" not in op_names(lowered(traced(function, [None, None, 8])))


def test_the_example_transformer_needs_no_reduce_as():
    assert "pd.reduce_as" not in op_names(lowered(pdx.load(ROOT / "examples" / "transformer.json")))


def test_assuming_no_broadcast_passes_through_and_refuses_a_run_that_broadcasts():
    program = lowered(traced(ops.add, [None, None], [None, 3]), assume_no_broadcast=True)
    assert op_names(program) == ["pd.add"]
    x, y, g = random_arrays((2, 3), (2, 3), (2, 3))
    np.testing.assert_array_equal(program(x, y, g), [x + y, g, g])
    for arguments in ((x, y[:1], g), (x[:, :1], y, g)):
        with pytest.raises(pdx.Error, match="assume-no-broadcast needs"):
            program(*arguments)


def test_an_explanation_gives_the_names_that_remove_a_reduce_as(tmp_path):
    program = traced(ops.multiply, [None, 3], InputSpec([None, 3], "float64", "y"))
    lines = explain_reductions(main_function(lowered(program).module))
    assert lines[0] == "reduce_as of [bcast(x0.0, y.0), 3] to [x0.0, 3], from pd.multiply_grad"
    assert lines[2].endswith("--dim 'x0=n,3' --dim 'y=n,3'")
    pdx.save(pdx.vjp(program), tmp_path / "p.mlir")
    assert "pd.reduce_as" not in op_names(pdx.decompose(pdx.load(tmp_path / "p.mlir", {"x0": ["n", 3], "y": ["n", 3]})))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ({"y": [1]}, "not an input"),
        ({"x": ["n", 5]}, "matmul"),
        ({"x": ["n?", 4]}, "not a dim"),
        ({"x": ["2*n", 4]}, "alone"),
    ],
)
def test_wrong_dims_are_refused(dims, message):
    with pytest.raises(pdx.Error, match=message):
        pdx.load(MLP, dims)


def test_choosing_between_sizes_is_not_a_broadcast_unless_they_broadcast():
    def function(x, y):
        a = ops.shape(x)
        b = ops.shape(y)
        return ops.full(ops.where(a == 1, b, a), 1.0)

    assert pdx.compile(traced(function, [None], [None]))(np.ones(2), np.ones(3)).shape == (2,)


def test_a_deep_chain_of_sizes_needs_no_recursion():
    def function(x):
        for _ in range(300):
            x = ops.concat([x[1:], x[:1] + 1])
        return x

    assert pdx.decompose(traced(function, [None]))(np.zeros(3)).tolist() == [100] * 3


def test_simplifying_does_not_divide_by_zero_where_there_is_no_element():
    low = pdx.decompose(traced(lambda x, y: ops.full_like(x, 7) // y, [None], [], dtype="int64"))
    assert low(np.ones(0, "int64"), 0).shape == (0,)
    assert low(np.ones(2, "int64"), 2).tolist() == [3, 3]
