// RUN: xdsl-opt %s -p convert-pd-to-linalg | filecheck %s

// A transposed weight that the batch shares is one contraction, with no copy.
func.func @main(%x: tensor<?x?x4xf32>, %w: tensor<8x4xf32> {pd.name = "linear.w", pd.role = "parameter"}) -> tensor<?x?x8xf32> {
  %0 = pd.matmul %x, %w, transpose_y = true : tensor<?x?x8xf32>
  func.return %0 : tensor<?x?x8xf32>
}
// CHECK:      %w: tensor<8x4xf32> {paddle.name = "linear.w", paddle.role = "parameter"}) -> tensor<?x?x8xf32>
// CHECK:      linalg.fill
// CHECK-NEXT: -> (d0, d1, d3)>, affine_map<(d0, d1, d2, d3) -> (d2, d3)>, affine_map<(d0, d1, d2, d3) -> (d0, d1, d2)>]
// CHECK-SAME: iterator_types = ["parallel", "parallel", "parallel", "reduction"]} ins(%x, %w :
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: linalg.yield
