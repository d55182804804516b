// RUN: xdsl-opt %s | xdsl-opt --print-op-generic | xdsl-opt | filecheck %s --check-prefix=TEXT
// RUN: xdsl-opt %s -p pd-print-shapes | filecheck %s --check-prefix=SHAPES
// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix=SIMPLE
// RUN: xdsl-opt %s -p pd-autodiff | filecheck %s --check-prefix=GRAD
// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose,pd-split | filecheck %s --check-prefix=SPLIT

func.func @main(%c: tensor<i1>, %x: tensor<?xf32> {pd.dims = ["n"]}) -> (tensor<?xf32>, tensor<?xf32>) {
  %true = pd.full shape = [], value = true, dtype = i1 : tensor<i1>
  %known = pd.if %true, [%x] : tensor<?xf32> if_true(%a: tensor<?xf32>) {
    %e = pd.exp %a : tensor<?xf32>
    pd.yield %e
  } if_false(%a: tensor<?xf32>) {
    pd.yield %a
  }
  %same, %either = pd.if %c, [%known] : tensor<?xf32>, tensor<?xf32> if_true(%b: tensor<?xf32>) {
    %root = pd.sqrt %b : tensor<?xf32>
    %twice = pd.concat [%b, %b] : tensor<?xf32>
    pd.yield %root, %twice
  } if_false(%b: tensor<?xf32>) {
    pd.yield %b, %b
  }
  func.return %same, %either : tensor<?xf32>, tensor<?xf32>
}

// TEXT:      %known = pd.if %true, [%x] : tensor<?xf32> if_true(%a: tensor<?xf32>) {
// TEXT:        pd.yield %e
// TEXT-NEXT: } if_false(

// The dims on which the branches agree are kept.
// SHAPES: pd.if %c, [%known] {pd.shapes = ["[n]", "[?{{[0-9]+}}]"]}

// SIMPLE:      @main
// SIMPLE-NEXT: %known = pd.exp %x
// SIMPLE-NEXT: pd.if %c, [%known]

// GRAD: pd.if_grad %c, [%known], g = [%out0_grad, %{{.*}}], of = [0, 1], wrt = [1]

// SPLIT:     @forward
// SPLIT:     pd.if %c
// SPLIT:     @backward
// SPLIT:     pd.if %saved
// SPLIT:     pd.divide
// SPLIT-NOT: _grad %
