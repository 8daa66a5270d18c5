"""Turn a prepared graph into an ONNX file."""
