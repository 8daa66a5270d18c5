"""Operators on the bits of integers."""

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import reduce, where
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.registry import lowers


@lowers("BitwiseAnd", "BitwiseOr", "BitwiseXor")
def bitwise(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    onnx.needs_opset(18, op)
    return x.combine(op, y)


@lowers("Invert")
def invert(onnx: Builder, x: Tensor) -> Tensor:
    return onnx.constant(-1, x.dtype) - x


@lowers("LeftShift", "RightShift")
def shift(onnx: Builder, x: Tensor, y: Tensor, *, op: str) -> Tensor:
    # TensorFlow keeps the distance within the type's width.
    distance = y.cast("float64").clip(0, np.iinfo(x.dtype).bits - 1).cast("uint64")
    direction = op.removesuffix("Shift").upper()

    def shifted(values: Tensor) -> Tensor:
        wide = values.cast("uint64").combine("BitShift", distance, direction=direction)
        return wide.cast(x.dtype)

    if op == "LeftShift" or x.dtype.startswith("u"):
        return shifted(x)
    # ONNX shifts only unsigned integers. Ones come in from the left if zeros do into the inverse.
    return where(x < 0, invert(onnx, shifted(invert(onnx, x))), shifted(x))


@lowers("PopulationCount")
def population_count(onnx: Builder, x: Tensor) -> Tensor:
    places = onnx.constant(np.arange(np.iinfo(x.dtype).bits), "uint64")
    shifted = x.cast("uint64").unsqueeze(-1).combine("BitShift", places, direction="RIGHT")
    return reduce("Sum", shifted.combine("Mod", 2).cast("int32"), [-1]).cast("uint8")
