"""`validate`: prove an ONNX file that any tool may have made. Nothing is repaired."""
