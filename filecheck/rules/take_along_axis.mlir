// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose | filecheck %s

func.func @main(%x: tensor<3x5xf32>, %i: tensor<3x2xi32>) -> tensor<3x2xf32> {
  %out = pd.take_along_axis %x, %i, axis = -1 : tensor<3x2xf32>
  func.return %out : tensor<3x2xf32>
}
// CHECK:      %[[ZERO:.*]] = pd.full shape = [3, 5], value = 0.0
// CHECK-NEXT: pd.put_along_axis %[[ZERO]], %i, %out0_grad, axis = 1, reduce = "add"

// -----
func.func @main(%x: tensor<?x?xf16>, %i: tensor<?x?xi64>) -> tensor<?x?xf16> {
  %out = pd.take_along_axis %x, %i, axis = 0 : tensor<?x?xf16>
  func.return %out : tensor<?x?xf16>
}
// CHECK:      %[[SHAPE:.*]] = pd.shape %x
// CHECK:      %[[ZERO:.*]] = pd.full shape = %[[SHAPE]], value = 0.0, dtype = f16
// CHECK-NEXT: pd.put_along_axis %[[ZERO]], %i, %out0_grad, axis = 0, reduce = "add" : tensor<?x?xf16>
