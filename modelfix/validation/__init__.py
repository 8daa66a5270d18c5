"""Prove an export: the checker, runs on onnxruntime, and a comparison with the source.

`verdict` is the entry. It gathers `evidence` from a `trial`, whose two sides run in child
processes. Nothing here imports a format: the source comes as a `Reference`.
"""
