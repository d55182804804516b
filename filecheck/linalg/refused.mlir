// RUN: xdsl-opt %s --split-input-file --verify-diagnostics -p convert-pd-to-linalg | filecheck %s

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = pd.softmax %x : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
// CHECK: error: pd.softmax in @main is not a primitive; run pd-decompose first

// -----
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = math.exp %x : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}
// CHECK: error: math.exp in @main is not a pd op

// -----
%0 = pd.full shape = [2], value = 1.0 : tensor<2xf32>
// CHECK: error: pd.full must be directly in a function
