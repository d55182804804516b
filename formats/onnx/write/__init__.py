"""`pd` ops to an ONNX model. All but `legalize.py` need the `onnx` package, so they are imported on first use."""
