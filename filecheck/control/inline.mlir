// RUN: xdsl-opt %s -p pd-inline | filecheck %s

func.func private @step(%a: tensor<2xf32>) -> tensor<2xf32> {
  %0 = pd.tanh %a : tensor<2xf32>
  func.return %0 : tensor<2xf32>
}
func.func @iterate(%x: tensor<2xf32>, %n: index) -> tensor<2xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %r = scf.for %i = %zero to %n step %one iter_args(%a = %x) -> (tensor<2xf32>) {
    %next = func.call @step(%a) : (tensor<2xf32>) -> tensor<2xf32>
    scf.yield %next : tensor<2xf32>
  }
  func.return %r : tensor<2xf32>
}

// CHECK-NOT:  @step
// CHECK:      @iterate(%x: tensor<2xf32> {{.*}}, %n: tensor<i64>
// CHECK:      pd.scan [%x], [%{{.*}}] : tensor<2xf32>
// CHECK-NEXT:   pd.tanh
