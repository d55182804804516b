// RUN: xdsl-opt %s -p 'pd-autodiff{wrt=x},pd-decompose' | filecheck %s
// RUN: not xdsl-opt %s -p 'pd-autodiff{wrt=y}' 2>&1 | filecheck %s --check-prefix=THROUGH

func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %e = math.exp %y : tensor<3xf32>
  %out = pd.multiply %x, %e : tensor<3xf32>
  func.return %out : tensor<3xf32>
}

// CHECK:      %e = math.exp %y
// CHECK-NEXT: %out = pd.multiply %x, %e
// CHECK-NEXT: %[[DX:.*]] = pd.multiply %out0_grad, %e
// CHECK-NEXT: func.return %out, %[[DX]]

// THROUGH-NOT: Traceback
// THROUGH: error: math.exp is not a pd op, and a gradient must pass through it
