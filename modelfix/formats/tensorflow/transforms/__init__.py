"""The repairs that only TensorFlow models need, one rule a file.

Each declares its place in the order with `@step`. After them a model can still be trained.
"""
