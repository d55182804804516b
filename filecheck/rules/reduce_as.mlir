// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose | filecheck %s

func.func @main(%x: tensor<30x200x40xf32>) -> tensor<200x40xf32> {
  %out = pd.reduce_as %x, target = [200, 40] : tensor<200x40xf32>
  func.return %out : tensor<200x40xf32>
}
// CHECK:      %out = pd.sum %x, axis = [0]
// CHECK-NEXT: pd.expand %out0_grad, shape = [30, 200, 40]

// -----
// Only shapes reach the backward ops, and they are taken where their tensors are defined.
func.func @main(%x: tensor<?x?xf32>, %target: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %shape = pd.shape %target : tensor<2xi64>
  %out = pd.reduce_as %x, target = %shape : tensor<?x?xf32>
  func.return %out : tensor<?x?xf32>
}
// CHECK:      %[[SX:.*]] = pd.shape %x
// CHECK-NEXT: %shape = pd.shape %target
// CHECK-NEXT: %out = pd.reduce_as %x, target = %shape
// CHECK-NEXT: %[[DX:.*]] = pd.expand %out0_grad, shape = %[[SX]]
// CHECK-NEXT: %[[ZERO:.*]] = pd.full shape = %shape, value = 0.0
// CHECK-NEXT: func.return %out, %[[DX]], %[[ZERO]]

// -----
func.func @main(%x: tensor<1x3xf32>) -> tensor<4x3xf32> {
  %out = pd.expand %x, shape = [4, -1] : tensor<4x3xf32>
  func.return %out : tensor<4x3xf32>
}
// CHECK: pd.sum %out0_grad, axis = [0], keepdim = true

// -----
func.func @main(%x: tensor<?x3xf32>) -> tensor<4x3xf32> {
  %out = pd.expand %x, shape = [4, 3] : tensor<4x3xf32>
  func.return %out : tensor<4x3xf32>
}
// CHECK: pd.reduce_as %out0_grad, target = %{{.*}} : tensor<?x3xf32>
