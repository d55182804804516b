// RUN: xdsl-opt %s -p pd-autodiff | filecheck %s
// RUN: xdsl-opt %s -p 'pd-autodiff{wrt=y}' | filecheck %s --check-prefix ONLY-Y
// RUN: xdsl-opt %s -p 'pd-autodiff{wrt=z}' --verify-diagnostics | filecheck %s --check-prefix WRONG
// RUN: xdsl-opt %s -p 'pd-autodiff,pd-decompose{keep=multiply}' | filecheck %s --check-prefix KEEP

func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>, %frozen: tensor<3xf32>) -> tensor<3xf32> {
  %p = pd.multiply %x, %y : tensor<3xf32>
  %q = pd.subtract %p, %x : tensor<3xf32>
  %detached = pd.share_data %frozen : tensor<3xf32>
  %out = pd.add %q, %detached : tensor<3xf32>
  func.return %out : tensor<3xf32>
}

// CHECK:      %out0_grad: tensor<3xf32> {pd.name = "out0_grad", pd.role = "cotangent"}
// CHECK:      %[[DQ:.*]] = pd.add_grad x = [3], y = [3], g = %out0_grad, wrt = ["x"]
// CHECK-NEXT: %[[DP:.*]], %[[DX1:.*]] = pd.subtract_grad x = [3], y = [3], g = %[[DQ]]
// CHECK-NEXT: %[[DX2:.*]], %[[DY:.*]] = pd.multiply_grad %x, %y, %[[DP]]
// CHECK-NEXT: %[[DX:.*]] = pd.add %[[DX1]], %[[DX2]]
// CHECK-NEXT: %[[ZERO:.*]] = pd.full shape = [3], value = 0.0
// CHECK-NEXT: func.return %out, %[[DX]], %[[DY]], %[[ZERO]]

// ONLY-Y:      %[[DY:.*]] = pd.multiply_grad %x, %y, %{{.*}}, wrt = ["y"]
// ONLY-Y-NEXT: func.return %out, %[[DY]] :

// WRONG: wrt: there is no input or parameter named 'z'; the choices are x, y, frozen

// KEEP-NOT: pd.add_grad
// KEEP-NOT: pd.subtract_grad
// KEEP:     pd.multiply_grad
