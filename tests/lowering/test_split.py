import numpy as np
import pytest
from support import MLP, lowered, op_names, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import InputSpec, ops


def saved_by(forward, *inputs):
    """What a forward program with one output saves, beyond its inputs and that output."""
    out, *saved = forward(*inputs)
    return [array for array in saved if not any(array is other for other in (out, *inputs))]


def test_what_is_needed_for_its_shape_is_saved_as_a_shape():
    forward, backward = pdx.split(lowered(traced(lambda x, y: ops.reduce_as(x + y, y), [None, None], [None, None])))
    x, y = random_arrays((5, 3), (1, 3))
    _, sizes = forward(x, y)
    assert sizes.dtype == np.int64
    dx, dy = backward(sizes, np.ones((1, 3)))
    assert (dx.tolist(), dy.tolist()) == ([[1] * 3] * 5, [[5] * 3])
    with pytest.raises(pdx.Error, match="out0_grad"):
        backward(sizes, np.ones((5, 4, 3)))


def test_cheap_ops_are_computed_again_unless_all_is_to_be_saved():
    low = lowered(traced(lambda x: ops.softmax(ops.layer_norm(ops.gelu(x))[0]), [None, 64]))
    (x,) = random_arrays((10, 64))
    assert [array.shape for array in saved_by(pdx.split(low)[0], x)] == [(10, 1), (10, 1)]
    forward, backward = pdx.split(low, save_all=True)
    assert (10, 64) in [array.shape for array in saved_by(forward, x)]
    assert "pd.erf" not in op_names(backward)


def test_a_product_is_not_computed_again():
    forward, backward = pdx.split(lowered(traced(lambda x, w: ops.sin(x @ w), [None, 2], [2, 50])))
    assert [op_names(half).count("pd.matmul") for half in (forward, backward)] == [1, 2]


def test_random_values_are_drawn_once():
    forward, backward = pdx.split(lowered(traced(lambda x: ops.dropout(x, 0.5)[0] * 3, [None])))
    assert "pd.uniform" not in op_names(backward)
    out, *saved = forward(np.ones(200), seed=7)
    assert [array.itemsize for array in saved] == [1]
    np.testing.assert_array_equal(backward(*saved, np.ones(200), seed=8), out)


@pytest.mark.parametrize("start", [-2, 1])
def test_a_bound_that_is_an_input_crosses_over(start):
    program = traced(lambda x, start: ops.slice(x, 0, start, 9) ** 2, [None], InputSpec([1], "int64"))
    forward, backward = pdx.split(lowered(program))
    x = np.arange(1.0, 5.0)
    out, *saved = forward(x, np.array([start]))
    expected = np.where(np.arange(4) >= start % 4, 2 * x, 0)
    np.testing.assert_array_equal(backward(*saved, np.ones_like(out)), expected)


def test_the_forward_program_takes_no_size_from_a_cotangent():
    def function(x, y):
        picked = ops.masked_select(x, x > 0)
        return (stretched := -picked[::2] * 1.0 + ops.full_like(picked, 1.0)), stretched - y

    forward, backward = pdx.split(lowered(traced(function, [None], [None, None])))
    first, second, *saved = forward(np.array([2.0, -1.0, 5.0]), np.array([[3.0]]))
    dx, dy = backward(*saved, np.ones_like(first), np.ones_like(second))
    assert (dx.tolist(), dy.tolist()) == ([-4, 0, 0], [[-2]])


def test_the_halves_share_their_parameters_and_need_no_decomposition():
    forward, backward = pdx.split(pdx.vjp(pdx.load(MLP), "x"))
    forward.parameters["linear_1.w_0"] = np.zeros((8, 2), "float32")
    out, *saved = forward(np.ones((3, 4), "float32"))
    assert not backward(*saved, np.ones_like(out)).any()


def test_a_program_with_no_gradients_is_refused():
    with pytest.raises(pdx.Error, match="split takes the result of vjp"):
        pdx.split(pdx.load(MLP))


def test_a_saved_tensor_of_a_size_that_the_backward_program_finds_again():
    def swap(a, b, trips):
        return ops.scan(lambda pair, _: ([pair[1], pair[0] * pair[1]], None), [a, b], ops.arange(0, trips))[0]

    forward, backward = pdx.split(lowered(traced(swap, [None], [None], InputSpec([], "int64"))))
    _, _, *saved = forward(np.array([2.0]), np.array([3.0]), np.array(2))  # a * b, and a * b * b
    assert [x.tolist() for x in backward(*saved, np.ones(1), np.ones(1))] == [[3 + 9], [2 + 12]]


def test_an_early_op_whose_sizes_come_from_a_cotangent():
    gradient = pdx.parse("""
    func.func @main(%x: tensor<?xf64> {pd.dims = ["n"]}, %g: tensor<?xf64> {pd.dims = ["n"], pd.role = "cotangent"})
        -> (tensor<?xf64> {}, tensor<?xf64> {pd.gradient_of = "x"}) {
      %size = pd.shape %g : tensor<1xi64>
      %noise = pd.uniform shape = %size, dtype = f64, seed = -1 : tensor<?xf64>
      %dx = pd.multiply %g, %noise : tensor<?xf64>
      func.return %x, %dx : tensor<?xf64>, tensor<?xf64>
    }""")
    forward, backward = pdx.split(gradient)
    x = np.ones(3)
    np.testing.assert_array_equal(backward(*forward(x, seed=1)[1:], x), gradient(x, x, seed=1)[1])


@pytest.mark.parametrize("rank", [7, pytest.param(16, marks=pytest.mark.slow)])
def test_a_product_of_many_sizes_reads_back(rank):
    gradient = lowered(traced(lambda x: ops.pad(x, [1, 0] * rank, 0.0).reshape([-1, 2]) * 3, [None] * rank))
    forward, backward = (pdx.parse(str(half)) for half in pdx.split(pdx.parse(str(gradient))))
    out, *saved = forward(np.ones([1] * rank))
    assert (out.shape, out.sum()) == ((2 ** (rank - 1), 2), 3)
    assert backward(*saved, np.ones_like(out)).ravel().tolist() == [3]
