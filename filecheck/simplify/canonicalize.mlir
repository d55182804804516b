// RUN: xdsl-opt %s --split-input-file -p canonicalize | filecheck %s

// Constants fold.
func.func @main() -> tensor<2xf32> {
  %a = pd.assign_value shape = [2], dtype = f32, values = [1.0, 4.0] : tensor<2xf32>
  %b = pd.sqrt %a : tensor<2xf32>
  %c = pd.add %a, %b : tensor<2xf32>
  func.return %c : tensor<2xf32>
}
// CHECK:      @main
// CHECK-NEXT: values = [2.0, 6.0]
// CHECK-NEXT: func.return

// -----
// So does arithmetic on shapes.
func.func @main(%x: tensor<?x6xf32>) -> tensor<?x?xf32> {
  %shape = pd.shape %x : tensor<2xi64>
  %factors = pd.assign_value shape = [2], dtype = i64, values = [2, 1] : tensor<2xi64>
  %divisors = pd.assign_value shape = [2], dtype = i64, values = [1, 2] : tensor<2xi64>
  %more = pd.multiply %shape, %factors : tensor<2xi64>
  %new = pd.floor_divide %more, %divisors : tensor<2xi64>
  %out = pd.reshape %x, shape = %new : tensor<?x?xf32>
  func.return %out : tensor<?x?xf32>
}
// CHECK:      @main
// CHECK-NEXT: pd.reshape %x, shape = [-1, 3] : tensor<?x3xf32>
// CHECK-NEXT: func.return

// -----
// Chains of movements collapse.
func.func @main(%x: tensor<2x3x4xf32>) -> (tensor<2x3x4xf32>, tensor<4x6xf32>, tensor<7x5x2x3x4xf32>) {
  %t = pd.transpose %x, perm = [1, 2, 0] : tensor<3x4x2xf32>
  %back = pd.transpose %t, perm = [2, 0, 1] : tensor<2x3x4xf32>
  %flat = pd.reshape %x, shape = [24] : tensor<24xf32>
  %rows = pd.reshape %flat, shape = [4, 6] : tensor<4x6xf32>
  %five = pd.expand %x, shape = [5, 2, 3, 4] : tensor<5x2x3x4xf32>
  %more = pd.expand %five, shape = [7, 5, 2, 3, 4] : tensor<7x5x2x3x4xf32>
  func.return %back, %rows, %more : tensor<2x3x4xf32>, tensor<4x6xf32>, tensor<7x5x2x3x4xf32>
}
// CHECK:      @main
// CHECK-NEXT: %rows = pd.reshape %x, shape = [4, 6]
// CHECK-NEXT: %more = pd.expand %x, shape = [7, 5, 2, 3, 4]
// CHECK-NEXT: func.return %x, %rows, %more

// -----
// A transpose goes into the product, and a scalar is not expanded.
func.func @main(%x: tensor<?x3xf32>, %w: tensor<4x3xf32>) -> tensor<?x4xf32> {
  %t = pd.transpose %w, perm = [1, 0] : tensor<3x4xf32>
  %p = pd.matmul %x, %t : tensor<?x4xf32>
  %shape = pd.shape %p : tensor<2xi64>
  %twos = pd.full shape = %shape, value = 2.0 : tensor<?x4xf32>
  %out = pd.multiply %twos, %p : tensor<?x4xf32>
  func.return %out : tensor<?x4xf32>
}
// CHECK:      @main
// CHECK-NEXT: %p = pd.matmul %x, %w, transpose_y = true
// CHECK-NEXT: %[[TWO:.*]] = pd.full shape = [], value = 2.0
// CHECK-NEXT: %out = pd.multiply %p, %[[TWO]]
// CHECK-NEXT: func.return

// -----
// These would change a result at NaN or at an infinity, so they stay.
func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, tensor<?xf32>, tensor<?xf32>) {
  %zero = pd.full shape = [], value = 0.0 : tensor<f32>
  %a = pd.multiply %x, %zero : tensor<?xf32>
  %b = pd.subtract %x, %x : tensor<?xf32>
  %c = pd.divide %x, %x : tensor<?xf32>
  func.return %a, %b, %c : tensor<?xf32>, tensor<?xf32>, tensor<?xf32>
}
// CHECK:      %a = pd.multiply %x, %zero
// CHECK-NEXT: %b = pd.subtract %x, %x
// CHECK-NEXT: %c = pd.divide %x, %x

// -----
// A proof removes the reduce_as, and what it assumes outlives the product that implied it.
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %dot = pd.matmul %x, %y : tensor<f32>
  %dot_shape = pd.shape %dot : tensor<0xi64>
  %one = pd.full shape = %dot_shape, value = 1.0 : tensor<f32>
  %same = pd.multiply %x, %one : tensor<?xf32>
  %shape = pd.shape %y : tensor<1xi64>
  %out = pd.reduce_as %same, target = %shape : tensor<?xf32>
  func.return %out : tensor<?xf32>
}
// CHECK:      pd.requires = ["x.0 == y.0: pd.matmul"]
// CHECK-NEXT: func.return %x
