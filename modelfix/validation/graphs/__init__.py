"""Read ONNX graphs to choose samples, and edit copies of them to measure what samples reach."""
