"""Read ONNX graphs to choose samples, and edit copies of them to measure what samples reach.

These know ONNX alone. A source of another format is read through its lowered form.
"""
