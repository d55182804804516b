"""Primitives to MLIR's `linalg`, `tensor`, `arith`, `math` and `scf` dialects."""
