"""What the lowerings of all formats share.

That is the `Builder` of ONNX nodes, `Tensor`s with symbolic sizes and their solver, and the writer
that streams weights into the file. Nothing here knows an operator of a source format.
"""
