// RUN: xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s --check-prefix=TEXT
// RUN: xdsl-opt %s -p pd-print-shapes | filecheck %s --check-prefix=SHAPES
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix=SIMPLE
// RUN: xdsl-opt %s -p pd-autodiff | filecheck %s --check-prefix=GRAD
// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose,pd-split | filecheck %s --check-prefix=SPLIT

func.func @main(%h0: tensor<?x4xf32> {pd.dims = ["n", 4]}, %xs: tensor<?x?x4xf32> {pd.dims = ["t", "n", 4]}, %w: tensor<4x4xf32>) -> tensor<?x4xf32> {
  %last, %ys = pd.scan [%h0], [%xs], [%w] : tensor<?x4xf32>, tensor<?x?x4xf32> body(%h: tensor<?x4xf32>, %x: tensor<?x4xf32>, %v: tensor<4x4xf32>) {
    %product = pd.matmul %h, %v : tensor<?x4xf32>
    %sum = pd.add %product, %x : tensor<?x4xf32>
    %next = pd.tanh %sum : tensor<?x4xf32>
    %y = pd.sin %next : tensor<?x4xf32>
    pd.yield %next, %y
  }
  func.return %last : tensor<?x4xf32>
}

// TEXT: %last, %ys = pd.scan [%h0], [%xs], [%w] : tensor<?x4xf32>, tensor<?x?x4xf32> body(%h: tensor<?x4xf32>,

// SHAPES: {pd.shapes = ["[n, 4]", "[t, n, 4]"]}

// SIMPLE:     %last = pd.scan [%h0], [%xs], [%w] : tensor<?x4xf32> body(
// SIMPLE-NOT: pd.sin

// GRAD: pd.scan_grad [%h0], [%xs], [%w], g = [%out0_grad], of = [0], wrt = [0, 1, 2]

// One loop each way. The gradient of %w is one product, after the loop.
// SPLIT:     @forward
// SPLIT:     pd.scan [%h0], [%xs], [%w]
// SPLIT-NOT: pd.scan
// SPLIT:     @backward
// SPLIT:     pd.scan [%out0_grad], {{.*}} reverse = true
// SPLIT-NOT: pd.tanh
// SPLIT:     pd.yield
// SPLIT:     pd.matmul {{.*}} transpose_x = true : tensor<4x4xf32>
