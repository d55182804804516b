builtin.module attributes {pd.version = 1 : i64} {
  func.func @main(%x: tensor<?x3xf32> {pd.name = "x", pd.dims = ["batch", 3 : i64]}, %__: tensor<?x2xf32> {pd.name = "\E5\81\8F\E7\A7\BB"}, %shift: tensor<2xf32> {pd.name = "shift", pd.role = "buffer"}, %w: tensor<3x2xf32> {pd.name = "w", pd.role = "parameter"}) -> (tensor<?x2xf32>, tensor<2xf32> {pd.updates = "shift"}, tensor<?x3xf32> {pd.saved = true}, tensor<?x2xf32> {pd.saved = true}, tensor<1xi64> {pd.saved = true}) attributes {pd.requires = ["batch ~ \E5\81\8F\E7\A7\BB.0: pd.add"]} {
    %0 = pd.shape %__ : tensor<2xi64>
    %1 = pd.matmul %x, %w : tensor<?x2xf32>
    %2 = pd.add %1, %__ : tensor<?x2xf32>
    %3 = pd.add %2, %shift : tensor<?x2xf32>
    %4 = pd.max %3, axis = [1], keepdim = true : tensor<?x1xf32>
    %5 = pd.subtract %3, %4 : tensor<?x2xf32>
    %6 = pd.exp %5 : tensor<?x2xf32>
    %7 = pd.sum %6, axis = [1], keepdim = true : tensor<?x1xf32>
    %8 = pd.divide %6, %7 : tensor<?x2xf32>
    %9 = pd.full shape = [], value = 0.5 : tensor<f32>
    %10 = pd.multiply %shift, %9 : tensor<2xf32>
    %11 = pd.strided_slice %0, axes = [0], starts = [0], ends = [1], strides = [1] : tensor<1xi64>
    func.return %8, %10, %x, %8, %11 : tensor<?x2xf32>, tensor<2xf32>, tensor<?x3xf32>, tensor<?x2xf32>, tensor<1xi64>
  }
}
