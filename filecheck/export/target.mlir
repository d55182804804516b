// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose -t json | filecheck %s
// RUN: xdsl-opt %s -p pd-autodiff,pd-decompose -t json -o %t.json && xdsl-opt %t.json | filecheck %s --check-prefix BACK

func.func @main(%x: tensor<?x3xf32> {pd.dims = ["batch", 3]}, %y: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %out = pd.add %x, %y : tensor<?x3xf32>
  func.return %out : tensor<?x3xf32>
}

// The sizes are checked, the sum is fetched, and each gradient is summed to the shape of its input at run time.
// CHECK: "magic":"pir"
// CHECK-SAME: "1.data"
// CHECK-SAME: "1.assert"
// CHECK-SAME: "1.add"
// CHECK-SAME: "1.sum"
// CHECK-SAME: "1.index_select"
// CHECK-SAME: "1.fetch"
// CHECK-SAME: "requires":{{.*}}"batch","~","y.0"

// BACK: func.func @main(%x: tensor<?x3xf32> {pd.name = "x", pd.dims = ["batch", 3 : i64]}
// BACK-SAME: pd.role = "cotangent"
// BACK-SAME: pd.gradient_of = "y"
// BACK-SAME: pd.requires = ["batch ~ y.0: pd.add"]
// BACK: pd.add %x, %y
