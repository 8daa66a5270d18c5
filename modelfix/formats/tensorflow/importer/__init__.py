"""Find a TensorFlow model's files, load them into a `Graph`, and write them back.

It works on the protobuf, so an operator that TensorFlow does not know loads too.
"""
