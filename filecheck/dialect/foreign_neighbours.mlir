// RUN: xdsl-opt %s -p canonicalize | filecheck %s --check-prefix=FOLDS
// RUN: xdsl-opt %s -p pd-decompose | filecheck %s --check-prefix=EVERY
// RUN: xdsl-opt %s -p control-flow-hoist | filecheck %s --check-prefix=HOIST

func.func @beside(%x: tensor<?xf32>, %n: index) -> (tensor<?xf32>, index) {
  %one = pd.full shape = [], value = 1.0 : tensor<f32>
  %same = pd.multiply %x, %one : tensor<?xf32>
  %e = math.exp %same : tensor<?xf32>
  %square = pd.square %e : tensor<?xf32>
  func.return %square, %n : tensor<?xf32>, index
}

// FOLDS-LABEL: @beside
// FOLDS-NEXT:  %e = math.exp %x
// EVERY-LABEL: @beside
// EVERY:       pd.multiply %e, %e

func.func @guarded(%ok: i1, %x: tensor<?xf32>, %i: tensor<?xi64>) -> tensor<?xf32> {
  %r = scf.if %ok -> (tensor<?xf32>) {
    %picked = pd.gather %x, %i : tensor<?xf32>
    scf.yield %picked : tensor<?xf32>
  } else {
    scf.yield %x : tensor<?xf32>
  }
  func.return %r : tensor<?xf32>
}

// EVERY-LABEL: @guarded
// EVERY:       scf.if
// EVERY-NEXT:  pd.index_select %x, %i
// HOIST-LABEL: @guarded
// HOIST-NEXT:  scf.if
// HOIST-NEXT:  pd.gather

func.func @harmless(%ok: i1, %x: tensor<?xf32>) -> tensor<?xf32> {
  %r = scf.if %ok -> (tensor<?xf32>) {
    %t = pd.tanh %x : tensor<?xf32>
    scf.yield %t : tensor<?xf32>
  } else {
    scf.yield %x : tensor<?xf32>
  }
  func.return %r : tensor<?xf32>
}

// HOIST-LABEL: @harmless
// HOIST-NEXT:  pd.tanh
// HOIST-NEXT:  scf.if
