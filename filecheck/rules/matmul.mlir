// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose | filecheck %s

func.func @main(%x: tensor<4x2xf32>, %y: tensor<3x4xf32>) -> tensor<2x3xf32> {
  %out = pd.matmul %x, %y, transpose_x = true, transpose_y = true : tensor<2x3xf32>
  func.return %out : tensor<2x3xf32>
}
// CHECK:      %[[DX:.*]] = pd.matmul %y, %out0_grad, transpose_x = true, transpose_y = true
// CHECK-NEXT: %[[DY:.*]] = pd.matmul %out0_grad, %x, transpose_x = true, transpose_y = true
// CHECK-NEXT: func.return %out, %[[DX]], %[[DY]]

// -----
func.func @main(%x: tensor<1x5x2x4xf32>, %y: tensor<6x1x4x3xf32>) -> tensor<6x5x2x3xf32> {
  %out = pd.matmul %x, %y : tensor<6x5x2x3xf32>
  func.return %out : tensor<6x5x2x3xf32>
}
// CHECK:      pd.sum %{{.*}}, axis = [0], keepdim = true : tensor<1x5x2x4xf32>
// CHECK-NEXT: pd.sum %{{.*}}, axis = [1], keepdim = true : tensor<6x1x4x3xf32>

// -----
func.func @main(%x: tensor<?x2x4xf32>, %y: tensor<?x4x3xf32>) -> tensor<?x2x3xf32> {
  %out = pd.matmul %x, %y : tensor<?x2x3xf32>
  func.return %out : tensor<?x2x3xf32>
}
// CHECK:      pd.reduce_as {{.*}} : tensor<?x2x4xf32>
// CHECK-NEXT: pd.reduce_as {{.*}} : tensor<?x4x3xf32>

// -----
// A batch that shares one matrix joins the rows, so nothing is left to sum.
func.func @main(%x: tensor<?x?x4xf32>, %w: tensor<4x3xf32>) -> tensor<?x?x3xf32> {
  %out = pd.matmul %x, %w : tensor<?x?x3xf32>
  func.return %out : tensor<?x?x3xf32>
}
// CHECK:      %[[X:.*]] = pd.reshape %x, shape = [-1, 4]
// CHECK-NEXT: %[[G:.*]] = pd.reshape %out0_grad, shape = [-1, 3]
// CHECK-NEXT: pd.matmul %[[X]], %[[G]], transpose_x = true : tensor<4x3xf32>
// CHECK-NEXT: func.return

// -----
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<f32> {
  %out = pd.matmul %x, %y : tensor<f32>
  func.return %out : tensor<f32>
}
// CHECK:     pd.requires = ["x.0 == y.0: pd.matmul"]
// CHECK-NOT: pd.reduce_as
// CHECK:     func.return {{.*}} : tensor<f32>, tensor<?xf32>, tensor<?xf32>
