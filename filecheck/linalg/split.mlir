// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose,pd-split,convert-pd-to-linalg | filecheck %s

func.func @main(%x: tensor<?xf32>) -> tensor<f32> {
  %0 = pd.sum %x : tensor<f32>
  func.return %0 : tensor<f32>
}
// CHECK: @forward({{.*}}) -> (tensor<f32>, tensor<1xi64> {paddle.saved = true})
// CHECK: @backward(%sizes: tensor<1xi64> {paddle.name = "sizes", paddle.elements = ["x.0"]}
// CHECK: tensor.extract %sizes
// CHECK-NOT: pd.
