// RUN: xdsl-opt %s -p 'pd-autodiff,pd-decompose{assume-no-broadcast=true}' | filecheck %s

func.func @main(%x: tensor<?x3xf32>, %y: tensor<?x?xf32>) -> tensor<?x3xf32> {
  %out = pd.add %x, %y : tensor<?x3xf32>
  func.return %out : tensor<?x3xf32>
}

// CHECK:      pd.requires = ["x.0 == y.0: assume-no-broadcast", "3 == y.1: assume-no-broadcast"]
// CHECK-NEXT: %out = pd.add %x, %y
// CHECK-NEXT: func.return %out, %out0_grad, %out0_grad
