"""The repairs that only ONNX models need, one rule a file.

Each declares its place in the order with `@step`. After them a model can still be trained.

They import onnx on use, so that listing the rules stays quick.
"""
