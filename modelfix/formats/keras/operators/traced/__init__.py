"""Lower the layers that have no lowering of their own, by way of real Keras.

Keras traces one call into a TensorFlow graph, and TensorFlow's lowerings take that. This serves the
user's own code, and the rarer built-in layers. `layers` is the entry, `child` runs Keras in a child
process, and `graphs` lowers what that gives.
"""
