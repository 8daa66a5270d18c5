"""Real MXNet as the reference, through its C API.

`reference` is the entry, and `edits` has the least changes with which MXNet runs the original.
"""
