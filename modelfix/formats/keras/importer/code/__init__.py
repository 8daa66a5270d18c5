"""Translate the layers that hold code into Keras 3 operations. No code is ever run.

`layers` is the entry. `bytecode` reads a Lambda's instructions, and `machine` follows them with
`symbols` for tensors. `library` has the functions that they may call, and `nodes` the TensorFlow
nodes of a TensorFlowOpLayer.
"""
