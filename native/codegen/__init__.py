"""LLVM IR for kernels."""
