"""Pooling."""

from typing import Literal

from modelfix.export import functions
from modelfix.export.builder import Builder
from modelfix.export.tensor import Misfit, Tensor, Unsupported
from modelfix.export.windows import average_pool, max_pool
from modelfix.formats.tensorflow.operators.families.convolution import (
    Layout,
    Pad,
    channels_first,
    laid_out,
    window_of,
)
from modelfix.formats.tensorflow.operators.registry import Ints, lowers


@lowers("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pooling(
    onnx: Builder,
    x: Tensor,
    *,
    op: str,
    ksize: Ints,
    strides: Ints,
    padding: Pad,
    data_format: Layout,
    explicit_paddings: Ints = (),
) -> Tensor:
    """Only `MaxPool` pools over the channels, and nothing over the batch."""
    if len(ksize) != len(data_format):
        raise Misfit("ksize has another length than data_format")
    depth = ksize[data_format.index("C")]
    x = channels_first(x, data_format)
    if op == "MaxPool" and depth > 1 and ksize == strides and sum(ksize) == depth + 3:
        groups = onnx.divided(x.shape[1], depth, "the channels do not divide into the windows")
        grouped = x.reshape((x.shape[0], groups, depth, *x.shape[2:]))
        return laid_out(functions.reduce("Max", grouped, [2]), data_format)
    if (ksize[0], depth) != (1, 1):
        raise Unsupported("it pools along the batch or the channels")
    kernel = ksize[2:] if data_format[1] == "C" else ksize[1:-1]
    window = window_of(data_format, kernel, strides, padding, explicit=explicit_paddings)
    return laid_out((max_pool if op.startswith("Max") else average_pool)(x, window), data_format)


@lowers("MaxPoolV2")
def max_pool_v2(
    onnx: Builder,
    x: Tensor,
    ksize: Ints,
    strides: Ints,
    *,
    padding: Literal["SAME", "VALID"],
    data_format: Layout,
) -> Tensor:
    return pooling(
        onnx,
        x,
        op="MaxPool",
        ksize=ksize,
        strides=strides,
        padding=padding,
        data_format=data_format,
    )
