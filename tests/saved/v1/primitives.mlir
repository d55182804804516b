builtin.module attributes {pd.version = 1 : i64} {
  func.func @main(%x: tensor<?x3xf32> {pd.name = "x", pd.dims = ["batch", 3 : i64]}, %__: tensor<?x2xf32> {pd.name = "\E5\81\8F\E7\A7\BB"}, %out0_grad: tensor<?x2xf32> {pd.name = "out0_grad", pd.dims = ["bcast(batch, \E5\81\8F\E7\A7\BB.0)", 2 : i64], pd.role = "cotangent"}, %shift: tensor<2xf32> {pd.name = "shift", pd.role = "buffer"}, %w: tensor<3x2xf32> {pd.name = "w", pd.role = "parameter"}) -> (tensor<?x2xf32>, tensor<2xf32> {pd.updates = "shift"}, tensor<?x3xf32> {pd.gradient_of = "x"}, tensor<?x2xf32> {pd.gradient_of = "\E5\81\8F\E7\A7\BB"}, tensor<3x2xf32> {pd.gradient_of = "w"}) attributes {pd.requires = ["batch ~ \E5\81\8F\E7\A7\BB.0: pd.add"]} {
    %0 = pd.shape %__ : tensor<2xi64>
    %1 = pd.matmul %x, %w : tensor<?x2xf32>
    %2 = pd.shape %1 : tensor<2xi64>
    %3 = pd.add %1, %__ : tensor<?x2xf32>
    %4 = pd.add %3, %shift : tensor<?x2xf32>
    %5 = pd.max %4, axis = [1], keepdim = true : tensor<?x1xf32>
    %6 = pd.subtract %4, %5 : tensor<?x2xf32>
    %7 = pd.exp %6 : tensor<?x2xf32>
    %8 = pd.sum %7, axis = [1], keepdim = true : tensor<?x1xf32>
    %9 = pd.divide %7, %8 : tensor<?x2xf32>
    %10 = pd.full shape = [], value = 0.5 : tensor<f32>
    %11 = pd.multiply %shift, %10 : tensor<2xf32>
    %12 = pd.multiply %out0_grad, %9 : tensor<?x2xf32>
    %13 = pd.sum %12, axis = [1], keepdim = true : tensor<?x1xf32>
    %14 = pd.subtract %out0_grad, %13 : tensor<?x2xf32>
    %15 = pd.multiply %9, %14 : tensor<?x2xf32>
    %16 = pd.reduce_as %15, target = %2 : tensor<?x2xf32>
    %17 = pd.reduce_as %15, target = %0 : tensor<?x2xf32>
    %18 = pd.matmul %16, %w, transpose_y = true : tensor<?x3xf32>
    %19 = pd.matmul %x, %16, transpose_x = true : tensor<3x2xf32>
    func.return %9, %11, %18, %17, %19 : tensor<?x2xf32>, tensor<2xf32>, tensor<?x3xf32>, tensor<?x2xf32>, tensor<3x2xf32>
  }
}
