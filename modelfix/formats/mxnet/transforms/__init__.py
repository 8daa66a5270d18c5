"""The repairs that only MXNet models need, one rule a file.

Each declares its place in the order with `@step`. After them a model can still be trained.
"""
