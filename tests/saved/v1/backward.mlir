builtin.module attributes {pd.version = 1 : i64} {
  func.func @main(%saved0: tensor<?x3xf32> {pd.name = "saved0", pd.dims = ["batch", 3 : i64]}, %saved1: tensor<?x2xf32> {pd.name = "saved1", pd.dims = ["bcast(batch, \E5\81\8F\E7\A7\BB.0)", 2 : i64]}, %sizes: tensor<1xi64> {pd.name = "sizes", pd.elements = ["\E5\81\8F\E7\A7\BB.0"]}, %out0_grad: tensor<?x2xf32> {pd.name = "out0_grad", pd.dims = ["bcast(batch, \E5\81\8F\E7\A7\BB.0)", 2 : i64], pd.role = "cotangent"}, %shift: tensor<2xf32> {pd.name = "shift", pd.role = "buffer"}, %w: tensor<3x2xf32> {pd.name = "w", pd.role = "parameter"}) -> (tensor<?x3xf32> {pd.gradient_of = "x"}, tensor<?x2xf32> {pd.gradient_of = "\E5\81\8F\E7\A7\BB"}, tensor<3x2xf32> {pd.gradient_of = "w"}) attributes {pd.requires = ["batch ~ \E5\81\8F\E7\A7\BB.0: pd.add"]} {
    %0 = pd.shape %saved0 : tensor<2xi64>
    %1 = pd.multiply %out0_grad, %saved1 : tensor<?x2xf32>
    %2 = pd.sum %1, axis = [1], keepdim = true : tensor<?x1xf32>
    %3 = pd.subtract %out0_grad, %2 : tensor<?x2xf32>
    %4 = pd.multiply %saved1, %3 : tensor<?x2xf32>
    %5 = pd.strided_slice %0, axes = [0], starts = [0], ends = [1], strides = [1] : tensor<1xi64>
    %6 = pd.assign_value shape = [1], dtype = i64, values = [2] : tensor<1xi64>
    %7 = pd.concat [%5, %6] : tensor<2xi64>
    %8 = pd.reduce_as %4, target = %7 : tensor<?x2xf32>
    %9 = pd.concat [%sizes, %6] : tensor<2xi64>
    %10 = pd.reduce_as %4, target = %9 : tensor<?x2xf32>
    %11 = pd.matmul %8, %w, transpose_y = true : tensor<?x3xf32>
    %12 = pd.matmul %saved0, %8, transpose_x = true : tensor<3x2xf32>
    func.return %11, %10, %12 : tensor<?x3xf32>, tensor<?x2xf32>, tensor<3x2xf32>
  }
}
