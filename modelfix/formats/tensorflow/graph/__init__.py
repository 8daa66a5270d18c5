"""TensorFlow's nodes in the shared `Graph`: what they mean, and the basic ways to edit them.

The other rooms share these. Nothing here reads a file, or decides that an edit is to be made.
"""
