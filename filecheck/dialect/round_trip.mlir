// RUN: xdsl-opt %s | xdsl-opt | filecheck %s
// RUN: xdsl-opt %s --print-op-generic | xdsl-opt | filecheck %s

func.func @main(%x: tensor<?x4xf32> {pd.dims = ["batch", 4]}, %w: tensor<8x4xf32>, %i: tensor<?x1xi64>) {
  // CHECK: @main(%x: tensor<?x4xf32> {pd.dims = ["batch", 4 : i64]},
  %p = pd.matmul %x, %w, transpose_y = true : tensor<?x8xf32>
  // CHECK-NEXT: %p = pd.matmul %x, %w, transpose_y = true : tensor<?x8xf32>
  %s = pd.shape %x : tensor<2xi64>
  // CHECK-NEXT: %s = pd.shape %x : tensor<2xi64>
  %c = pd.concat [%x, %p], axis = 1 : tensor<?x12xf32>
  // CHECK-NEXT: %c = pd.concat [%x, %p], axis = 1 : tensor<?x12xf32>
  %fixed = pd.reduce_as %x, target = [1, 4] : tensor<1x4xf32>
  // CHECK-NEXT: %fixed = pd.reduce_as %x, target = [1, 4] : tensor<1x4xf32>
  %e = pd.expand %fixed, shape = %s : tensor<?x4xf32>
  // CHECK-NEXT: %e = pd.expand %fixed, shape = %s : tensor<?x4xf32>
  %t = pd.take_along_axis %x, %i, axis = -1 : tensor<?x1xf32>
  // CHECK-NEXT: %t = pd.take_along_axis %x, %i, axis = -1 : tensor<?x1xf32>
  %u = pd.put_along_axis %x, %i, %t, axis = 1, reduce = "add" : tensor<?x4xf32>
  // CHECK-NEXT: %u = pd.put_along_axis %x, %i, %t, axis = 1, reduce = "add" : tensor<?x4xf32>
  %dx, %dw = pd.matmul_grad %x, %w, %p, transpose_y = true : tensor<?x4xf32>, tensor<8x4xf32>
  // CHECK-NEXT: %dx, %dw = pd.matmul_grad %x, %w, %p, transpose_y = true : tensor<?x4xf32>, tensor<8x4xf32>
  %dy = pd.add_grad x = %s, y = [4], g = %x, wrt = ["y"] : tensor<4xf32>
  // CHECK-NEXT: %dy = pd.add_grad x = %s, y = [4], g = %x, wrt = ["y"] : tensor<4xf32>
  %n, %mean, %var = pd.layer_norm %x, bias = %dy : tensor<?x4xf32>, tensor<?xf32>, tensor<?xf32>
  // CHECK-NEXT: %n, %mean, %var = pd.layer_norm %x, bias = %dy : tensor<?x4xf32>, tensor<?xf32>, tensor<?xf32>
  %k = pd.assign_value shape = [6], dtype = f32, values = [-inf, nan, 0.0, -0.0, 123456792.0, 1.0e-45] : tensor<6xf32>
  // CHECK-NEXT: values = [-inf, nan, 0.0, -0.0, 123456792.0, 1.0e-45] : tensor<6xf32>
  %big = pd.full shape = [], value = 9007199254740993, dtype = i64 : tensor<i64>
  // CHECK-NEXT: %big = pd.full shape = [], value = 9007199254740993, dtype = i64 : tensor<i64>
  func.return
}
