// RUN: xdsl-opt %s --split-input-file -p pd-autodiff,pd-decompose,pd-split | filecheck %s
// RUN: xdsl-opt %s --split-input-file -p 'pd-autodiff,pd-decompose,pd-split{save-all=true only=backward}' | filecheck %s --check-prefix ALL

// Only sizes cross over.
func.func @main(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %sum = pd.add %x, %y : tensor<?x?xf32>
  %shape = pd.shape %y : tensor<2xi64>
  %out = pd.reduce_as %sum, target = %shape : tensor<?x?xf32>
  func.return %out : tensor<?x?xf32>
}
// CHECK: @forward({{.*}}) -> (tensor<?x?xf32>, tensor<2xi64> {pd.saved = true})
// CHECK: @backward(%sizes: tensor<2xi64> {pd.name = "sizes", pd.elements = ["x.0", "x.1"]}, %out0_grad

// -----
// The input is alive anyway, so the exponential is computed again.
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %e = pd.exp %x : tensor<?xf32>
  %out = pd.sin %e : tensor<?xf32>
  func.return %out : tensor<?xf32>
}
// CHECK:      func.return %out, %x :
// CHECK:      @backward
// CHECK-NEXT: pd.exp %saved0

// ALL-NOT: @forward
// ALL-NOT: pd.exp %
// ALL:     pd.cos %saved0
