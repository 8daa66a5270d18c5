"""The tools for building an ONNX file, shared by the lowerings of all formats.

A lowering is a function that expresses a source operator as ONNX nodes. This package holds the
`Builder` that collects those nodes, `Tensor`s with symbolic sizes, the solver for those sizes, and
the writer that streams weights into the file. Nothing here knows an operator of a source format.
"""
