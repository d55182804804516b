"""ONNX models as `pd` programs."""
