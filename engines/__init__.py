"""Other systems that run a program, on their own devices: JAX, ONNX Runtime and Paddle's executor."""
