"""Questions about an ONNX model."""
