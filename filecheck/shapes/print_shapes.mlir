// RUN: xdsl-opt %s -p pd-print-shapes | filecheck %s

func.func @main(%x: tensor<?x?x8xf32> {pd.dims = ["batch", "seq", 8]}, %y: tensor<?x8xf32>, %w: tensor<?x4xf32>) {
  // CHECK: pd.shapes = ["[batch, seq, 8]", "[y.0, 8]", "[8, 4]"]
  %sum = pd.add %x, %y : tensor<?x?x8xf32>
  // CHECK-NEXT: ["[batch, bcast(seq, y.0), 8]"]
  %rows = pd.reshape %x, shape = [-1, 8] : tensor<?x8xf32>
  // CHECK-NEXT: ["[batch*seq, 8]"]
  %product = pd.matmul %rows, %w : tensor<?x4xf32>
  // CHECK-NEXT: ["[batch*seq, 4]"]
  %twice = pd.concat [%x, %x], axis = 1 : tensor<?x?x8xf32>
  // CHECK-NEXT: ["[batch, 2*seq, 8]"]
  %odd = pd.strided_slice %x, axes = [1], starts = [0], ends = [2147483647], strides = [2] : tensor<?x?x8xf32>
  // CHECK-NEXT: ["[batch, floordiv(seq + 1, 2), 8]"]
  %shape = pd.shape %twice : tensor<3xi64>
  // CHECK-NEXT: ["[3] = [batch, 2*seq, 8]"]
  %length = pd.slice %shape, axes = [0], starts = [1], ends = [2], decrease_axis = [0] : tensor<i64>
  %places = pd.arange start = 0, end = %length : tensor<?xi64>
  // CHECK: pd.arange {{.*}} ["[2*seq]"]
  func.return
}
