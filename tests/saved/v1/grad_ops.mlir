builtin.module attributes {pd.version = 1 : i64} {
  func.func @main(%x: tensor<?x3xf32> {pd.name = "x", pd.dims = ["batch", 3 : i64]}, %__: tensor<?x2xf32> {pd.name = "\E5\81\8F\E7\A7\BB"}, %out0_grad: tensor<?x2xf32> {pd.name = "out0_grad", pd.dims = ["bcast(batch, \E5\81\8F\E7\A7\BB.0)", 2 : i64], pd.role = "cotangent"}, %shift: tensor<2xf32> {pd.name = "shift", pd.role = "buffer"}, %w: tensor<3x2xf32> {pd.name = "w", pd.role = "parameter"}) -> (tensor<?x2xf32>, tensor<2xf32> {pd.updates = "shift"}, tensor<?x3xf32> {pd.gradient_of = "x"}, tensor<?x2xf32> {pd.gradient_of = "\E5\81\8F\E7\A7\BB"}, tensor<3x2xf32> {pd.gradient_of = "w"}) attributes {pd.requires = ["batch ~ \E5\81\8F\E7\A7\BB.0: pd.add"]} {
    %0 = pd.shape %__ : tensor<2xi64>
    %1 = pd.matmul %x, %w : tensor<?x2xf32>
    %2 = pd.shape %1 : tensor<2xi64>
    %3 = pd.add %1, %__ : tensor<?x2xf32>
    %4 = pd.shape %3 : tensor<2xi64>
    %5 = pd.add %3, %shift : tensor<?x2xf32>
    %6 = pd.softmax %5, axis = 1 : tensor<?x2xf32>
    %7 = pd.scale %shift, scale = 0.5 : tensor<2xf32>
    %8 = pd.softmax_grad %6, %out0_grad, axis = 1 : tensor<?x2xf32>
    %9 = pd.add_grad x = %4, y = [2], g = %8, wrt = ["x"] : tensor<?x2xf32>
    %10, %11 = pd.add_grad x = %2, y = %0, g = %9 : tensor<?x2xf32>, tensor<?x2xf32>
    %12, %13 = pd.matmul_grad %x, %w, %10 : tensor<?x3xf32>, tensor<3x2xf32>
    func.return %6, %7, %12, %11, %13 : tensor<?x2xf32>, tensor<2xf32>, tensor<?x3xf32>, tensor<?x2xf32>, tensor<3x2xf32>
  }
}
