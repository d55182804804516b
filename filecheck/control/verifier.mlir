// RUN: xdsl-opt %s --split-input-file --verify-diagnostics | filecheck %s

func.func @ranks(%c: tensor<i1>, %x: tensor<3xf32>) {
  %r = pd.if %c, [%x] : tensor<3xf32> if_true(%a: tensor<3xf32>) {
    pd.yield %a
  } if_false(%a: tensor<3xf32>) {
    %s = pd.sum %a : tensor<f32>
    pd.yield %s
  }
  func.return
}
// CHECK: line 4: pd.if{{.*}} the results of the two branches must agree in number, rank and dtype, but are (float32[3]) and (float32[])

// -----
func.func @arguments(%xs: tensor<?x3xf32>) {
  %r = pd.scan xs = [%xs] : tensor<?x3xf32> body(%x: tensor<3xf64>) {
    pd.yield %x
  }
  func.return
}
// CHECK: body takes (float64[3]), and is given (float32[3])

// -----
func.func @ending(%c: tensor<i1>) {
  %r = pd.while [%c] : tensor<i1> test(%a: tensor<i1>) {
    pd.yield %a
  } body(%a: tensor<i1>) {
    pd.yield %a
  }
  func.return
}
// CHECK: test must be one block that ends in pd.condition
