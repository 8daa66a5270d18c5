"""What MXNet's nodes mean in the shared `Graph`: their attributes, kinds and roles.

The other rooms share these. Nothing here reads a file or reports a finding.
"""
