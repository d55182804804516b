"""Writing ONNX. These modules import the `onnx` package, so they are themselves imported on first use."""
