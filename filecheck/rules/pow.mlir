// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose | filecheck %s

func.func @main(%x: tensor<30x200x40xf32>, %y: tensor<1x200x1xf32>) -> tensor<30x200x40xf32> {
  %out = pd.elementwise_pow %x, %y : tensor<30x200x40xf32>
  func.return %out : tensor<30x200x40xf32>
}
// CHECK-NOT:  pd.shape
// CHECK:      %[[BASE:.*]] = pd.where %{{[0-9]+}}, %{{[0-9]+}}, %x :
// CHECK-NEXT: %[[LOG:.*]] = pd.log %[[BASE]]
// CHECK-NEXT: pd.multiply %out, %[[LOG]]
// CHECK-NOT:  pd.reduce_as
// CHECK:      pd.sum %{{.*}}, axis = [0, 2], keepdim = true
// CHECK-NEXT: func.return

// -----
func.func @main(%x: tensor<?x?x40xf32>, %y: tensor<?x?x1xf32>) -> tensor<?x?x40xf32> {
  %out = pd.elementwise_pow %x, %y : tensor<?x?x40xf32>
  func.return %out : tensor<?x?x40xf32>
}
// CHECK:      pd.reduce_as {{.*}} : tensor<?x?x40xf32>
// CHECK-NEXT: pd.reduce_as {{.*}} : tensor<?x?x1xf32>
// CHECK-NEXT: func.return

// -----
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %out = pd.pow %x, y = 3.5 : tensor<?xf32>
  func.return %out : tensor<?xf32>
}
// CHECK:      %[[LESS:.*]] = pd.full shape = [], value = 2.5
// CHECK-NEXT: pd.elementwise_pow %x, %[[LESS]]
// CHECK-NEXT: pd.multiply
// CHECK-NEXT: pd.multiply %out0_grad
// CHECK-NEXT: func.return

// -----
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %out = pd.pow %x, y = 0.0 : tensor<4xf32>
  func.return %out : tensor<4xf32>
}
// CHECK:      %[[ZERO:.*]] = pd.full shape = [4], value = 0.0
// CHECK-NEXT: func.return %out, %[[ZERO]]
