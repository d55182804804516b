// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose | filecheck %s

// Static and equal: the cotangent passes straight through.
func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %out = pd.add %x, %y : tensor<2x3xf32>
  func.return %out : tensor<2x3xf32>
}
// CHECK:      %out = pd.add %x, %y
// CHECK-NEXT: func.return %out, %out0_grad, %out0_grad

// -----
// Dynamic, and proven equal by a name.
func.func @main(%x: tensor<?x3xf32> {pd.dims = ["n", 3]}, %y: tensor<?x3xf32> {pd.dims = ["n", 3]}) -> tensor<?x3xf32> {
  %out = pd.add %x, %y : tensor<?x3xf32>
  func.return %out : tensor<?x3xf32>
}
// CHECK:      @main
// CHECK-NEXT: %out = pd.add %x, %y
// CHECK-NEXT: func.return %out, %out0_grad, %out0_grad

// -----
// Equal types prove nothing: either ? may be 1.
func.func @main(%x: tensor<?x3xf32>, %y: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %out = pd.add %x, %y : tensor<?x3xf32>
  func.return %out : tensor<?x3xf32>
}
// CHECK-DAG:  %[[SX:.*]] = pd.shape %x
// CHECK-DAG:  %[[SY:.*]] = pd.shape %y
// CHECK:      %[[DX:.*]] = pd.reduce_as %out0_grad, target = %[[SX]]
// CHECK-NEXT: %[[DY:.*]] = pd.reduce_as %out0_grad, target = %[[SY]]
// CHECK-NEXT: func.return %out, %[[DX]], %[[DY]]

// -----
// Static broadcasting is a plain sum.
func.func @main(%x: tensor<5x2x3xf32>, %y: tensor<2x1xf32>) -> tensor<5x2x3xf32> {
  %out = pd.subtract %x, %y : tensor<5x2x3xf32>
  func.return %out : tensor<5x2x3xf32>
}
// CHECK:      %[[SUM:.*]] = pd.sum %{{.*}}, axis = [0, 2], keepdim = true
// CHECK-NEXT: %[[DY:.*]] = pd.reshape %[[SUM]], shape = [2, 1]
// CHECK-NEXT: func.return %out, %out0_grad, %[[DY]]

// -----
func.func @main(%x: tensor<?x3xf32>, %y: tensor<3xf32>) -> tensor<?x3xf32> {
  %out = pd.divide %x, %y : tensor<?x3xf32>
  func.return %out : tensor<?x3xf32>
}
// CHECK:      %[[DX:.*]] = pd.divide %out0_grad, %y
// CHECK-NEXT: pd.multiply %[[DX]], %out
// CHECK:      %[[DY:.*]] = pd.sum %{{.*}}, axis = [0]
// CHECK-NEXT: func.return %out, %[[DX]], %[[DY]]

// -----
func.func @main(%x: tensor<?xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %out = pd.multiply %x, %y : tensor<3xf32>
  func.return %out : tensor<3xf32>
}
// CHECK:      %[[GY:.*]] = pd.multiply %out0_grad, %y
// CHECK-NEXT: %[[DY:.*]] = pd.multiply %out0_grad, %x
// CHECK-NEXT: %[[DX:.*]] = pd.reduce_as %[[GY]]
// CHECK-NEXT: func.return %out, %[[DX]], %[[DY]]
