import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support import MLP, lowered, op_names, random_arrays, traced

import xdsl_paddle as pdx
from xdsl_paddle import InputSpec, ops


def test_a_saved_model_gives_the_gradients_of_its_formula():
    model = pdx.load(MLP)
    b0, w0, b1, w1 = model.parameters.values()
    x, g = random_arrays((5, 4), (5, 2), dtype="float32")
    hidden = np.tanh(x @ w0 + b0)
    dh = g @ w1.T * (1 - hidden**2)
    expected = hidden @ w1 + b1, dh @ w0.T, dh.sum(0), x.T @ dh, g.sum(0), hidden.T @ g
    assert model.trainable == ["linear_0.b_0", "linear_0.w_0", "linear_1.b_0", "linear_1.w_0"]
    for program in (pdx.vjp(model), lowered(model)):
        for got, want in zip(program(x, g), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def test_transformations_leave_their_argument_alone():
    model = pdx.load(MLP)
    text = str(model)
    lowered(model).parameters.clear()
    pdx.decompose(model)
    assert str(model) == text
    assert len(model.parameters) == 4


def test_uses_add_up_and_what_is_unused_or_detached_gets_zeros():
    program = traced(lambda x, y, z: (x * x + x + ops.share_data(y), x), [None], [None], [2])
    x, ones = np.array([2.0, 3.0]), np.ones(2)
    _, _, dx, dy, dz = lowered(program)(x, x, x, ones, 10 * ones)
    assert (dx.tolist(), dy.tolist(), dz.tolist()) == ([15, 17], [0, 0], [0, 0])


def test_gradients_of_gradients():
    program = traced(lambda x: x**4 * ops.exp(x), [])
    for _ in range(3):
        program = pdx.grad(program)
    assert program(1.0) == pytest.approx((1 + 12 + 36 + 24) * np.e)
    assert pdx.decompose(program)(1.0) == pytest.approx(73 * np.e)


def test_value_and_grad_needs_a_scalar():
    loss, dx = pdx.value_and_grad(traced(lambda x: (x * x).sum(), [None]))(np.array([1.0, 2.0]))
    assert (loss, dx.tolist()) == (5, [2, 4])
    with pytest.raises(pdx.Error, match=r"a loss must be a scalar, not float64\[x0.0\]"):
        pdx.grad(traced(ops.exp, [None]))


def test_keep_leaves_an_op_and_its_grad_op_whole():
    program = lowered(traced(lambda x: ops.softmax(ops.gelu(x)), [None, 3]), keep=["softmax"])
    assert set(op_names(program)) - pdx.PRIMITIVES == {"pd.softmax", "pd.softmax_grad"}
    with pytest.raises(pdx.Error, match=r"no op 'softmx'.*pd\.softmax"):
        pdx.decompose(program, keep=["softmx"])


@pytest.mark.parametrize("name", ["pd.scan", "scan"])
def test_a_loop_can_be_named_in_keep_but_its_grad_op_cannot(name):
    def fourth_power(x):
        carried, _ = ops.scan(lambda c, i: (c * c, i), x, ops.arange(0, 2))
        return carried

    gradient = pdx.grad(traced(fourth_power, []))
    assert pdx.decompose(gradient, keep=name)(2.0) == 32
    with pytest.raises(pdx.Error, match=r"pd\.scan_grad cannot be kept"):
        pdx.decompose(gradient, keep=f"{name}_grad")


@pytest.mark.parametrize(
    ("wrt", "message"),
    [("x9", "no input or parameter named 'x9'"), ("x1", r"x1: int64\[\?\] is not floating"), (["x0", "x0"], "twice")],
)
def test_a_wrong_wrt_is_refused(wrt, message):
    with pytest.raises(pdx.Error, match=message):
        pdx.vjp(traced(ops.gather, [None], InputSpec([None], "int64")), wrt)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones((2, 3))], "takes 2 arguments"),
        ([np.ones((2, 3), "float32"), np.ones(2)], r"x0: float64\[n, 3\] is given float32\[2, 3\]"),
        ([np.ones((2, 4)), np.ones(2)], r"is given float64\[2, 4\]"),
        ([np.ones(3), np.ones(2)], r"is given float64\[3\]"),
        ([np.ones((2, 3)), np.ones(1)], r"axis 0 of x1 \[1\] has size 1, and must be 2.*axis 0 of x0"),
    ],
)
def test_arguments_are_checked(arguments, message):
    with pytest.raises(pdx.Error, match=message):
        traced(lambda x, y: x.sum(1) + y, ["n", 3], ["n"])(*arguments)


