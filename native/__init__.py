"""A back end that knows only the primitives: fusion, LLVM code generation and the runtime."""
