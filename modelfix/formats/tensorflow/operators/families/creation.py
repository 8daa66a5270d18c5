"""Tensors that are made from a few numbers."""

import math

import numpy as np

from modelfix.export.builder import Builder
from modelfix.export.functions import arange, full
from modelfix.export.sizes import Dim, Shape, is_never_negative, larger
from modelfix.export.tensor import Misfit, Tensor
from modelfix.formats.tensorflow.operators.registry import lowers
from modelfix.formats.tensorflow.operators.values import entries


@lowers("Fill", partwise=True)
def fill(onnx: Builder, shape: Shape, value: Tensor) -> Tensor:
    return value.reshape(()).expand(shape)


@lowers("Empty", ignores=("init",))
def empty(onnx: Builder, shape: Shape, *, dtype: str) -> Tensor:
    return full(onnx, shape, 0, dtype)


@lowers("Range")
def range_(onnx: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    bounds = start, limit, delta = [each.reshape(()) for each in (start, limit, delta)]
    if not start.is_float:
        return onnx.op("Range", *bounds, shape=(_integer_count(onnx, *bounds),))
    # ONNX's Range adds up its steps, and their rounding errors. TensorFlow multiplies.
    count: Dim
    if all(each.values is not None for each in bounds):
        first, last, step = (np.asarray(each.values) for each in bounds)
        if not step:
            raise Misfit("its step is 0")
        count = math.ceil(abs((last - first) / step))
    else:
        count = onnx.size_from(((limit - start) / delta).apply("Abs").apply("Ceil").cast("int64"))
    return arange(onnx, count, start.dtype) * delta + start


@lowers("LinSpace")
def lin_space(onnx: Builder, start: Tensor, stop: Tensor, count: Dim) -> Tensor:
    return arange(onnx, count, start.dtype) * ((stop - start) / larger(count - 1, 1)) + start


def _integer_count(onnx: Builder, *bounds: Tensor) -> Dim:
    (start,), (limit,), (step,) = map(entries, bounds)
    if step == 0:
        raise Misfit("its step is 0")
    if start is None or limit is None or not isinstance(step, int):
        return onnx.measured()
    distance = limit - start if step > 0 else start - limit
    distance = distance if is_never_negative(distance) else larger(distance, 0)
    return (distance + abs(step) - 1) // abs(step)
