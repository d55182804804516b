// RUN: xdsl-opt %s --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck %s

func.func @main(%x: tensor<2x3xf32>, %y: tensor<4xf32>) {
  // CHECK: pd.add(x=float32[2, 3], y=float32[4]): sizes 3 and 4 do not broadcast
  // CHECK-NOT: builtin.module
  %0 = pd.add %x, %y : tensor<2x3xf32>
  func.return
}

// -----
func.func @main(%x: tensor<3xf32>, %y: tensor<3xf64>) {
  // CHECK: pd.multiply(x=float32[3], y=float64[3]): the dtypes float32 and float64 differ
  %0 = pd.multiply %x, %y : tensor<3xf32>
  func.return
}

// -----
func.func @main(%x: tensor<?x3xf32>, %y: tensor<4x5xf32>) {
  // CHECK: pd.matmul({{.*}}): sizes 3 and 4 must be equal
  %0 = pd.matmul %x, %y : tensor<?x5xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: the result is float32[2, 3], but is declared as float32[3, 2]
  %0 = pd.pow %x, y = 2.5 : tensor<3x2xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>, %i: tensor<2x1xf32>) {
  // CHECK: indices: integers are needed, not float32
  %0 = pd.take_along_axis %x, %i, axis = 1 : tensor<2x1xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>, %i: tensor<2x1xi32>) {
  // CHECK: axis 2 is out of range for rank 2
  %0 = pd.take_along_axis %x, %i, axis = 2 : tensor<2x1xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>, %g: tensor<2x4xf32>) {
  // CHECK: pd.multiply_grad({{.*}}): sizes 4 and 3 must be equal
  %0, %1 = pd.multiply_grad %x, %x, %g : tensor<2x3xf32>, tensor<2x3xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>, %i: tensor<2x3xi32>) {
  // CHECK: reduce: 'median' is not one of 'assign', 'add'
  %0 = pd.put_along_axis %x, %i, %x, axis = 0, reduce = "median" : tensor<2x3xf32>
  func.return
}

// -----
func.func @main(%x: tensor<2x3xf32>) {
  // CHECK: pd.sum has no parameter 'axes'
  %0 = pd.sum %x, axes = [0] : tensor<3xf32>
  func.return
}
