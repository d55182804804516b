// RUN: not xdsl-opt %s -p pd-decompose 2>&1 | filecheck %s

func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %0 = math.exp %x : tensor<3xf32>
  func.return %0 : tensor<3xf32>
}

// CHECK-NOT: Traceback
// CHECK: error: math.exp is not a pd op: it is not primitive and has no rule
