// RUN: xdsl-opt %s -p cse,dce | filecheck %s
// RUN: xdsl-opt %s -p canonicalize | filecheck %s

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %a = pd.exp %x : tensor<?xf32>
  %b = pd.exp %x : tensor<?xf32>
  %dead = pd.log %a : tensor<?xf32>
  %also_dead = pd.tanh %dead : tensor<?xf32>
  %sum = pd.add %a, %b : tensor<?xf32>
  func.return %sum : tensor<?xf32>
}

// CHECK:      @main
// CHECK-NEXT: %a = pd.exp %x
// CHECK-NEXT: %sum = pd.add %a, %a
// CHECK-NEXT: func.return %sum
