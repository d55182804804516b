// RUN: xdsl-opt %s -p convert-pd-to-linalg | filecheck %s

builtin.module attributes {pd.version = 1 : i64} {
  func.func @main(%xs: tensor<?x2xf32> {pd.name = "xs", pd.dims = ["t", 2 : i64]}, %h: tensor<2xf32> {pd.name = "h"}) -> (tensor<2xf32>, tensor<?x2xf32>) {
    %0, %1 = pd.scan [%h], [%xs] : tensor<2xf32>, tensor<?x2xf32> body(%2: tensor<2xf32>, %3: tensor<2xf32>) {
      %4 = pd.sum %3, axis = [0] : tensor<f32>
      %5 = pd.full shape = [], value = 0.0 : tensor<f32>
      %6 = pd.less_than %5, %4 : tensor<i1>
      %7 = pd.if %6, [%2, %3] : tensor<2xf32> if_true(%8: tensor<2xf32>, %9: tensor<2xf32>) {
        %10 = pd.add %8, %9 : tensor<2xf32>
        pd.yield %10
      } if_false(%11: tensor<2xf32>, %12: tensor<2xf32>) {
        pd.yield %11
      }
      pd.yield %7, %2
    }
    func.return %0, %1 : tensor<2xf32>, tensor<?x2xf32>
  }
}

// The scan carries its counter, its state and the rows that it stacks.
// CHECK: scf.while {{.*}} : (index, tensor<2xf32>, tensor<?x2xf32>) -> (index, tensor<2xf32>, tensor<?x2xf32>)
// CHECK: tensor.extract_slice %xs
// CHECK: scf.if {{.*}} -> (tensor<2xf32>)
// CHECK: tensor.insert_slice
// CHECK-NOT: pd.
