"""onnxruntime on the CPU as the reference for an ONNX source.

`reference` is the entry, and `edits` has the least changes with which it runs the original.
`interpreter`, `lone_nodes` and `conventions` run a file that does not load as a whole.
"""
