"""Hand-written MLIR, with calls, `scf` and `arith`."""

import numpy as np
import pytest
from compare import assert_close

import xdsl_paddle as pdx

POWER = """
func.func @times(%a: tensor<?xf64>, %b: tensor<?xf64>) -> tensor<?xf64> {
  %0 = pd.multiply %a, %b : tensor<?xf64>
  func.return %0 : tensor<?xf64>
}
func.func @power(%x: tensor<?xf64>, %n: index, %negate: i1) -> tensor<?xf64> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %p = scf.for %i = %one to %n step %one iter_args(%so_far = %x) -> (tensor<?xf64>) {
    %next = func.call @times(%so_far, %x) : (tensor<?xf64>, tensor<?xf64>) -> tensor<?xf64>
    scf.yield %next : tensor<?xf64>
  }
  %r = scf.if %negate -> (tensor<?xf64>) {
    %signs = arith.constant dense<[-1.0, 1.0]> : tensor<2xf64>
    %flipped = pd.multiply %p, %signs : tensor<?xf64>
    scf.yield %flipped : tensor<?xf64>
  } else {
    scf.yield %p : tensor<?xf64>
  }
  func.return %r : tensor<?xf64>
}"""
HALVING = """
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %half = arith.constant dense<0.5> : tensor<f32>
  %limit = arith.constant 1.0 : f32
  %r = scf.while (%a = %x) : (tensor<f32>) -> tensor<f32> {
    %value = tensor.extract %a[] : tensor<f32>
    %large = arith.cmpf ogt, %value, %limit : f32
    scf.condition(%large) %a : tensor<f32>
  } do {
  ^bb0(%b: tensor<f32>):
    %next = pd.multiply %b, %half : tensor<f32>
    scf.yield %next : tensor<f32>
  }
  func.return %r : tensor<f32>
}"""


def test_calls_a_loop_and_a_branch():
    program = pdx.parse(POWER)
    assert program.input_names == ["x", "n", "negate"]
    gradient, x = pdx.decompose(pdx.vjp(program, "x")), np.array([2.0, 3.0])
    assert_close(gradient(x, 3, np.True_, np.ones(2)), [x**3 * [-1, 1], 3 * x**2 * [-1, 1]])
    assert_close(gradient(x[:1], 0, np.False_, np.ones(1)), [x[:1], np.ones(1)])


def test_a_while_loop():
    assert pdx.value_and_grad(pdx.parse(HALVING))(6.0) == (0.75, 0.125)


def test_recursion_is_refused():
    text = POWER.replace(
        "%0 = pd.multiply %a, %b :", "%0 = func.call @times(%a, %b) : (tensor<?xf64>, tensor<?xf64>) ->"
    )
    with pytest.raises(pdx.Error, match="@times calls itself"):
        pdx.parse(text)


def test_a_foreign_op_is_named_with_its_line():
    program = pdx.parse(HALVING.replace("pd.multiply %b, %half", "math.sqrt %b"))
    with pytest.raises(pdx.Error, match=r"line 11: math\.sqrt is not a pd op, and a gradient must pass"):
        pdx.decompose(pdx.vjp(program))
    with pytest.raises(pdx.Error, match=r"line 11: math\.sqrt is not a pd op"):
        program(4.0)


@pytest.mark.parametrize("constant", ["dense<0xFF800000> : tensor<f32>", "dense<0.5> : tensor<999999x999999xf32>"])
def test_constants_that_xdsl_would_mistake_are_refused(constant):
    with pytest.raises(pdx.Error, match="a dense constant"):
        pdx.parse(HALVING.replace("dense<0.5> : tensor<f32>", constant))


def test_arithmetic_on_one_bit_is_signed_and_wraps(tmp_path):
    (path := tmp_path / "bits.mlir").write_text("""
    func.func @main(%a: i1, %b: i1) -> (i1, i1, f32) {
      %sum = arith.addi %a, %a : i1
      %less = arith.cmpi slt, %a, %b : i1
      %number = arith.sitofp %a : i1 to f32
      func.return %sum, %less, %number : i1, i1, f32
    }""")
    assert pdx.load(path)(np.array(True), np.array(False)) == (False, True, -1)
