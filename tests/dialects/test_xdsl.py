"""The dialect as a user of xDSL meets it."""

import numpy as np
import pytest
from support import random_arrays, traced
from xdsl.interpreter import Interpreter
from xdsl.interpreters.func import FuncFunctions
from xdsl.pattern_rewriter import PatternRewriteWalker, RewritePattern, op_type_rewrite_pattern

import xdsl_paddle as pdx
from xdsl_paddle import ops
from xdsl_paddle.dialects import pd
from xdsl_paddle.dialects.core.traits import Elementwise
from xdsl_paddle.dialects.pd import ExpOp, MatmulOp, ReshapeOp, TransposeOp
from xdsl_paddle.interp import PdFunctions


class SwapProduct(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MatmulOp, rewriter):
        swapped = MatmulOp(op.y, op.x, transpose_x=True, transpose_y=True)
        rewriter.replace(op, [swapped, TransposeOp(swapped.out, [1, 0])])


def test_a_users_pattern_and_a_stock_interpreter():
    module = traced(lambda x, y: ops.softmax(x @ y), [None, 3], [3, 4]).module.clone()
    PatternRewriteWalker(SwapProduct(), apply_recursively=False).rewrite_module(module)
    module.verify()
    assert "transpose_x = true, transpose_y = true : tensor<4x?xf64>" in str(module)
    interpreter = Interpreter(module)
    interpreter.register_implementations(FuncFunctions())
    interpreter.register_implementations(PdFunctions())
    x, y = random_arrays((2, 3), (3, 4))
    (result,) = interpreter.call_op("main", (x, y))
    np.testing.assert_allclose(result, np.exp(x @ y) / np.exp(x @ y).sum(1, keepdims=True))


def test_a_class_has_the_names_and_traits_of_its_op():
    assert repr(ExpOp) == "<class 'xdsl_paddle.dialects.pd.ExpOp'>"
    assert ExpOp.has_trait(Elementwise)
    assert not MatmulOp.has_trait(Elementwise)
    (reshape,) = (op for op in traced(lambda x: x.reshape([2, 3]), [6]).module.walk() if isinstance(op, ReshapeOp))
    assert reshape.shape is None
    assert [size.value.data for size in reshape.static_shape] == [2, 3]
    with pytest.raises(pdx.Error, match="must be equal"):
        MatmulOp(reshape, reshape)


def test_the_namespace_holds_only_ops():
    assert not hasattr(pd, "np")
    assert not hasattr(pd, "narrow")


@pytest.mark.parametrize(("first", "second"), [(3, 4), ("?", "?")])
def test_errors_give_the_line(first, second):
    """The verifier finds the first, and the analysis of the whole function the second."""
    text = f"""func.func @main(%x: tensor<{first}xf32> {{pd.dims = [3]}}, %y: tensor<{second}xf32> {{pd.dims = [4]}}) {{
      %0 = pd.exp %x : tensor<?xf32>
      %1 = pd.add %x, %y : tensor<?xf32>
      func.return }}"""
    with pytest.raises(pdx.Error, match=r"line 3: pd\.add.*3 and 4"):
        pdx.parse(text)


def test_arguments_keep_their_ssa_names():
    program = pdx.parse("""func.func @main(%x1: tensor<f32>, %x2: tensor<f32>) -> tensor<f32> {
      %0 = pd.subtract %x1, %x2 : tensor<f32>
      func.return %0 : tensor<f32> }""")
    assert pdx.decompose(program).input_names == ["x1", "x2"]
    assert pdx.grad(program, "x1")(5.0, 7.0) == 1
