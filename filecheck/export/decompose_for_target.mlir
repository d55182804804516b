// RUN: echo 'ops = ["full", "add", "multiply", "softmax"]' > %t.toml
// RUN: xdsl-opt %s -p 'pd-decompose{target="%t.toml"}' | filecheck %s

func.func @main(%x: tensor<3xf32>, %y: tensor<3xf32>) -> tensor<3xf32> {
  %0 = pd.subtract %x, %y : tensor<3xf32>
  %1 = pd.softmax %0 : tensor<3xf32>
  func.return %1 : tensor<3xf32>
}
// CHECK: pd.keeps = ["pd.softmax"]
// CHECK-NEXT: %[[MINUS_ONE:.*]] = pd.full shape = [], value = -1.0
// CHECK-NEXT: %[[NEGATED:.*]] = pd.multiply %y, %[[MINUS_ONE]]
// CHECK-NEXT: %[[SUM:.*]] = pd.add %x, %[[NEGATED]]
// CHECK-NEXT: pd.softmax %[[SUM]]