def test_an_index_out_of_range_is_an_error():
    program = traced(lambda x, i: ops.take_along_axis(x, i, 0), [None], InputSpec([None], "int32"))
    for index in (3, -4):
        with pytest.raises(pdx.Error, match=f"pd.take_along_axis.*index {index} is out of range for an axis of size 3"):
            program(np.ones(3), np.array([index], "int32"))


def test_results_are_their_own_arrays():
    x, g = random_arrays((3,), (3,))
    results = lowered(traced(lambda x, y: x + y, [3], [3]))(x, x, g)
    for index, result in enumerate(results):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, other) for other in (x, g, *results[:index]))


def test_values_are_freed_at_their_last_use():
    def chain(x):
        for _ in range(40):
            x = ops.tanh(x)
        return x

    program, x = traced(chain, [None]), np.ones(250_000)
    tracemalloc.start()
    program(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * x.nbytes


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_constants_survive_printing_and_parsing(dtype):
    limits = ml_dtypes.finfo(dtype)
    values = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 0.1, limits.max, limits.smallest_subnormal], dtype)
    program = pdx.trace(lambda: (values, *(np.array(value) for value in values)), [])
    for text in (str(program), str(pdx.decompose(program))):
        vector, *scalars = pdx.parse(text)()
        assert vector.tobytes() == np.array(scalars).tobytes() == values.tobytes()


def test_integer_and_boolean_constants_survive():
    values = np.array([2**63 - 1, -(2**63), 2**53 + 1]), np.array([True, False])
    for got, want in zip(pdx.parse(str(pdx.trace(lambda: values, [])))(), values, strict=True):
        assert got.tobytes() == want.tobytes()


def test_operators_and_subscripts_follow_numpy():
    def function(x, y):
        return (2 - x) / y**x @ y.T, -x[::-1, 1], abs(x)[..., None, 1:] % 0.3, (x > 1) & (y != x), 2**x // 0.7

    arrays = random_arrays((2, 3), (2, 3))
    for got, want in zip(traced(function, [None, 3], [None, 3])(*arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(got, want, strict=True)


def test_a_bound_of_a_subscript_may_be_a_tensor():
    program = traced(lambda x, start: x[:, start:], [None, None], InputSpec([], "int64"))
    assert program(np.array([[1.0, 2.0, 3.0]]), 1).tolist() == [[2, 3]]


def test_misuse_of_traced_tensors_is_explained():
    with pytest.raises(pdx.Error, match="no truth value"):
        traced(lambda x: x if x.sum() > 0 else -x, [None])
    with pytest.raises(pdx.Error, match=r"call them in a function that pdx\.trace runs"):
        ops.exp(np.ones(3))
    with pytest.raises(pdx.Error, match=r"pd.add\(x=float64\[3\], y=float64\[4\]\): sizes 3 and 4 do not broadcast"):
        traced(ops.add, [3], [4])


@pytest.mark.parametrize(
    ("function", "dtype", "number"),
    [(lambda x: x * [0.5, 1.5], "int64", 0.5), (lambda x: x == 2, "bool", 2), (lambda x: x < [1, -1], "bool", -1)],
)
def test_a_number_is_not_changed_to_fit_a_tensor(function, dtype, number):
    with pytest.raises(pdx.Error, match=f"{number} is not a value of {dtype}"):
        traced(function, [2], dtype=dtype)


def test_a_size_is_not_wrapped_to_fit_a_tensor():
    program = traced(lambda x: x < x.shape[0], [None], dtype="int8")
    assert program(np.ones(127, "int8")).all()
    with pytest.raises(pdx.Error, match="at most 127"):
        program(np.ones(200, "int8"))
