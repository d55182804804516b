// RUN: xdsl-opt %s -p 'pd-autodiff{wrt=w},pd-decompose,pd-mixed-precision' | filecheck %s

func.func @main(%x: tensor<4x3xf32>, %w: tensor<3x2xf32>) -> tensor<4x2xf32> {
  %product = pd.matmul %x, %w : tensor<4x2xf32>
  %out = pd.tanh %product : tensor<4x2xf32>
  func.return %out : tensor<4x2xf32>
}

// CHECK:      %[[NARROW_X:.*]] = pd.cast %x, dtype = bf16
// CHECK-NEXT: %[[X:.*]] = pd.cast %[[NARROW_X]], dtype = f32
// CHECK-NEXT: %[[NARROW_W:.*]] = pd.cast %w, dtype = bf16
// CHECK-NEXT: %[[W:.*]] = pd.cast %[[NARROW_W]], dtype = f32
// CHECK-NEXT: %product = pd.matmul %[[X]], %[[W]] : tensor<4x2xf32>
// CHECK-NEXT: %out = pd.tanh %product

// The backward product reads the forward product's rounded `x`.
// CHECK:      %[[NARROW_G:.*]] = pd.cast %{{.*}}, dtype = bf16
// CHECK-NEXT: %[[G:.*]] = pd.cast %[[NARROW_G]], dtype = f32
// CHECK-NEXT: pd.matmul %[[X]], %[[G]], transpose_x = true
