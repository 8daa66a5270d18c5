"""What all other packages stand on: the graph, findings, options, results and limits.

It also has the few helpers that several of them need: files, child processes, ONNX's messages. It
imports nothing else of modelfix, and knows no source format.
"""
