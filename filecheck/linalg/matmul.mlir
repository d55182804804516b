// RUN: xdsl-opt %s -p convert-pd-to-linalg | filecheck %s

// A product with a weight that the batch shares is one named matmul, with the batch as more rows.
func.func @main(%x: tensor<?x?x4xf32>, %w: tensor<8x4xf32> {pd.name = "linear.w", pd.role = "parameter"}) -> tensor<?x?x8xf32> {
  %0 = pd.matmul %x, %w, transpose_y = true : tensor<?x?x8xf32>
  func.return %0 : tensor<?x?x8xf32>
}
// CHECK:      %w: tensor<8x4xf32> {paddle.name = "linear.w", paddle.role = "parameter"}) -> tensor<?x?x8xf32>
// CHECK:      tensor.collapse_shape %x
// CHECK:      linalg.matmul ins({{.*}} : tensor<?x4xf32>, tensor<4x8xf32>)
// CHECK-NEXT: tensor.expand_shape
