"""Operators that `optimize_for_inference` and the Graph Transform Tool write into frozen graphs."""

from typing import Literal

import numpy as np

from modelfix.export import resizing
from modelfix.export.builder import Builder
from modelfix.export.functions import round_half_away, where
from modelfix.export.sizes import Shape
from modelfix.export.tensor import Tensor
from modelfix.formats.tensorflow.operators.families.convolution import convolved, window_of
from modelfix.formats.tensorflow.operators.families.joining import mirror_pad
from modelfix.formats.tensorflow.operators.registry import Ints, lowers

Mirror = Literal["REFLECT", "SYMMETRIC"]
Pad = Literal["SAME", "VALID"]


@lowers("FusedPadConv2D")
def padded_convolution(
    onnx: Builder,
    x: Tensor,
    paddings: Shape,
    kernel: Tensor,
    *,
    mode: Mirror,
    strides: Ints,
    padding: Pad,
) -> Tensor:
    """TensorFlow's own kernel is wrong after a batch's first image: verify with a batch of 1."""
    window = window_of("NHWC", kernel.sizes(4)[:2], strides, padding)
    padded = mirror_pad(onnx, x, paddings, mode=mode)
    return convolved(padded.move_axis(-1, 1), kernel, window, is_depthwise=False).move_axis(1, -1)


@lowers("FusedResizeAndPadConv2D")
def resized_convolution(
    onnx: Builder,
    x: Tensor,
    size: Shape,
    paddings: Shape,
    kernel: Tensor,
    *,
    resize_align_corners: bool,
    mode: Mirror,
    strides: Ints,
    padding: Pad,
) -> Tensor:
    x = resizing.bilinear(x, size, resize_align_corners, half_pixel_centers=False).cast(x.dtype)
    return padded_convolution(
        onnx, x, paddings, kernel, mode=mode, strides=strides, padding=padding
    )


@lowers("Dequantize")
def dequantize(
    onnx: Builder,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    *,
    mode: Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"],
    narrow_range: bool,
    axis: int,
    dtype: Literal["float32"],
) -> Tensor:
    """For stored weights, which stay integers in the export."""
    first, last = int(np.iinfo(x.dtype).min), int(np.iinfo(x.dtype).max)
    low, high = (e.reshape(()) if axis == -1 else e.along(axis, x.rank) for e in (low, high))
    levels = x.cast(dtype)
    if mode == "SCALED":
        step = (high / last).maximum(low / (first + narrow_range)) if first else high / last
        return levels * step
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":  # The range is shifted so that 0 is one of its levels.
        low = where(step.equals(0), low, round_half_away(low / step) * step)
    return (levels - first) * step + low
