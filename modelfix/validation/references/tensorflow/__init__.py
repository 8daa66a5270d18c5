"""Real TensorFlow as the reference.

`reference` is the entry. All but it and `forbidden` import TensorFlow, and are for its child
process.
"""
