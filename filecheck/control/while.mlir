// RUN: xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s --check-prefix=TEXT
// RUN: xdsl-opt %s -p pd-print-shapes | filecheck %s --check-prefix=SHAPES
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix=SIMPLE
// RUN: xdsl-opt %s -p pd-autodiff | filecheck %s --check-prefix=GRAD
// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose,pd-split | filecheck %s --check-prefix=SPLIT

func.func @main(%x: tensor<?xf32> {pd.dims = ["n"]}, %limit: tensor<f32>) -> tensor<?xf32> {
  %grown, %same = pd.while [%x, %limit] : tensor<?xf32>, tensor<f32> test(%a: tensor<?xf32>, %l: tensor<f32>) {
    %sum = pd.sum %a : tensor<f32>
    %below = pd.less_than %sum, %l : tensor<i1>
    pd.condition %below
  } body(%a: tensor<?xf32>, %l: tensor<f32>) {
    %twice = pd.concat [%a, %a] : tensor<?xf32>
    pd.yield %twice, %l
  }
  func.return %grown : tensor<?xf32>
}

// TEXT:      %grown, %same = pd.while [%x, %limit] : tensor<?xf32>, tensor<f32> test(%a: tensor<?xf32>, %l: tensor<f32>) {
// TEXT:        pd.condition %below
// TEXT-NEXT: } body(

// A dim that a trip changes depends on data.
// SHAPES: {pd.shapes = ["[?{{[0-9]+}}]", "[]"]}

// A value that no trip changes is captured.
// SIMPLE: %grown = pd.while [%x], [%limit] : tensor<?xf32> test(

// GRAD: pd.while_grad [%x, %limit], g = [%{{.*}}], of = [0], wrt = [0, 1]

// The one while loop also counts its trips.
// SPLIT:     @forward
// SPLIT:     pd.while [%x, %{{.*}}], [%limit] : tensor<?xf32>, tensor<i64>
// SPLIT-NOT: pd.while
// SPLIT:     @backward
// SPLIT:     pd.scan {{.*}} reverse = true
