"""What ONNX's nodes mean in the shared `Graph`: their records, kinds and versions.

The other rooms share these. Nothing here reads a file or reports a finding.
"""
