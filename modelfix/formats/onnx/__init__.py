"""ONNX as a source. `format` tells the pipeline about the rooms beside it.

The repaired model and the export are one file.
"""
