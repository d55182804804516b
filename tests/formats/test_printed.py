"""What `print(program)` shows in Paddle."""

import numpy as np
import pytest
from click.testing import CliRunner
from support import MLP, ROOT

import xdsl_paddle as pdx
from xdsl_paddle.api.cli import main

PRINTED = ROOT / "examples" / "mlp.pir.txt"
X = '(%0) = "pd_op.data" () {dtype:float32,name:"x",shape:[-1],stop_gradient:[false]} : () -> tensor<-1xf32>'


def full(value, dtype="float32", element="f32"):
    return f'(%1) = "pd_op.full" () {{dtype:{dtype},place:Place(cpu),shape:[],value:{value}}} : () -> tensor<{element}>'


def output(id):
    return f'() = "builtin.shadow_output" (%{id}) {{output_name:"out"}} : (tensor<f32>) -> '


def text(*lines):
    return "{\n    " + "\n    ".join(lines) + "\n}\n"


def test_it_is_the_program_of_the_json_and_finds_its_weights():
    printed, saved = pdx.load(PRINTED), pdx.load(MLP)
    assert str(printed) == str(saved)
    np.testing.assert_array_equal(printed(x := np.ones((2, 4), "float32")), saved(x))


@pytest.mark.parametrize("change", [lambda t: t.replace("\n", "\r\n"), lambda t: t.strip()[1:-1], "\n\n  {}".format])
def test_it_may_be_pasted_loosely(change):
    assert str(pdx.parse(change(PRINTED.read_text()))) == str(pdx.load(MLP))


@pytest.mark.parametrize("value", ["-inf", "nan", "-nan", "-0", "1e-05", "3", "1e+06"])
def test_numbers(value, recwarn):
    result = pdx.parse(text(full(value), output(1)))()
    np.testing.assert_equal(result.item(), np.float32(value).item())
    assert not recwarn


def test_a_name_may_hold_any_sign():
    assert pdx.parse(text(X.replace('"x"', r'"a\"b, c:}"'), output(0))).input_names == ['a"b, c:}']


def test_it_has_no_weights():
    with pytest.raises(pdx.Error, match="no value for the parameter linear_0"):
        pdx.parse(PRINTED.read_text())(np.ones((2, 4), "float32"))


def test_a_rounded_float_is_reported(tmp_path):
    (file := tmp_path / "m.txt").write_text(text(X, full("0.333333"), output(0), output(1)))
    with pytest.warns(UserWarning, match="value 0.333333 of pd_op.full may be rounded"):
        pdx.load(file)
    assert CliRunner().invoke(main, ["grad", str(file)]).stderr.startswith("warning: Paddle prints six digits")


def test_with_no_fetch_the_unused_values_are_the_outputs():
    lines = [
        '(%2) = "pd_op.multiply" (%0, %1) {} : (tensor<-1xf32>, tensor<f32>) -> tensor<-1xf32>',
        '(%3, %4) = "pd_op.multiply_grad" (%0, %1, %0) {axis:-1} : (_, _, _) -> <<NULL TYPE>>, tensor<f32>',
    ]
    with pytest.warns(UserWarning, match="the outputs are the unused values: %2, %4"):
        product, gradient = pdx.parse(text(X, full(3), *lines))(np.array([1, 2], "float32"))
    assert (product.tolist(), gradient.item()) == ([3, 6], 5)


@pytest.mark.parametrize(
    ("printed", "reason"),
    [
        (text(full("1.23457e+08", "int64", "i64"), output(1)), "six digits of the integer value"),
        (text(full("<#AttrNull>"), output(1)), "line 2: the text does not give a value"),
        (text(full("[1,2,...]"), output(1)), "line 2: the text does not give a value"),
        (text(X, output(0))[:-2], "cut short"),
        (text(X[:50], X[50:], output(0)), "line 2: .* cut short or wrapped"),
        (text(X[:-3]), "not a whole type"),
        (text(X, output(7)), "%7, which no earlier op defines"),
        (text(X, output(0)) * 2, "more text after"),
        (text(X, '(%1) = "pd_op.while" (cond=%0, inputs=%0) {', "^%arg_0 {}", "}"), "a condition must be one boolean"),
    ],
)
def test_what_is_lost_or_damaged_is_named(printed, reason):
    with pytest.raises(pdx.Error, match=reason):
        pdx.parse(printed)


@pytest.mark.peer
def test_what_the_installed_paddle_prints():
    paddle = pytest.importorskip("paddle")
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        x = paddle.static.data("x", [-1, 4])
        left, right = paddle.split(paddle.nn.functional.dropout(x, training=False), 2, 1)
        paddle._C_ops.fetch(paddle.where(left > 2, left, right * 0.5), "out", 0)
    assert pdx.parse(str(program))(np.array([[1, 3, 8, 6]], "float32")).tolist() == [[4, 3]]


@pytest.mark.parametrize(
    ("name", "x_shape", "g_shape"), [("squeeze", (2, 1, 3), (2, 3)), ("unsqueeze", (2, 3), (2, 1, 3))]
)
def test_a_cotangent_must_have_the_shape_that_the_axes_give(name, x_shape, g_shape):
    def data(id, shape):
        return f'(%{id}) = "pd_op.data" () {{name:"in{id}"}} : () -> tensor<{"-1x" * len(shape)}f64>'

    axis = '(%2) = "pd_op.full_int_array" () {dtype:int64,value:[1]} : () -> tensor<1xi64>'
    grad = f'(%3) = "pd_op.{name}_grad" (%0, %1, %2) {{}} -> tensor<{"-1x" * len(x_shape)}f64>'
    program = pdx.parse(text(data(0, x_shape), data(1, g_shape), axis, grad, output(3)))
    x, g = np.zeros(x_shape), np.arange(6.0).reshape(g_shape)
    np.testing.assert_array_equal(program(x, g), g.reshape(x_shape))
    with pytest.raises(pdx.Error, match=r"needs in1\.0 to equal in0\.0"):
        program(x, g.T)
