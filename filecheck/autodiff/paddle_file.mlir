// RUN: xdsl-opt %S/../../examples/mlp.json -p pd-autodiff | filecheck %s
// RUN: xdsl-opt %S/../../examples/mlp.json -p pd-autodiff,pd-decompose | filecheck %s --check-prefix LOW

// CHECK: {pd.name = "linear_0.w_0", pd.role = "parameter"}
// CHECK: pd.matmul_grad
// CHECK: pd.tanh_grad

// LOW:     pd.tanh
// LOW-NOT: pd.{{[a-z_]+}}_grad
// LOW:     func.return
