// RUN: xdsl-opt %s --split-input-file -p convert-pd-to-linalg | xdsl-opt --split-input-file | filecheck %s

// Sizes that are proven equal, or are 1, need only indexing maps.
func.func @main(%x: tensor<?x?xf32> {pd.dims = ["n", "m"]}, %y: tensor<?x1xf32> {pd.dims = ["n", 1]}) -> tensor<?x?xf32> {
  %0 = pd.add %x, %y : tensor<?x?xf32>
  func.return %0 : tensor<?x?xf32>
}
// CHECK:      indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, 0)>, affine_map<(d0, d1) -> (d0, d1)>]
// CHECK-SAME: ins(%x, %y :
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.addf

// -----
// Either size may be 1, so each operand is read at min(i, size - 1).
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = pd.add %x, %y : tensor<?xf32>
  func.return %0 : tensor<?xf32>
}
// CHECK:      paddle.requires = ["x.0 ~ y.0"]
// CHECK:      cf.assert
// CHECK:      arith.select
// CHECK:      linalg.generic
// CHECK:      %[[I:.*]] = arith.minsi
// CHECK-NEXT: tensor.extract %x[%[[I]]]
// CHECK:      %[[J:.*]] = arith.minsi
// CHECK-NEXT: tensor.extract %y[%[[J]]]

// -----
// The axis becomes [n, 1] or [1, n] at run time, and the second one is summed.
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %shape = pd.shape %y : tensor<1xi64>
  %0 = pd.reduce_as %x, target = %shape : tensor<?xf32>
  func.return %0 : tensor<?xf32>
}
// CHECK:     func.func @main
// CHECK-NOT: tensor<1xi64>
// CHECK:     tensor.expand_shape %x {{.*}} into tensor<?x?xf32>
// CHECK:     scf.for
// CHECK:     arith.addf
